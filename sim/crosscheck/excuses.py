"""Why a read that does find the wrong slots may still give the right output."""

from functools import lru_cache

import torch

from kvsan_reference.codecs import round_trip
from sim.core.codecs import DEFAULT_RANGE, Codec
from sim.core.groups import NULL_BLOCK, Group, ceil_div
from sim.core.ops import Read, StateRead
from sim.crosscheck.journal import Journal
from sim.crosscheck.script import loaded_blocks, oldest_visible


def excuse(read: Read | StateRead, group: Group, journal: Journal) -> str | None:
    if NULL_BLOCK in loaded_blocks(read, group):
        return "the null block still held what was written to it"
    if isinstance(read, Read) and group.is_attention:
        if _vanishes(group.caches[0].ranges[1] / DEFAULT_RANGE, read.codecs[0]):
            return "the format rounds most of these values to zero, right and wrong ones alike"
        if _is_reordered(read, group, journal):
            return "the right pages stand in the wrong order, which attention cannot tell"
    return None


@lru_cache(maxsize=64)
def _vanishes(typical: float, codec: Codec) -> bool:
    return not round_trip(torch.full([16], typical), codec.dtype, codec.scales[1]).any()


def _is_reordered(read: Read, group: Group, journal: Journal) -> bool:
    size = group.block_size
    columns = range(oldest_visible(group, read.start) // size, ceil_div(read.stop, size))
    pages = (journal.pages.get(block) for block in read.table[columns.start : columns.stop])
    written_for = [page[-1].start // size if page else -1 for page in pages]
    return written_for != sorted(written_for) == list(columns)
