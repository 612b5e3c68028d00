"""These are the named faults of the worker and its kernels."""

from sim.caches.groups import NULL_BLOCK
from sim.faults.hooks import SOUND
from sim.faults.named import fault


@fault("warm-up-not-cleared", SOUND.warm_up_scrub, "none")
def warm_up_not_cleared() -> bool:
    """Serving starts on a pool that still holds what warm-up wrote."""
    return False


@fault("dummy-writes-slot-zero", SOUND.dummy_slot, "zero")
def dummy_writes_slot_zero() -> int:
    """A dummy token's slot mapping keeps the 0 that a fresh buffer holds."""
    return NULL_BLOCK


@fault("table-too-narrow", SOUND.table_width, "larger")
def table_too_narrow(content: int, scratch: int) -> int:
    """The block table fits the longest request or the drafts' blocks, but not both."""
    return max(content, 1 + scratch)


@fault("int32-page-offset", SOUND.offset_bits, "int32")
def int32_page_offset(kind: str) -> int:
    """A kernel computes a page's offset in the type of the block table's entries."""
    return 32


@fault("zeroing-spills", SOUND.zero_length, "block-stride")
def zeroing_spills(page_bytes: int, block_stride: int) -> int:
    """Each layer clears a whole block's length from the start of its own page."""
    return block_stride


@fault("first-token-loads-state", SOUND.state_start, "by-row-length")
def first_token_loads_state(computed: int, tokens: int) -> bool:
    """A row of one token goes to the decode kernel, which always loads a state."""
    return tokens == 1 or computed > 0


@fault("shared-layer-own-scale", SOUND.read_scales, "of-the-layer")
def shared_layer_own_scale(shared: bool, prefill: bool) -> bool:
    """A layer that reads another's cache uses its own scales, and the checkpoint gave it none."""
    return not shared


@fault("prefill-ignores-scales", SOUND.read_scales, "decode-only")
def prefill_ignores_scales(shared: bool, prefill: bool) -> bool:
    """The prefill kernel's wrapper takes the scales, and never passes them on."""
    return not prefill
