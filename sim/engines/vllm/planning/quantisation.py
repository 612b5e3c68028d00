"""Read what a checkpoint says about the quantisation of its KV cache and of its weights."""

from dataclasses import dataclass

from sim.engines.vllm.planning.fields import Fields
from sim.engines.vllm.planning.source import MODELOPT, MODELSLIM, Files
from sim.errors import excerpt

_KV_ALGORITHMS = {"fp8": "fp8", "nvfp4": "nvfp4", "int8": "int8", "none": None, "static": "fp8"}
_KV_SCHEMES = {("float", 8): "fp8", ("float", 4): "nvfp4", ("int", 8): "int8"}
_HALVES = ("bf16", "fp16")
_RUNS_IN = {"mxfp4": ("bf16",), **dict.fromkeys(("fp8", "modelopt", "awq", "gptq"), _HALVES)}


@dataclass(frozen=True)
class Quantisation:
    kv_format: str | None = None
    """The checkpoint holds static K and V scales for this format."""
    kv_option: str = "auto"
    """vLLM makes this of `--kv-cache-dtype auto`."""
    method: str = ""
    weight_bits: float | None = None
    """This includes their scales. It is None where the weights are in the model's dtype."""
    experts_only: bool = False

    def runs_in(self, dtype: str) -> bool:
        return dtype in _RUNS_IN.get(self.method, (dtype,))


def read_quantisation(files: Files, top: Fields, text: Fields) -> Quantisation:
    places = [top.table("quantization_config"), text.table("quantization_config")]
    places.append(top.table("compression_config"))
    if MODELOPT in files.side:
        side = files.side[MODELOPT]
        places.append(side.table("quantization") if "quantization" in side.values else side)
    places = [place for place in places if place.values]
    described = _modelslim(files.side[MODELSLIM]) if MODELSLIM in files.side else Quantisation()
    if not places:
        return described
    # vLLM looks only at the first, but the scales are in the checkpoint wherever they are named.
    formats = [_kv_format(place) for place in places]
    first = places[0]
    method = first.text("quant_method") or ("modelopt" if "quant_algo" in first.values else "")
    switches = method.startswith(("modelopt", "compressed-tensors"))
    spared = " ".join(
        str(first.get(key)) for key in ("modules_to_not_convert", "ignore", "exclude_modules")
    )
    return Quantisation(
        kv_format=next(filter(None, formats), described.kv_format),
        kv_option=formats[0] if switches and formats[0] in ("fp8", "nvfp4") else "auto",
        method=method,
        weight_bits=_weight_bits(first, method),
        experts_only="self_attn" in spared,
    )


def _kv_format(place: Fields) -> str | None:
    for key in ("kv_cache_scheme", "kv_cache_quant_algo"):
        value = place.get(key)
        if isinstance(value, dict):
            scheme = place.table(key)
            shape = scheme.text("type") or "", scheme.size("num_bits")
            if shape in _KV_SCHEMES:
                return None if scheme.get("dynamic") is True else _KV_SCHEMES[shape]
        elif isinstance(value, str) and value.lower() in _KV_ALGORITHMS:
            return _KV_ALGORITHMS[value.lower()]
        if value:
            raise place.unmodelled(key, f"{excerpt(value)} is no KV format that kvsan models")
    return None


def _weight_bits(place: Fields, method: str) -> float | None:
    name = f"{method} {place.text('quant_algo')}".lower()
    groups = place.table("config_groups")
    bits = [groups.table(group).table("weights").count("num_bits") for group in groups.values]
    stated = min(filter(None, [*bits, place.count("bits", "w_bit")]), default=0)
    if "nvfp4" in name:
        return 4.5
    if stated:
        return stated + (0.25 if stated < 8 else 0)
    if "fp4" in name or "w4" in name or "int4" in name or place.switch("load_in_4bit"):
        return 4.25
    return 8 if "8" in name or place.switch("load_in_8bit") else None


def _modelslim(description: Fields) -> Quantisation:
    """Read Ascend's description of a statically quantised checkpoint."""
    cache = description.text("kv_cache_type") or description.text("fa_quant_type") or ""
    weights = (description.text("model_quant_type") or "").upper()
    return Quantisation(
        kv_format=("fp8" if "FP8" in cache.upper() else "int8") if cache else None,
        method="ascend",
        weight_bits=4.25 if weights.startswith("W4") else 8 if weights.startswith("W8") else None,
    )
