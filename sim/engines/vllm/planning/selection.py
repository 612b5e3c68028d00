"""Find the attention backend that vLLM gives a layer, and the block sizes that it serves."""

from dataclasses import replace

from sim.config.backends import BACKENDS, Backend, backend_on
from sim.engines.vllm.planning.layers import Attention
from sim.engines.vllm.planning.startup import Startup
from sim.errors import Refusal

_PLAIN = ("auto", "bfloat16", "float16")
_E4M3 = ("fp8", "fp8_e4m3")

# Any backend that is not listed takes the plain options and e4m3.
_KV_OPTIONS = {
    "flashinfer": (*_PLAIN, *_E4M3, "fp8_e5m2", "nvfp4"),
    "flex-attention": _PLAIN,
    "flash-attn-mla": _PLAIN,
    "flash-attn-mla-sparse": _PLAIN,
    "flash-attn-mla-sparse-fa4": ("auto", "bfloat16"),
    "flashinfer-mla-sparse-sm90": ("auto", "bfloat16", *_E4M3),
    "flashmla-sparse": ("auto", "bfloat16", "fp8", "fp8_ds_mla"),
    "tokenspeed-mla": _E4M3,
    "qsa-triton": ("auto", "bfloat16", *_E4M3),
    **dict.fromkeys(("ascend", "ascend-mla", "ascend-sfa"), (*_PLAIN, *_E4M3, "int8")),
    **dict.fromkeys(
        ("triton", "triton-flashinfer", "rocm-attn", "rocm-aiter-fa", "rocm-aiter-unified-attn"),
        (*_PLAIN, *_E4M3, "fp8_e5m2"),
    ),
}
_HEAD_SIZES = {
    "flashinfer": (64, 128, 256, 512),
    "triton-flash-attn": (256, 512),
    "triton-flashinfer": (256, 512),
    "rocm-attn": (32, 64, 80, 96, 128, 160, 192, 224, 256),
    "rocm-aiter-fa": (64, 128, 256),
}
_WITHOUT_SINKS = ("flex-attention", "rocm-attn")
_IN_BF16_ALONE = ("qsa-triton", "flashmla-sparse", "-fa4", "-sm90")
_COMPOSITES = ("triton-flash-attn", "triton-flashinfer")
_LATEST_ONLY = (*_COMPOSITES, "flash-attn-mla-sparse-fa4", "flashinfer-mla-sparse-sm90")
_SPARSE_ON_BLACKWELL = ["flash-attn-mla-sparse-fa4", "flashinfer-mla-sparse", "flashmla-sparse"]
_OLD_SPARSE_SIZES = {"flashinfer-mla-sparse": (32, 64), "rocm-aiter-mla-sparse": (1, 64)}


def choose_backend(startup: Startup, layer: Attention, option: str) -> str:
    """Where vLLM finds none it refuses, and planning goes on with the likeliest."""
    asked = startup.flags.get("--attention-backend", "auto")
    usual = _priorities(startup, layer, option)
    names = usual if asked == "auto" or layer.compress_ratio else [asked]
    reasons = {name: _objection(startup, name, layer, option) for name in names}
    chosen = next((name for name in names if not reasons[name]), None)
    if chosen is None:
        alike: dict[str | None, list[str]] = {}
        for name, why in reasons.items():
            alike.setdefault(why, []).append(BACKENDS[name].vllm_name)
        said = "; ".join(
            f"{'each of ' * (len(those) > 1)}{', '.join(those)} {why}"
            for why, those in alike.items()
        )
        lead = "" if len(names) == 1 else "no attention backend fits: "
        startup.refusals.append(lead + said)
        return next((name for name in names if not _misfit(startup, name, layer)), usual[0])
    on_ampere = startup.device.family == "ampere"
    if chosen in ("triton", "triton-mla") and option.startswith("fp8") and on_ampere:
        name = BACKENDS[chosen].vllm_name
        startup.refusals.append(f"{name}, which this model gets, has no {option} on an a100")
    return str(chosen)


def _priorities(startup: Startup, layer: Attention, option: str) -> list[str]:
    family, sparse = startup.device.family, layer.mla and layer.indexer_head_size > 0
    if family == "ascend":
        return ["ascend-sfa" if sparse else "ascend-mla" if layer.mla else "ascend"]
    if layer.compress_ratio:
        return ["qsa-triton"]
    if family == "rocm":
        dense = ["rocm-attn", "rocm-aiter-unified-attn", "triton"]
        return ["rocm-aiter-mla-sparse"] if sparse else ["triton-mla"] if layer.mla else dense
    if sparse and family == "blackwell":
        few_heads = startup.model.heads // startup.tensor_ranks <= 16
        names = _SPARSE_ON_BLACKWELL if few_heads or option not in _PLAIN else ["flashmla-sparse"]
        names = list(dict.fromkeys([*names, "flashinfer-mla-sparse"]))
    elif sparse:
        names = ["flash-attn-mla-sparse", "flashmla-sparse", "flashinfer-mla-sparse-sm90"]
    elif layer.mla:
        names = ["flash-attn-mla", "flashmla", "flashinfer-mla", "cutlass-mla", "triton-mla"]
    elif family == "ampere" and _mixes_head_sizes(startup):
        names = ["triton"]
    else:
        first = ["flashinfer", "flash-attn"][:: 1 if family == "blackwell" else -1]
        names = [*_COMPOSITES * startup.bidirectional_images, *first, "triton", "flex-attention"]
    present = [name for name in names if not _misfit(startup, name, layer)]
    if not present:
        raise Refusal(f"vLLM has no sparse MLA backend for the {startup.device.name}")
    return present


