"""Which slots of which blocks an Op touches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.caches.groups import Group, round_down, round_up
from sim.sanitizer.reads import first_needed
from sim.trace.ops import PADDING, Access, Read, StateRead, StateWrite, Transfer


class Touch(NamedTuple):
    """Slots `low` to `high` of a block, whose slot 0 stands for position `base`."""

    block: int
    low: int
    high: int
    base: int


def touches(op: Access, group: Group) -> Iterator[Touch]:
    """What a write stores, or what a read needs."""
    if isinstance(op, StateRead):
        yield from _state(op, op.column, op.start)
    elif isinstance(op, StateWrite):
        for column, length in enumerate(range(op.stop - op.drafts, op.stop + 1), op.column):
            yield from _state(op, column, length)
    elif not isinstance(op, Read):
        ring_start = max(op.start, op.stop - group.block_size)
        yield from _span(op, group, ring_start if group.kind == "ring" else op.start, op.stop)
    elif group.kind != "ring":
        yield from _span(op, group, first_needed(group, op.start), op.stop)
    elif closed := closing(op, group):
        yield from _span(op, group, closed.start, op.start)


def masked(op: Read, group: Group) -> Iterator[Touch]:
    """What the kernel loads without needing it."""
    if group.is_attention:
        first = first_needed(group, op.start)
        yield from _span(op, group, round_down(first, op.granule), first)
        yield from _span(op, group, op.stop, round_up(op.stop, op.granule))


def moved(op: Transfer, pool: str, groups: Sequence[Group]) -> Iterator[Touch]:
    """What a transfer reads or fills in one of its two pools. Which positions, only they know."""
    per_block = groups[op.group].page_slots // op.unit
    for page in op.sources if pool == op.source_pool else op.destinations:
        if page != PADDING:
            low = page % per_block * op.unit
            yield Touch(page // per_block, low, low + op.unit, 0)


def closing(op: Access, ring: Group) -> range:
    """The members of the first group that closes in this row. Only it can need the ring."""
    first = round_down(op.start, ring.compress_ratio)
    stop = first + ring.compress_ratio
    return range(first, stop if stop <= op.stop else first)


def _span(op: Access, group: Group, start: int, stop: int) -> Iterator[Touch]:
    size = group.page_slots
    for base in range(round_down(start, size), stop if start < stop else 0, size):
        column = 0 if group.kind == "ring" else base // size
        if column < len(op.table):
            yield Touch(op.table[column], max(0, start - base), min(size, stop - base), base)


def _state(op: Access, column: int, length: int) -> Iterator[Touch]:
    if 0 <= column < len(op.table):
        yield Touch(op.table[column], 0, 1, length - 1)
