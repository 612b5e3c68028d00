"""Take the backends' block size, and align it to Mamba states and to skipped layers."""

from dataclasses import dataclass, replace
from math import lcm

from sim.caches.groups import Kind, ceil_div, round_down, round_up
from sim.config.backends import Backend
from sim.engines.vllm.planning.pages import SKIP, Page, token_bytes
from sim.engines.vllm.planning.scheduling import Scheduling
from sim.engines.vllm.planning.selection import serving
from sim.engines.vllm.planning.startup import Startup
from sim.status import Unchecked

DEFAULT_BLOCK_SIZE = 16
AMENDED_BLOCK_SIZE = 64
CHECKPOINT_ALIGNMENT = 64
"""FlashInfer's gated-delta prefill hands out states only at multiples of this."""


@dataclass(frozen=True)
class Aligned:
    pages: list[Page]
    mamba_mode: str
    checkpoints: bool
    """A prefill keeps one more state, for the prefix cache."""
    state_block_size: int | None


def kernels_of(startup: Startup, pages: list[Page]) -> list[Backend]:
    """Return the backends that address these pages, with the sizes that they list for them."""
    shapes = dict.fromkeys((p.backend, p.head_size, p.option) for p in pages if p.backend)
    return _indexer_kernel(startup, pages) + [serving(startup, *shape) for shape in shapes]


def _indexer_kernel(startup: Startup, pages: list[Page]) -> list[Backend]:
    on_cuda = startup.device.family not in ("rocm", "ascend")
    has_one = {"index", "mla"} <= {page.role for page in pages}
    return [Backend("the indexer", (64,))] if has_one and on_cuda else []


def align(startup: Startup, scheduling: Scheduling, pages: list[Page]) -> Aligned:
    names = dict.fromkeys(page.backend for page in pages if page.backend)
    kernels = _indexer_kernel(startup, pages) + [serving(startup, name) for name in names]
    block_size = startup.flags.get("--block-size") or _preferred(startup, kernels)
    mode = _mamba_mode(startup, scheduling)
    exports = _exports_checkpoints(startup, mode)
    state_bytes = max(page.state_bytes for page in pages)
    state_block_size = mamba_bytes = shared_bytes = None
    if state_bytes:
        unit = max(block_size, kernels[0].smallest)
        if mode == "all":
            chunk = startup.model.text.size("chunk_size", 128)
            unit = lcm(unit, startup.flags.get("--mamba-block-size", chunk))
        token = _widest_token(startup, _as_counted(startup, kernels[0]))
        state_block_size = round_up(ceil_div(state_bytes, token), unit)
        block_size = state_block_size
        if exports:
            block_size = round_up(ceil_div(state_bytes, token), lcm(unit, CHECKPOINT_ALIGNMENT))
            _explain_rounding(startup, state_block_size, block_size)
        mamba_bytes = block_size * token
    if startup.flags.get(SKIP):
        block_size, shared_bytes = _fit_skipped(startup, kernels[0], block_size)
        mamba_bytes = shared_bytes or mamba_bytes
    mamba_size = scheduling.max_model_len if mode == "none" else block_size
    sized = []
    for page in pages:
        if page.kind == Kind.MAMBA:
            page = replace(page, block_size=mamba_size, padded_bytes=mamba_bytes)
        elif page.kind == Kind.SLIDING:
            page = _sliding(startup, page, block_size, shared_bytes)
        elif page.kind != Kind.RING:
            page = replace(page, block_size=block_size)
        sized.append(page)
    is_mamba2 = any(page.role == "mamba2" for page in pages)
    return Aligned(sized, mode, exports or (is_mamba2 and startup.latest), state_block_size)


def _preferred(startup: Startup, kernels: list[Backend]) -> int:
    """The older releases ask only the first layer's backend."""
    asked = kernels if startup.latest else kernels[:1]
    if [kernel.name for kernel in asked] == ["rocm-aiter-unified-attn"]:
        return 64
    default = AMENDED_BLOCK_SIZE if startup.amended else DEFAULT_BLOCK_SIZE
    return lcm(default, *(kernel.smallest for kernel in asked))