def _misfit(startup: Startup, name: str, layer: Attention) -> str | None:
    """Say why the backend is out of the question, whatever the other flags."""
    backend = BACKENDS[name]
    if name in _LATEST_ONLY and not startup.latest:
        return f"is not in vLLM {startup.version}"
    if startup.device.name not in backend.devices:
        return f"does not run on {startup.device.name}, only on {', '.join(backend.devices)}"
    if backend.mla != layer.mla:
        return "serves only MLA" if backend.mla else "does not serve MLA"
    if layer.mla and backend.sparse != (layer.indexer_head_size > 0):
        return "serves only sparse MLA" if backend.sparse else "does not serve sparse MLA"
    if name == "qsa-triton" and not layer.compress_ratio:
        return "serves only QSA"
    return None


def _objection(startup: Startup, name: str, layer: Attention, option: str) -> str | None:
    if misfit := _misfit(startup, name, layer):
        return misfit
    if option not in _KV_OPTIONS.get(name, (*_PLAIN, *_E4M3)):
        return f"does not take --kv-cache-dtype {option}"
    if layer.head_size not in _HEAD_SIZES.get(name, (layer.head_size,)):
        return f"does not take head size {layer.head_size}"
    if startup.dtype == "fp32" and name not in ("triton", "flex-attention", "rocm-attn"):
        return "does not take --dtype float32"
    if startup.dtype == "fp16" and name.endswith(_IN_BF16_ALONE):
        return "needs --dtype bfloat16"
    backend = serving(startup, name)
    asked = startup.flags.get("--block-size")
    if asked and backend.kernel_block_size(asked) is None:
        return f"cannot serve --block-size {asked}, only multiples of {backend.smallest}"
    if startup.model.traits.sinks and not _has_sinks(startup, name):
        return f"has no attention sinks on {startup.device.name}"
    if name in ("flash-attn", "triton-flash-attn"):
        return _flash_objection(startup, name, layer.head_size, option)
    if startup.bidirectional_images and not _serves_images(startup, name, option):
        return "cannot attend both ways over images"
    older_gpus = startup.latest and layer.head_size != 64 and not startup.model.traits.sinks
    if option == "nvfp4" and startup.device.family != "blackwell" and not older_gpus:
        return f"has no nvfp4 for this model on {startup.device.name}"
    return None


def _serves_images(startup: Startup, name: str, option: str) -> bool:
    if name != "flashinfer" or not startup.amended:
        return name not in ("flashinfer", "rocm-aiter-fa")
    if option == "fp8_e5m2" or startup.model.text.values.get("attn_logit_softcapping"):
        return False
    asked = startup.flags.get("--attention-backend") == name
    return startup.device.family != "blackwell" or (asked and option != "nvfp4")


def _has_sinks(startup: Startup, name: str) -> bool:
    family = startup.device.family
    if name == "flashinfer":
        return family == "blackwell" or (family == "hopper" and startup.latest)
    return family != "ampere" if name == "flash-attn" else name not in _WITHOUT_SINKS


def _flash_objection(startup: Startup, name: str, head_size: int, option: str) -> str | None:
    family, generation = startup.device.family, _flash_generation(startup, head_size)
    if head_size % 8 or head_size > (256 if family == "ampere" else 512):
        return f"does not take head size {head_size}"
    images = startup.bidirectional_images and name == "flash-attn"
    if option in _E4M3:
        on_hopper = generation == 3 or (startup.latest and head_size == 512)
        on_blackwell = generation == 4 and startup.version != "0.26.0"
        if not {"hopper": on_hopper and not images, "blackwell": on_blackwell}.get(family):
            return f"has no fp8 for this model on {startup.device.name}"
    if images and generation != 4:
        return "cannot attend both ways over images"
    return None


def _mixes_head_sizes(startup: Startup) -> bool:
    return len({layer.head_size for layer in startup.model.attention}) > 1


def _flash_generation(startup: Startup, head_size: int) -> int:
    family = startup.device.family
    if family == "hopper":
        layer_by_layer = startup.latest and startup.kv_option.startswith("fp8")
        named = startup.flags.get("--attention-backend", "auto") not in ("auto", "flash-attn")
        forced = _mixes_head_sizes(startup) and not layer_by_layer and not named
        return 4 if head_size > 256 or forced else 3
    if family == "blackwell" and head_size == 256 and startup.latest:
        capped = startup.model.text.values.get("attn_logit_softcapping")
        return 2 if capped or startup.kv_option not in _PLAIN or startup.bidirectional_images else 4
    return 4 if family == "blackwell" and head_size <= 128 else 2


def serving(
    startup: Startup, name: str, head_size: int | None = None, option: str | None = None
) -> Backend:
    """Return the backend with this release's sizes for one layer, or else for the model."""
    model, family = startup.model, startup.device.family
    head_size = head_size or max(layer.head_size for layer in model.attention)
    option = option or startup.kv_option
    backend = backend_on(name, startup.device.name, None)
    only: tuple[int, ...] = ()
    if name == "flashinfer" and family == "blackwell":
        kv_heads = max(layer.kv_heads for layer in model.attention) // startup.tensor_ranks
        if model.heads // startup.tensor_ranks > max(kv_heads, 1):
            only = (16, 32, 64, 128, 256, 512, 1024)
    elif not startup.latest:
        only = _OLD_SPARSE_SIZES.get(name, (64,)) if backend.sparse and family != "ascend" else ()
    elif name == "flashmla-sparse" and family == "blackwell" and option not in _PLAIN:
        only = (64,)
    elif name.endswith("flash-attn") and _flash_generation(startup, head_size) == 4:
        if family == "hopper" and head_size == 512 and option in _E4M3:
            only = (64,)
        elif family == "blackwell" and head_size == 256:
            only = (128,)
    return replace(backend, block_sizes=only, any_multiple=False) if only else backend
