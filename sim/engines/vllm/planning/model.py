"""This module describes what the KV cache depends on in a model."""

from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from typing import Any

from sim.engines.vllm.planning.architectures import ARCHITECTURES, Architecture
from sim.engines.vllm.planning.fields import MAX_SIZE, Fields, Json
from sim.engines.vllm.planning.layers import MAX_HEADS, READERS, Attention, Layer, State, depth
from sim.engines.vllm.planning.quantisation import Quantisation, read_quantisation
from sim.engines.vllm.planning.source import Files, find_files
from sim.engines.vllm.planning.weights import Weights, count_weights
from sim.errors import excerpt

DTYPES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}

# A config that sets one of these, where its family's reader did not ask for it, is unchecked.
CACHE_SHAPING = (
    "attention_chunk_size",
    "attn_layer_period",
    "block_configs",
    "compress_ratios",
    "cross_attention_layers",
    "dual_chunk_attention_config",
    "full_attention_interval",
    "global_head_dim",
    "hybrid_override_pattern",
    "index_head_dim",
    "index_topk",
    "index_topk_freq",
    "index_topk_pattern",
    "indexer_compress_ratio",
    "indexer_head_dim",
    "indexer_types",
    "interleaved_sliding_window",
    "is_encoder_decoder",
    "kv_lora_rank",
    "layer_types",
    "layers_block_type",
    "linear_attn_config",
    "linear_num_value_heads",
    "mamba_d_state",
    "num_kv_shared_layers",
    "per_layer_config",
    "ple_layer_ids",
    "sliding_window",
    "sliding_window_pattern",
    "ssm_state_size",
    "swa_head_dim",
    "v_head_dim",
)
_LENGTHS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "seq_len",
    "max_sequence_length",
    "max_seq_length",
    "max_target_positions",
)
_MTP_LAYERS = ("mtp_num_hidden_layers", "num_nextn_predict_layers", "num_mtp_layers")
_ALREADY_SCALED = ("su", "longrope", "llama3")


@dataclass(frozen=True)
class Model:
    architecture: str
    traits: Architecture
    layers: tuple[Layer, ...]
    """These are the attention layers that keep a cache, in order."""
    depth: int
    heads: int
    dtype: str
    ssm_dtype: str | None
    """The config, or vLLM for this family, sets this format for the recurrent state."""
    mtp_layers: int
    bidirectional_images: bool
    """Image tokens attend to each other both ways, which few backends can do."""
    longest: int
    """The config allows a context of this length."""
    longest_under_old_yarn: int
    default_length: int | None
    """This is vLLM's default context, if that is shorter than the config allows."""
    quantisation: Quantisation
    weights: Weights
    text: Fields = field(repr=False, compare=False)
    files: Files = field(repr=False, compare=False)

    @property
    def attention(self) -> list[Attention]:
        return [layer for layer in self.layers if isinstance(layer, Attention)]

    @property
    def states(self) -> list[State]:
        return [layer for layer in self.layers if isinstance(layer, State)]

    def overridden(self, overrides: Json) -> "Model":
        """Return the model as `--hf-overrides` leaves it."""
        config = self.files.config
        changed = Fields(_merged(config.values, overrides), f"{config.file} with --hf-overrides")
        return _model(replace(self.files, config=changed))


def read_model(source: str | PathLike[str], revision: str | None = None) -> Model:
    """`source` is a config.json, its folder, or a Hugging Face id. It raises `InputError`."""
    return _model(find_files(fspath(source), revision))


def _merged(values: Json, overrides: Json) -> Json:
    merged = {**values, **overrides}
    if all(isinstance(each.get("text_config"), dict) for each in (values, overrides)):
        merged["text_config"] = {**values["text_config"], **overrides["text_config"]}
    return merged


