"""List every layer's pages, which are the units that vLLM aligns, groups and counts."""

from dataclasses import dataclass, field, replace

from sim.caches.formats import FORMATS
from sim.caches.groups import Kind, round_up
from sim.engines.vllm.planning.layers import Attention, State
from sim.engines.vllm.planning.scheduling import Drafting
from sim.engines.vllm.planning.selection import choose_backend
from sim.engines.vllm.planning.startup import Startup
from sim.errors import excerpt

# 512 fp8 values, four fp32 scales, and 64 positional values left in bf16.
_DS_MLA_BYTES = 656
SKIP = "--kv-cache-dtype-skip-layers"
INDEXER = "--attention-config.indexer_kv_dtype"


@dataclass(frozen=True)
class Page:
    """Equal pages may share a group."""

    kind: Kind
    dtype: str
    block_size: int
    slot_bytes: int = 0
    state_bytes: int = 0
    padded_bytes: int | None = None
    tokens_per_slot: int = 1
    span: int = 0
    kv_heads: int = 0
    head_size: int = 0
    role: str = "kv"
    """It is kv, mla, index (an indexer's side cache), raw keys (a ring), or a state's mixer."""
    layer: int = field(default=0, compare=False)
    backend: str = field(default="", compare=False)
    option: str = field(default="auto", compare=False)

    @property
    def bytes(self) -> int:
        content = self.state_bytes + self.block_size // self.tokens_per_slot * self.slot_bytes
        return self.padded_bytes or content


def token_bytes(dtype: str, kv_heads: int, head_size: int, mla: bool = False) -> int:
    """MLA keeps one latent vector where other layers keep a key and a value."""
    return kv_heads * FORMATS[dtype].bytes_of(head_size) * (1 if mla else 2)


def attention_page(startup: Startup, layer: Attention, option: str, backend: str) -> Page:
    """Its block size is yet to be decided."""
    dtype = startup.format_of(option)
    kv_heads = startup.share(layer.kv_heads, "KV heads", startup.model.traits.copies_kv_heads)
    slot_bytes = token_bytes(dtype, kv_heads, layer.head_size, layer.mla)
    if backend == "flashmla-sparse" and FORMATS[dtype].quantised:
        slot_bytes = _DS_MLA_BYTES
    return Page(
        layer.kind,
        dtype,
        block_size=1,
        slot_bytes=slot_bytes,
        span=layer.span,
        kv_heads=kv_heads,
        head_size=layer.head_size,
        role="mla" if layer.mla else "kv",
        layer=layer.index,
        backend=backend,
        option=option,
    )


def indexer_pages(startup: Startup, layer: Attention, dtype: str, drafts: int) -> list[Page]:
    size, ratio = layer.indexer_head_size, layer.compress_ratio
    slot_bytes = FORMATS[dtype].bytes_of(size)
    if not ratio and FORMATS[dtype].quantised:
        slot_bytes += size // 128 * 4  # an fp32 scale for every 128 values
    index = Page(
        Kind.FULL, dtype, 1, slot_bytes, tokens_per_slot=ratio or 1, role="index", layer=layer.index
    )
    if not ratio:
        return [index]
    # With multimodal positions, three int64 coordinates follow each raw key.
    with_positions = startup.model.traits.nested and not startup.flags.get("--language-model-only")
    width = round_up(size, 4) + 12 if with_positions else size
    slots = round_up(ratio + drafts, ratio)
    ring = Page(
        Kind.RING, "bf16", slots, 2 * width, span=ratio, kv_heads=1, head_size=width,
        role="raw keys", layer=layer.index,
    )  # fmt: skip
    return [ring, index]


def conv_dtype(startup: Startup) -> str:
    return startup.dtype_from("--mamba-cache-dtype") or startup.dtype


