"""A read that does meet the wrong slots may still give the right output. This works out why."""

from functools import lru_cache

import torch

from kvsan_reference.codecs import round_trip
from sim.caches.codecs import DEFAULT_RANGE, Codec
from sim.caches.groups import NULL_BLOCK
from sim.replay.journal import Journal
from sim.replay.needed import Contents
from sim.replay.outcome import Harmless
from sim.trace.events import Read
from sim.trace.slots import touched


def why_harmless(
    read: Read, journal: Journal, found: Contents, given_up: set[int]
) -> Harmless | None:
    """`given_up` has the blocks that the read needs, and that its request may no longer use."""
    group = journal.pools[read.pool].groups[read.group]
    if found.across_a_salt:
        return Harmless.ACROSS_A_SALT
    if given_up:
        return Harmless.NULL_BLOCK_KEPT if given_up == {NULL_BLOCK} else Harmless.NOT_OVERWRITTEN
    if not found.wrong:
        return Harmless.LENGTH
    if not group.is_attention:
        return None
    if _vanishes(group.caches[0].ranges[1] / DEFAULT_RANGE, read.codecs[0]):
        return Harmless.ROUNDED_TO_ZERO
    positions = []
    for run in touched(read, group):
        slots = journal.slots(read.pool, journal.pages[read.pool].get(run.block, ()), read.group)
        positions += [held[1] if held else -1 for held in map(slots.__getitem__, run.slots)]
    is_shuffled = positions != sorted(positions) == list(group.needed(read.start, read.stop))
    return Harmless.WRONG_ORDER if is_shuffled else None


@lru_cache(maxsize=64)
def _vanishes(typical: float, codec: Codec) -> bool:
    return not round_trip(torch.full([16], typical), codec.dtype, codec.scales[1]).any()
