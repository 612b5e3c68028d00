"""Why a read that does find the wrong slots may still give the right output."""

from collections.abc import Collection
from functools import lru_cache
from itertools import chain

import torch

from kvsan_reference.codecs import round_trip
from sim.caches.codecs import DEFAULT_RANGE, Codec
from sim.caches.groups import NULL_BLOCK
from sim.replay.journal import Journal
from sim.replay.needed import Contents
from sim.replay.script import needed_blocks, oldest_visible
from sim.trace.ops import Read, StateRead

ACROSS_A_SALT = "a hit across a salt has no numeric effect"


def excuse(
    read: Read | StateRead, pool: str, journal: Journal, found: Contents, unheld: Collection[int]
) -> str | None:
    """`unheld` are the blocks that the read needs, and that its request does not hold."""
    group = journal.pools[pool].groups[read.group]
    if found.across_a_salt:
        return ACROSS_A_SALT
    if any(block != NULL_BLOCK for block in unheld):
        return "a block was read after its release, but nothing had overwritten it yet"
    if unheld:
        return "the null block still held what was written to it"
    if not group.is_attention:
        return None
    if _vanishes(group.caches[0].ranges[1] / DEFAULT_RANGE, read.codecs[0]):
        return "the format rounds most of these values to zero, right and wrong ones alike"
    first, pages = oldest_visible(group, read.start), journal.pages[pool]
    slots = (journal.slots(pool, pages.get(b, ()), read.group) for b in needed_blocks(read, group))
    needed = [*chain(*slots)][first % group.block_size :][: read.stop - first]
    positions = [held[1] if held else -1 for held in needed]
    if positions != sorted(positions) == list(range(first, read.stop)):
        return "the right pages stand in the wrong order, which attention cannot tell"
    return None


@lru_cache(maxsize=64)
def _vanishes(typical: float, codec: Codec) -> bool:
    return not round_trip(torch.full([16], typical), codec.dtype, codec.scales[1]).any()
