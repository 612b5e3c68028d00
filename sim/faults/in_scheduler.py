"""These are the named faults of the scheduler and the prefix cache."""

from sim.caches.groups import Group, round_down
from sim.faults.hooks import SOUND
from sim.faults.named import fault
from sim.faults.state_protocol import Chunk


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