def _model(files: Files) -> Model:
    top = files.config
    name = _architecture(top)
    traits = ARCHITECTURES[name]
    if traits.wraps:
        traits = traits.wraps.get(
            top.table("text_config").text("model_type", traits.wraps) or "", traits
        )
    text = Fields({**traits.defaults, **top.values}, top.file)
    if top.get("text_config") is not None:
        text = top.table("text_config", traits.defaults)
    layers = READERS[traits.family](text)
    _refuse_unmodelled(name, text)
    stated = [each.text(key, DTYPES) for each in (top, text) for key in ("dtype", "torch_dtype")]
    dtype = next(filter(None, stated), "float32")
    longest, under_old_yarn, default_length = _lengths(traits, text)
    bidirectional = text.get("use_bidirectional_attention") == "vision" or traits.family == "gemma3"
    return Model(
        architecture=name,
        traits=traits,
        layers=tuple(layers),
        depth=depth(text),
        heads=text.size("num_attention_heads", most=MAX_HEADS),
        dtype="fp16" if dtype == "float16" and traits.float16 else "bf16",  # vLLM narrows float32
        ssm_dtype=_ssm_dtype(traits, text),
        mtp_layers=text.count(*_MTP_LAYERS) * traits.mtp,
        bidirectional_images=bidirectional and traits.nested,
        longest=longest,
        longest_under_old_yarn=under_old_yarn,
        default_length=default_length,
        quantisation=read_quantisation(files, top, text),
        weights=count_weights(traits, top, text, layers),
        text=text,
        files=files,
    )


def _architecture(top: Fields) -> str:
    names: list[str] = top.items("architectures", str)
    if not names:
        raise top.error("architectures", "is missing; is this a model's config.json?")
    for name in names:
        if name in ARCHITECTURES:
            return name
    raise top.unmodelled(
        "architectures",
        f"{excerpt(names[0])} is not known, and kvsan does not guess a cache layout",
    )


def _refuse_unmodelled(name: str, text: Fields) -> None:
    for key in CACHE_SHAPING:
        if key not in text.asked and text.values.get(key):
            raise text.unmodelled(key, f"shapes the cache, and is not modelled for {name}")
    if not ARCHITECTURES[name].reads_head_dim:
        built = text.size("hidden_size") // text.size("num_attention_heads")
        if text.size("head_dim", built) != built:
            raise text.unmodelled(
                "head_dim", f"vLLM builds {name} with heads of {built} regardless"
            )
    if not text.switch("is_causal", True):
        raise text.unmodelled("is_causal", "only causal decoders are modelled")
    if text.get("use_bidirectional_attention") in (True, "all"):
        raise text.unmodelled("use_bidirectional_attention", "only causal decoders are modelled")
    for key in _MTP_LAYERS:
        text.size(key, 0, least=0, most=64)


def _ssm_dtype(traits: Architecture, text: Fields) -> str | None:
    if traits.family == "nemotron_h":
        return DTYPES.get(text.text("mamba_ssm_cache_dtype", [*DTYPES, "auto"]) or "float32")
    if traits.family in ("qwen3_5", "qsa"):
        return DTYPES.get(text.text("mamba_ssm_dtype", DTYPES) or "")
    return None


def _lengths(traits: Architecture, text: Fields) -> tuple[int, int, int | None]:
    stated = [length for key in _LENGTHS if (length := text.size(key, 0, least=2))]
    positions = text.count("model_max_length") or min(stated or [text.size(_LENGTHS[0])])
    rope = text.table("rope_scaling" if text.get("rope_scaling") else "rope_parameters")
    kind = rope.text("rope_type") or rope.text("type") or "default"
    if traits.family == "gemma3" or kind in _ALREADY_SCALED:
        trained = text.count("original_max_position_embeddings") if kind != "llama3" else 0
        return positions, positions, trained or None
    factor: Any = rope.get("factor") or 1
    if type(factor) not in (int, float) or not 2 <= positions * min(factor, MAX_SIZE) <= 1 << 40:
        raise rope.error("factor", f"expected a scaling factor, got {excerpt(factor)}")
    if "yarn" not in kind:
        return int(positions * factor), int(positions * factor), None
    trained = rope.size("original_max_position_embeddings", positions, least=2)
    return positions, max(int(trained * factor), 2), None