def _as_counted(startup: Startup, first: Backend) -> str:
    """0.33.0 asks the first layer's backend, and all but FlashInfer take nvfp4 for a whole byte."""
    unpacked = startup.latest and startup.kv_option == "nvfp4" and first.name != "flashinfer"
    return "fp8" if unpacked else startup.kv_option


def _widest_token(startup: Startup, option: str) -> int:
    """vLLM aligns by the model's largest head count and head size, even if no layer has both."""
    layers = startup.model.attention
    kv_heads = max(max(layer.kv_heads for layer in layers) // startup.tensor_ranks, 1)
    head_size = max(layer.head_size for layer in layers)
    return token_bytes(startup.format_of(option), kv_heads, head_size)


def _mamba_mode(startup: Startup, scheduling: Scheduling) -> str:
    flags, states = startup.flags, startup.model.states
    checked = flags.get("--mamba-cache-mode") == "align" and not startup.latest
    if checked and startup.bidirectional_images:
        startup.refusals.append("--mamba-cache-mode align would split this model's images; drop it")
    if not scheduling.prefix_caching:
        if flags.get("--mamba-block-size") not in (None, scheduling.max_model_len):
            startup.refusals.append("--mamba-block-size needs --enable-prefix-caching")
        return "none"
    if not states:
        return "none"
    keeps_all = not startup.latest and states[0].mixer == "mamba2"
    if keeps_all and flags.get("--mamba-cache-mode") != "align":
        what = 'Mamba cache mode "all": its sizes hold, but it is run as "align"'
        startup.unchecked.append(Unchecked(what, "give --mamba-cache-mode align"))
        return "all"
    if not (scheduling.chunked_prefill or startup.amended):
        startup.refusals.append("prefix caching with Mamba layers needs chunked prefill")
    return "align"


def _exports_checkpoints(startup: Startup, mode: str) -> bool:
    linear = [layer for layer in startup.model.states if layer.mixer == "gdn"]
    if not (linear and startup.latest and mode == "align"):
        return False
    if startup.flags.get("--gdn-prefill-backend", "auto") not in ("auto", "flashinfer"):
        return False
    family = startup.device.family
    return family == "hopper" or (family == "blackwell" and linear[0].group_channels == 2 * 128)


def _explain_rounding(startup: Startup, least: int, block_size: int) -> None:
    if block_size != least:
        startup.notes.append(
            f"a block of {least} tokens holds one state, but vLLM {startup.release} takes "
            f"{block_size} for the checkpoints of FlashInfer's gated-delta prefill; it stays "
            f"{least} with --no-enable-prefix-caching or --gdn-prefill-backend triton"
        )


def _fit_skipped(startup: Startup, kernel: Backend, block_size: int) -> tuple[int, int | None]:
    """Grow the quantised block until its page holds a skipped layer's smallest block."""
    narrow = _widest_token(startup, _as_counted(startup, kernel))
    wide = _widest_token(startup, "auto")
    if wide <= narrow:
        return block_size, None
    unit = max(kernel.smallest, block_size)
    block_size = round_up(ceil_div(wide * kernel.smallest, narrow), unit)
    return block_size, block_size * narrow


def _sliding(startup: Startup, page: Page, block_size: int, shared_bytes: int | None) -> Page:
    """A window's block is one kernel block: the largest that fits the page."""
    kernel = serving(startup, page.backend, page.head_size, page.option)
    usual = block_size if startup.latest else 0
    room = shared_bytes // page.slot_bytes if shared_bytes else usual
    sizes = list(kernel.block_sizes)
    if kernel.any_multiple and startup.latest:
        sizes.append(max(round_down(room, kernel.smallest), kernel.smallest))
    size = max((size for size in sizes if size <= room), default=kernel.smallest)
    return replace(page, block_size=size, padded_bytes=shared_bytes)
