"""List every layer's caches, each with its format and backend, in the order vLLM builds them."""

from dataclasses import replace

from sim.caches.formats import FORMATS
from sim.caches.groups import Kind
from sim.engines.vllm.planning.drafting import Drafting
from sim.engines.vllm.planning.layers import Attention, State
from sim.engines.vllm.planning.pages import Page, attention_page, indexer_pages, state_page
from sim.engines.vllm.planning.selection import choose_backend
from sim.engines.vllm.planning.startup import Startup
from sim.errors import excerpt

SKIP = "--kv-cache-dtype-skip-layers"
INDEXER = "--attention-config.indexer_kv_dtype"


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
