"""This module says what each layer of a model keeps in the cache, family by family."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial

from sim.caches.groups import Kind
from sim.engines.vllm.planning.fields import Fields
from sim.errors import excerpt

MAX_LAYERS = 1024
MAX_HEADS = 4096
MAX_HEAD_SIZE = 8192


@dataclass(frozen=True)
class Attention:
    index: int
    kind: Kind
    """It is full, sliding or chunked_local."""
    kv_heads: int
    head_size: int
    span: int = 0
    """It is the size of the window or of the chunk."""
    mla: bool = False
    indexer_head_size: int = 0
    borrows_index: bool = False
    """It attends to the tokens that an earlier layer's indexer picked, and has none itself."""
    compress_ratio: int = 0
    """QSA pools this many indexer keys into one, and keeps the raw ones in a ring."""


@dataclass(frozen=True)
class State:
    """This is a recurrent layer, before it is split over GPUs."""

    index: int
    mixer: str
    """It is mamba2, gdn (gated delta net) or ple (a short convolution, whole on every GPU)."""
    conv_length: int
    channels: int
    heads: int = 0
    head_elements: int = 0
    key_groups: int = 0
    group_channels: int = 0


Layer = Attention | State

_ATTENTION = {"full_attention": Kind.FULL, "sliding_attention": Kind.SLIDING}
_LINEAR = {"full_attention": Kind.FULL, "linear_attention": Kind.MAMBA}
_NEMOTRON_MARKS = {
    **dict.fromkeys(("mamba", "linear_attention"), "M"),
    **dict.fromkeys(("attention", "full_attention"), "*"),
    "mlp": "-",
    "moe": "E",
}


def depth(text: Fields) -> int:
    # Newer releases of transformers save Nemotron-H's layers as a list, and leave out their number.
    listed = text.values.get("layers_block_type")
    usual = min(len(listed), MAX_LAYERS) if isinstance(listed, list) else 0
    return text.size("num_hidden_layers", usual or None, most=MAX_LAYERS)


def _kinds(text: Fields, names: Mapping[str, Kind], usual: Callable[[int], Kind]) -> list[Kind]:
    listed = text.items("layer_types", str)
    if not listed:
        return [usual(index) for index in range(depth(text))]
    _check_length(text, "layer_types", len(listed))
    for name in listed:
        if name not in names:
            raise text.unmodelled(
                "layer_types", f"{excerpt(name)} is not modelled here, only {', '.join(names)}"
            )
    return [names[name] for name in listed]


def _check_length(text: Fields, key: str, length: int) -> None:
    if length != depth(text):
        raise text.error(key, f"lists {length} layers, but num_hidden_layers is {depth(text)}")


def _attention(text: Fields, index: int, kind: Kind = Kind.FULL) -> Attention:
    heads = text.size("num_attention_heads", most=MAX_HEADS)
    kv_heads = text.size("num_key_value_heads", heads, most=MAX_HEADS)
    if heads % kv_heads:
        raise text.error("num_key_value_heads", f"{kv_heads} does not divide the {heads} heads")
    usual = text.size("hidden_size") // heads
    head_size = text.size("head_dim", usual if usual else None, most=MAX_HEAD_SIZE)
    key = {Kind.SLIDING: "sliding_window", Kind.CHUNKED_LOCAL: "attention_chunk_size"}.get(kind)
    return Attention(index, kind, kv_heads, head_size, text.size(key) if key else 0)


def _stack(text: Fields, kinds: list[Kind]) -> list[Layer]:
    return [_attention(text, index, kind) for index, kind in enumerate(kinds)]


def _dense(text: Fields, may_mix: bool = False) -> list[Layer]:
    kind = Kind.SLIDING if text.count("sliding_window") else Kind.FULL
    names = _ATTENTION if may_mix else {f"{kind}_attention": kind}
    return _stack(text, _kinds(text, names, lambda _: kind))


def _without_window(text: Fields) -> None:
    if text.switch("use_sliding_window") and text.count("sliding_window"):
        raise text.unmodelled(
            "use_sliding_window", "a window on Qwen's upper layers is not modelled"
        )
    text.get("sliding_window")


def _qwen(text: Fields) -> list[Layer]:
    _without_window(text)
    return _stack(text, _kinds(text, {"full_attention": Kind.FULL}, lambda _: Kind.FULL))


