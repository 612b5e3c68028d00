"""Why a read that does find the wrong slots may still give the right output."""

from collections.abc import Container
from functools import lru_cache
from itertools import chain

import torch

from kvsan_reference.codecs import round_trip
from sim.core.codecs import DEFAULT_RANGE, Codec
from sim.core.groups import NULL_BLOCK, Group, ceil_div
from sim.core.ops import Read, StateRead
from sim.crosscheck.journal import Held, Journal
from sim.crosscheck.script import loaded_blocks, oldest_visible

ACROSS_A_SALT = "a hit across a salt has no numeric effect"


def excuse(
    read: Read | StateRead, pool: str, journal: Journal, dropped: Container[int]
) -> str | None:
    """`dropped` are the blocks that the reader's window has given back."""
    group = journal.pools[pool].groups[read.group]
    pages = journal.snapshot(pool, loaded_blocks(read, group))
    slots = {block: journal.slots(pool, page, read.group) for block, page in pages.items()}
    is_attention = isinstance(read, Read) and group.is_attention
    needed = _needed(read, group, slots) if is_attention else [*chain(*slots.values())]
    if any(held and held[0].request.identity.salt != read.request.identity.salt for held in needed):
        return ACROSS_A_SALT
    if any(block in dropped for block in pages):
        return "a block was read after its release, but nothing had overwritten it yet"
    if NULL_BLOCK in pages:
        return "the null block still held what was written to it"
    if is_attention:
        if _vanishes(group.caches[0].ranges[1] / DEFAULT_RANGE, read.codecs[0]):
            return "the format rounds most of these values to zero, right and wrong ones alike"
        positions = [held[1] if held else -1 for held in needed]
        if positions != sorted(positions) == list(range(read.stop - len(positions), read.stop)):
            return "the right pages stand in the wrong order, which attention cannot tell"
    return None


@lru_cache(maxsize=64)
def _vanishes(typical: float, codec: Codec) -> bool:
    return not round_trip(torch.full([16], typical), codec.dtype, codec.scales[1]).any()


def _needed(read: Read | StateRead, group: Group, slots: dict[int, list[Held]]) -> list[Held]:
    first, size = oldest_visible(group, read.start), group.block_size
    blocks = read.table[first // size : ceil_div(read.stop, size)]
    return [*chain(*(slots[block] for block in blocks))][first % size :][: read.stop - first]