def state_page(startup: Startup, layer: State, drafts: int) -> Page:
    conv = dtype = conv_dtype(startup)
    channels, elements = layer.channels, 0
    if layer.mixer != "ple":
        dtype = startup.dtype_from("--mamba-ssm-cache-dtype") or startup.model.ssm_dtype or conv
        heads = startup.share(layer.heads, "state heads")
        copied = layer.mixer == "mamba2" and layer.key_groups == 1
        groups = startup.share(layer.key_groups, "key groups of a state layer", replicated=copied)
        channels = layer.channels // startup.tensor_ranks + groups * layer.group_channels
        elements = heads * layer.head_elements
    # Each draft may be rolled back, so the convolution keeps one more input for it.
    state_bytes = FORMATS[conv].bytes_of(channels * (layer.conv_length + drafts))
    state_bytes += FORMATS[dtype].bytes_of(elements)
    return Page(Kind.MAMBA, dtype, 1, state_bytes=state_bytes, role=layer.mixer, layer=layer.index)


def layer_pages(startup: Startup, drafting: Drafting) -> list[Page]:
    pages: list[Page] = []
    chosen: dict[tuple[Attention, str], str] = {}
    skipped = startup.flags.get(SKIP, ())
    indexer = indexer_dtype(startup)
    for layer in (*startup.model.layers, *drafting.layers):
        if isinstance(layer, State):
            pages.append(state_page(startup, layer, drafting.drafts))
            continue
        option = "auto" if any(name in skipped for name in _names(layer)) else startup.kv_option
        shape = replace(layer, index=0), option
        if shape not in chosen:
            chosen[shape] = choose_backend(startup, layer, option)
        if indexer and not layer.borrows_index:
            pages += indexer_pages(startup, layer, indexer, drafting.drafts)
        pages.append(attention_page(startup, layer, option, chosen[shape]))
    _check_skipped(startup, [*startup.model.attention, *drafting.layers])
    return pages


def _names(layer: Attention) -> list[str]:
    return [str(layer.index), *["sliding_window"] * (layer.kind == Kind.SLIDING)]


def _check_skipped(startup: Startup, layers: list[Attention]) -> None:
    skipped = startup.flags.get(SKIP, ())
    known = {name for layer in layers for name in _names(layer)}
    if idle := [name for name in skipped if name not in known]:
        startup.notes.append(
            f"{SKIP}: {excerpt(' '.join(idle))} names no attention layer, and vLLM ignores it; "
            "it takes layer numbers and sliding_window, with spaces between them"
        )
    if skipped and not FORMATS[startup.format_of(startup.kv_option)].quantised:
        startup.notes.append(f"{SKIP} has nothing to skip without a quantised --kv-cache-dtype")


def indexer_dtype(startup: Startup) -> str | None:
    """Return the format of the indexer's cache, or None if the model has no indexer."""
    layer = startup.model.attention[0]
    if not layer.indexer_head_size:
        return None
    asked = startup.flags.get(INDEXER, "auto")
    if startup.device.family == "ascend":
        return "bf16" if asked == "auto" else str(asked)
    # Before 0.33.0 the default was called bf16, and DeepSeek's indexer was fp8 regardless.
    allowed = ["bf16", "fp8"] if layer.compress_ratio else ["fp8"]
    dtype = asked if asked in allowed else allowed[0]
    if asked not in (*allowed, "auto" if startup.latest else "bf16") and startup.flags.get(INDEXER):
        startup.refusals.append(
            f"{INDEXER} is {asked}, but this indexer takes {' or '.join(allowed)}"
        )
    return startup.device.fp8 if dtype == "fp8" else "bf16"


def scale_source(startup: Startup, pages: list[Page]) -> str:
    """Say where the K and V scales come from: default (1.0), checkpoint or calibrated."""
    if not any(FORMATS[page.dtype].quantised and page.role in ("kv", "mla") for page in pages):
        return "default"
    checkpoint = startup.model.quantisation
    if startup.flags.get("--calculate-kv-scales") and not startup.latest:
        left_to_checkpoint = startup.flags.get("--kv-cache-dtype", "auto") == "auto"
        if startup.model.states:
            startup.notes.append("vLLM ignores --calculate-kv-scales for a model with Mamba layers")
        elif not (left_to_checkpoint and checkpoint.method == "compressed-tensors"):
            return "calibrated"
    return "checkpoint" if checkpoint.kv_format else "default"