def _every(period: int, otherwise: Kind) -> Callable[[int], Kind]:
    return lambda index: otherwise if (index + 1) % period else Kind.FULL


def _alternating(text: Fields) -> list[Layer]:
    return _stack(text, _kinds(text, _ATTENTION, _every(2, Kind.SLIDING)))


def _gemma3(text: Fields) -> list[Layer]:
    period = text.count("sliding_window_pattern", "_sliding_window_pattern") or 6
    return _stack(text, _kinds(text, _ATTENTION, _every(period, Kind.SLIDING)))


def _gemma4(text: Fields) -> list[Layer]:
    kinds = [*_kinds(text, _ATTENTION, _every(6, Kind.SLIDING))[:-1], Kind.FULL]
    # The last layers read the cache of earlier ones.
    owners = len(kinds) - text.size("num_kv_shared_layers", 0, least=0, most=len(kinds) - 1)
    global_heads = text.count("num_global_key_value_heads") * text.switch("attention_k_eq_v")
    global_size = text.size("global_head_dim", most=MAX_HEAD_SIZE)
    # Newer releases of transformers save the same facts layer by layer.
    listed = text.table("per_layer_config")
    own_fields = {key.lstrip("0") or "0": listed.table(key) for key in listed.values}
    layers: list[Layer] = []
    for index, kind in enumerate(kinds[:owners]):
        layer = _attention(text, index, kind)
        if own := own_fields.get(str(index)):
            layer = _with_own_heads(layer, own)
        elif kind == Kind.FULL and not own_fields:
            layer = replace(layer, kv_heads=global_heads or layer.kv_heads, head_size=global_size)
        layers.append(layer)
    return layers


def _with_own_heads(layer: Attention, own: Fields) -> Attention:
    kv_heads = own.size("num_key_value_heads", layer.kv_heads, most=MAX_HEADS)
    head_size = own.size("head_dim", layer.head_size, most=MAX_HEAD_SIZE)
    if others := sorted(set(own.values) - own.asked):
        raise own.unmodelled(others[0], "is not modelled for a single layer")
    return replace(layer, kv_heads=kv_heads, head_size=head_size)


def _llama4(text: Fields) -> list[Layer]:
    text.get("layer_types")  # vLLM goes by the layers' positional encoding alone
    usual = _every(text.size("no_rope_layer_interval", 4), Kind.CHUNKED_LOCAL)
    kinds = [usual(index) for index in range(depth(text))]
    if with_rope := text.items("no_rope_layers", int):
        _check_length(text, "no_rope_layers", len(with_rope))
        kinds = [Kind.CHUNKED_LOCAL if rope else Kind.FULL for rope in with_rope]
    return _stack(text, kinds if text.count("attention_chunk_size") else [Kind.FULL] * len(kinds))


def _mla(text: Fields, indexer_head_size: int = 0, borrowers: Collection[int] = ()) -> list[Layer]:
    text.get("v_head_dim")
    latent = text.size("kv_lora_rank", most=MAX_HEAD_SIZE)
    latent += text.size("qk_rope_head_dim", most=MAX_HEAD_SIZE)
    layer = Attention(0, Kind.FULL, 1, latent, mla=True, indexer_head_size=indexer_head_size)
    return [replace(layer, index=at, borrows_index=at in borrowers) for at in range(depth(text))]


def _dsa(text: Fields) -> list[Layer]:
    text.size("index_topk")
    names = ("full_attention", "indexed_attention", "deepseek_sparse_attention")
    _kinds(text, dict.fromkeys(names, Kind.FULL), lambda _: Kind.FULL)
    return _mla(text, text.size("index_head_dim", most=MAX_HEAD_SIZE), _borrowers(text))


def _borrowers(text: Fields) -> list[int]:
    text.get("indexer_types")  # vLLM goes by the keys from which transformers derives this one
    period = text.count("index_topk_freq") or 1
    offset = text.size("index_skip_topk_offset", 2, least=0)
    if (pattern := text.text("index_topk_pattern")) is not None:
        return [index for index, mark in enumerate(pattern[:MAX_LAYERS]) if mark == "S"]
    return [index for index in range(depth(text)) if max(index + 1 - offset, 0) % period]


