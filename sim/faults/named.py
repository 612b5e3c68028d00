"""Each named fault is a small mechanism that stands in for a hook. `design.faults` lists them.

To add one, decorate a function with `@fault`, and mypy checks it against its hook. A new hook is a
field of `Policies` with the sound mechanism as its default, and a call from the engine.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from sim.caches.groups import NULL_BLOCK, Address, Blocks, Group, round_down
from sim.faults.hooks import SOUND
from sim.faults.state_protocol import Chunk

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Fault(NamedTuple):
    hook: str
    """This is the field of `Policies` that the fault replaces."""
    policy: str
    """`design.HOOK = POLICY` is the other way to select the fault."""
    mechanism: Callable[..., Any]


FAULTS: dict[str, Fault] = {}


def fault(
    name: str, replaces: Callable[Arguments, Answer], policy: str | None = None
) -> Callable[[Callable[Arguments, Answer]], Callable[Arguments, Answer]]:
    """Register a function that stands in for `replaces`, a hook of `SOUND` with the same type.

    `policy` is the fault's name as a value of its hook's key, if that differs from `name`.
    """
    (hook,) = (hook for hook, sound in vars(SOUND).items() if sound is replaces)

    def register(mechanism: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
        FAULTS[name] = Fault(hook, policy or name, mechanism)
        return mechanism

    return register


# The scheduler and the prefix cache have these faults.
@fault("window-counts-drafts", SOUND.window_count, "scheduled")
def window_counts_drafts(scheduled: int, in_flight: int) -> int:
    """A window moves on with every scheduled token, even one that is in flight or a draft."""
    return scheduled


@fault("key-fields-untagged", SOUND.cache_key, "untagged")
def key_fields_untagged(adapter: str | None, salt: str | None, weights: int) -> object:
    """The fields that are given go into one list, so a salt can pass for an adapter's name."""
    return tuple(field for field in (adapter, salt, weights) if field)


@fault("key-omits-salt", SOUND.cache_key, "without-salt")
def key_omits_salt(adapter: str | None, salt: str | None, weights: int) -> object:
    """The cache salt never reaches the key."""
    return SOUND.cache_key(adapter, None, weights)


@fault("key-omits-weights", SOUND.cache_key, "without-weights")
def key_omits_weights(adapter: str | None, salt: str | None, weights: int) -> object:
    """The server takes new weights and keeps its prefix cache."""
    return SOUND.cache_key(adapter, salt, 0)


@fault("media-hash-truncated", SOUND.media_key, "low-16-bits")
def media_hash_truncated(identifier: int) -> int:
    """Only the low 16 bits of an image's hash enter the key."""
    return identifier & 0xFFFF


@fault("eagle-drops-after-match", SOUND.eagle_drop, "after-the-match")
def eagle_drops_after_match() -> bool:
    """A window matches just the blocks that it needs, and EAGLE then drops the last of them."""
    return False


@fault("hit-ignores-ring", SOUND.hit_voters, "cached-groups")
def hit_ignores_ring(group: Group) -> bool:
    """Only the groups in the prefix cache decide where a hit may end."""
    return False


@fault("cascade-trusts-reference-count", SOUND.common_prefix, "reference-count")
def cascade_trusts_reference_count(references: int, requests: int, held_back: bool) -> bool:
    """A block counts as common if it has as many references as the batch has requests."""
    return references == requests


@fault("lookahead-for-loads", SOUND.lookahead, "always")
def lookahead_for_loads(phase: str, slots: int) -> int:
    """A load is given the drafter's slots too, so it has more blocks than its sender."""
    return slots


@fault("lookahead-skips-first-row", SOUND.lookahead, "later-rows")
def lookahead_skips_first_row(phase: str, slots: int) -> int:
    """A test that is meant to exempt loads exempts every first allocation."""
    return slots if phase == "later" else 0


@fault("preempts-without-gain", SOUND.preemption, "until-it-fits")
def preempts_without_gain(frees_now: bool) -> bool:
    """A victim is preempted even if its blocks cannot return to the pool yet."""
    return True


@fault("last-chunks-unaligned", SOUND.state_chunks, "aligned-while-cacheable")
def last_chunks_unaligned(chunk: Chunk) -> int:
    """Rows are aligned only up to the last state that a hit could use."""
    last = round_down(chunk.known, chunk.block_size) - chunk.block_size * chunk.eagle
    return SOUND.state_chunks(chunk) if chunk.start < last else chunk.end


# Transfers between pools have these.
@fault("destination-freed-in-transfer", SOUND.release_in_transfer, "hold-source")
def destination_freed_in_transfer(side: str) -> bool:
    """An aborted request's blocks return to the pool while a load still writes to them."""
    return side == "source"


@fault("source-freed-in-transfer", SOUND.release_in_transfer, "hold-destination")
def source_freed_in_transfer(side: str) -> bool:
    """The sender's blocks return to its pool while a load still reads them."""
    return side == "destination"


@fault("aborted-load-never-completes", SOUND.completions, "live-requests")
def aborted_load_never_completes(ended: bool) -> bool:
    """The end of a load is reported only if its request is still there."""
    return not ended


@fault("failed-load-counted", SOUND.load_status, "ignored")
def failed_load_counted(failed: bool) -> bool:
    """A load counts as computed whether or not it failed."""
    return True


@fault("load-cached-early", SOUND.load_keys, "when-taken")
def load_cached_early() -> bool:
    """A load's blocks enter the prefix cache when they are allocated, as those of a row do."""
    return True


@fault("connector-table-stale", SOUND.connector_table, "append-only")
def connector_table_stale(kind: str) -> bool:
    """The connector is sent only new blocks, so a vacated column keeps its old block."""
    return False


@fault("remote-pages-counted-locally", SOUND.remote_pages, "local-count")
def remote_pages_counted_locally(local: int, remote: int) -> int:
    """The receiver splits the sender's blocks into as many pages as its own have."""
    return local


# The worker and its kernels have these.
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


# These leave the scheduler right, and give a kernel a wrong address.
@fault("slot-mapping-off-by-one", SOUND.slot_mapping)
def slot_mapping_off_by_one(group: Group, table: Blocks, start: int, stop: int) -> Address:
    """A decode row takes its slot from the sequence length, which is its position plus one."""
    shift = int(stop - start == 1)
    base, blocks = group.write_address(table, start + shift, stop + shift)
    return base - shift, blocks


@fault("length-counts-next-token", SOUND.sequence_length)
def length_counts_next_token(stop: int, prefill: bool) -> int:
    """A decode row's length already counts the token that it is about to sample."""
    return stop if prefill else stop + 1


@fault("block-table-not-uploaded", SOUND.device_table)
def block_table_not_uploaded(table: Blocks, last: Blocks | None) -> Blocks:
    """A row of the block table goes to the device only once, so new columns stay zeros there."""
    return table if last is None else last + (NULL_BLOCK,) * (len(table) - len(last))


@fault("state-index-ignores-drafts", SOUND.state_index)
def state_index_ignores_drafts(column: int, accepted: int) -> int:
    """The next row goes on from the first of the stored states, as if no draft were accepted."""
    return column


@fault("padding-writes-slot-zero", SOUND.padded_slot)
def padding_writes_slot_zero() -> int:
    """The slot mapping of a CUDA graph's padded rows keeps the 0 that a fresh buffer holds."""
    return NULL_BLOCK
