"""Shadow memory: for every byte of the pool, the write that it last saw."""

from collections.abc import Sequence
from math import lcm
from typing import NamedTuple

from sim.core.groups import Group
from sim.core.ops import Write, Zero


class Extent(NamedTuple):
    """Cells `low` to `high` of a page, filled by one request."""

    low: int
    high: int
    write: Write
    """The latest of the writes that filled it."""
    base: int
    """The position that belongs in slot 0 of the page, for this writer."""
    rejected: bool
    first_position: int
    first_step: int


Page = tuple[Extent, ...]
"""Disjoint and in order. Cells in no extent are zeros."""

_extent = tuple.__new__  # Twice as fast as the constructor, and this runs for every page written.


class Shadow:
    """A page is divided into *cells*, so that a slot of any group is a whole number of them.

    Cells are only a unit: nothing is stored for each.
    """

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self.cells = lcm(*(group.block_size for group in groups))
        self.slot_cells = [self.cells // group.block_size for group in groups]
        self.pages: list[Page] = [()] * num_blocks
        self.zeroed: list[Zero | None] = [None] * num_blocks

    def zero(self, op: Zero) -> None:
        for block in op.blocks:
            self.pages[block] = ()
            self.zeroed[block] = op

    def fill(self, blocks: list[int], write: Write, base: int, size: int) -> None:
        """Whole pages of true content, for consecutive positions from `base` on."""
        pages, cells, step = self.pages, self.cells, write.step
        for block in blocks:
            pages[block] = (_extent(Extent, (0, cells, write, base, False, base, step)),)
            base += size

    def paint(self, block: int, write: Write, base: int, start: int, stop: int) -> None:
        """Positions `start` to `stop` land in `block`, whose slot 0 stands for `base`."""
        if start < write.rejected_from < stop:
            self.paint(block, write, base, start, write.rejected_from)
            start = write.rejected_from
        rejected = start >= write.rejected_from
        width = self.slot_cells[write.group]
        low, high = (start - base) * width, (stop - base) * width
        before: list[Extent] = []
        after: list[Extent] = []
        for old in self.pages[block]:
            if old.low < low:
                before.append(old if old.high <= low else _extent(Extent, (old.low, low, *old[2:])))
            if old.high > high:
                after.append(old if old.low >= high else _extent(Extent, (high, *old[1:])))
        first_step = write.step
        if before and not rejected:
            left = before[-1]
            if (
                left.high == low
                and left.base == base
                and left.write.table is write.table
                and not left.rejected
            ):
                before.pop()
                low, start, first_step = left.low, left.first_position, left.first_step
        new = _extent(Extent, (low, high, write, base, rejected, start, first_step))
        self.pages[block] = (*before, new, *after)

    def extent_at(self, block: int, cell: int) -> Extent | None:
        for extent in self.pages[block]:
            if extent.low <= cell < extent.high:
                return extent
        return None