def nemotron_pattern(text: Fields) -> str:
    key, pattern = _marks(text)
    if not pattern:
        raise text.error(key, "is missing, and says which layers are Mamba")
    _check_length(text, key, len(pattern))
    if set(pattern) - set("M*-E") or not set("M*") <= set(pattern):
        raise text.unmodelled(
            key, "expected mamba (M) and attention (*), with only mlp (-) or moe (E)"
        )
    return pattern


def _marks(text: Fields, prefix: str = "") -> tuple[str, str]:
    """Return the key that lists the layers, and a letter for each."""
    key, list_key = f"{prefix}hybrid_override_pattern", f"{prefix}layers_block_type"
    pattern = text.text(key) or ""
    if listed := text.items(list_key, str):
        return list_key, "".join(_NEMOTRON_MARKS.get(name, "?") for name in listed)
    return key, pattern


def _nemotron_h(text: Fields) -> list[Layer]:
    key, drafter = _marks(text, "mtp_")
    if drafter and drafter.replace("E", "") != "*":
        raise text.unmodelled(key, "only a prediction module with one attention layer is modelled")
    # vLLM reads head_dim alone, whose default is 128.
    head_size = text.size("head_dim", 128, most=MAX_HEAD_SIZE)
    if text.size("attention_head_dim", head_size) != head_size:
        raise text.unmodelled("attention_head_dim", f"differs from head_dim, which is {head_size}")
    heads, width = text.size("mamba_num_heads"), text.size("mamba_head_dim")
    state, groups = text.size("ssm_state_size"), text.size("n_groups")
    mamba = State(
        0, "mamba2", text.size("conv_kernel") - 1, heads * width, heads, width * state, groups,
        2 * state,
    )  # fmt: skip
    attention = replace(_attention(text, 0), head_size=head_size)
    cached: dict[str, Layer] = {"M": mamba, "*": attention}
    pattern = nemotron_pattern(text)
    return [replace(cached[mark], index=at) for at, mark in enumerate(pattern) if mark in cached]


def _gated_delta(text: Fields, names: Mapping[str, Kind] = _LINEAR) -> list[Layer]:
    _without_window(text)
    kinds = _kinds(text, names, _every(text.size("full_attention_interval", 4), Kind.MAMBA))
    if set(kinds) != {Kind.FULL, Kind.MAMBA}:
        raise text.unmodelled("layer_types", "a hybrid needs both full and linear layers")
    heads, width = text.size("linear_num_value_heads"), text.size("linear_value_head_dim")
    key_heads, key_width = text.size("linear_num_key_heads"), text.size("linear_key_head_dim")
    linear = State(
        0, "gdn", text.size("linear_conv_kernel_dim") - 1, heads * width, heads,
        width * key_width, key_heads, 2 * key_width,
    )  # fmt: skip
    return [
        _attention(text, index) if kind == Kind.FULL else replace(linear, index=index)
        for index, kind in enumerate(kinds)
    ]


def _qsa(text: Fields) -> list[Layer]:
    # The sparse layers go by three names, so the indexer's fields decide.
    names = {**_LINEAR, "indexed_attention": Kind.FULL, "qwen_sparse_attention": Kind.FULL}
    text.size("indexer_n_heads")
    text.size("indexer_kv_heads", 1, most=1)
    indexer = text.size("indexer_head_dim", most=MAX_HEAD_SIZE)
    ratio = text.size("indexer_compress_ratio", most=1024)
    with_ple = text.items("ple_layer_ids", int)
    layers: list[Layer] = []
    for layer in _gated_delta(text, names):
        if layer.index + 1 in with_ple:
            length = (text.size("ple_conv_kernel_size") - 1) * text.size("ngram_size")
            channels = text.size("hidden_size") * text.size("hc_count")
            layers.append(State(layer.index, "ple", length, channels))
        if isinstance(layer, Attention):
            layer = replace(layer, indexer_head_size=indexer, compress_ratio=ratio)
        layers.append(layer)
    return layers


READERS: dict[str, Callable[[Fields], list[Layer]]] = {
    "dense": _dense,
    "windowed": partial(_dense, may_mix=True),
    "qwen": _qwen,
    "alternating": _alternating,
    "gemma3": _gemma3,
    "gemma4": _gemma4,
    "llama4": _llama4,
    "mla": _mla,
    "dsa": _dsa,
    "nemotron_h": _nemotron_h,
    "qwen3_next": _gated_delta,
    "qwen3_5": _gated_delta,
    "qsa": _qsa,
}
