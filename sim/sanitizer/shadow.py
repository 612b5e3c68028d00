"""Shadow memory: for every byte of the pool, the write that it last saw."""

from collections.abc import Sequence
from math import ceil, lcm
from typing import NamedTuple

from sim.core.groups import NULL_BLOCK, Group
from sim.core.ops import PADDING, Access, Copy, StateWrite, Transfer, Write, Zero


class Extent(NamedTuple):
    """Cells `low` to `high` of a page, filled by one request."""

    low: int
    high: int
    write: Access
    """The latest of the writes that filled it."""
    base: int
    """The position that belongs in slot 0 of the page, for this writer; of a state, its last."""
    rejected: bool
    first_position: int
    first_step: int


Page = tuple[Extent, ...]
"""Disjoint and in order. Cells in no extent are zeros."""

_new = tuple.__new__  # Twice as fast as Extent(...), and this runs for every decode write.


class Shadow:
    """A page is divided into *cells*, so that a slot of any group is a whole number of them.

    Cells are only a unit: nothing is stored for each. Most pages are filled whole by one prefill,
    and for those only the Write and the table's column are kept.
    """

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self._sizes = [group.page_slots for group in groups]
        self._cells = lcm(*self._sizes)
        self.slot_cells = [self._cells // size for size in self._sizes]
        self._pages: list[Page | Access] = [()] * num_blocks
        self._columns = [0] * num_blocks
        self.zeroed: list[Zero | None] = [None] * num_blocks
        self.copied: dict[int, Copy] = {}
        self.received: dict[int, Transfer] = {}

    def page(self, block: int) -> Page:
        page = self._pages[block]
        if isinstance(page, tuple):
            return page
        base = self._columns[block] * self._sizes[page.group]
        return (_new(Extent, (0, self._cells, page, base, False, base, page.step)),)

    def filled_through(self, table: list[int], start: int, stop: int) -> int:
        """The first column from `start` on whose page was not filled whole through it."""
        pages, columns = self._pages, self._columns
        known = None
        for column, block in enumerate(table[start:stop], start):
            if pages[block] is not known:
                known = pages[block]
                if isinstance(known, tuple) or known.table is not table:
                    return column
            if columns[block] != column:
                return column
        return max(start, min(stop, len(table)))

    def zero(self, op: Zero) -> None:
        if op.reach != 1:
            self._zero_unevenly(op)
            return
        for block in op.blocks:
            self._pages[block] = ()
            self.zeroed[block] = op

    def receive(self, op: Transfer, source: "Shadow") -> set[int]:
        """Returns the blocks that it was for."""
        blocks, per_block = set(), self._sizes[op.group] // op.unit
        width = self.slot_cells[op.group]
        for their_page, page in zip(op.sources, op.destinations, strict=False):
            block, slot = page // per_block, page % per_block * op.unit
            blocks.add(block)
            self.received[block] = op
            if not op.failed:
                arriving = source._lifted(op, their_page, slot, width)
                self._splice(block, slot * width, (slot + op.unit) * width, arriving)
        return blocks

    def copy(self, op: Copy) -> None:
        self._pages[op.destination] = self.page(op.source)
        self.copied[op.destination] = op

    def put_state(self, block: int, write: StateWrite, length: int) -> None:
        rejected = length > write.rejected_from
        extent = 0, self._cells, write, length - 1, rejected, 0, write.last_step
        self._pages[block] = (_new(Extent, extent),)

    def fill(self, blocks: list[int], write: Access, first_column: int) -> None:
        """Whole pages of true content, in consecutive columns."""
        pages, columns = self._pages, self._columns
        for column, block in enumerate(blocks, first_column):
            pages[block] = write
            columns[block] = column
        if pages[NULL_BLOCK] is write:
            pages[NULL_BLOCK] = self.page(NULL_BLOCK)  # So that it never counts as filled.

    def paint(self, block: int, write: Write, base: int, start: int, stop: int) -> None:
        """Positions `start` to `stop` land in `block`, whose slot 0 stands for `base`."""
        if start < write.rejected_from < stop:
            self.paint(block, write, base, start, write.rejected_from)
            start = write.rejected_from
        rejected = start >= write.rejected_from
        width = self.slot_cells[write.group]
        low, high = (start - base) * width, (stop - base) * width
        first_step = write.step
        before: Page = ()
        after: Page = ()
        for old in self.page(block):
            old_low, old_high, old_write, old_base, old_rejected, position, step = old
            if old_high > high:
                clipped = (high, old_high, old_write, old_base, old_rejected, position, step)
                after += (old if old_low >= high else _new(Extent, clipped),)
            if old_low >= low:
                continue
            same_row = old_write.table is write.table and old_base == base
            alike = same_row and old_write.codecs is write.codecs
            if old_high >= low and alike and not (rejected or old_rejected):
                low, start, first_step = old_low, position, step  # It goes on where that ends.
            else:
                before += (old if old_high <= low else old._replace(high=low),)
        new = _new(Extent, (low, high, write, base, rejected, start, first_step))
        self._pages[block] = (*before, new, *after)

    def _zero_unevenly(self, op: Zero) -> None:
        for first in op.blocks:
            for block, share in ((first, min(op.reach, 1)), (first + 1, op.reach - 1)):
                if share > 0 and block < len(self._pages):
                    # A cell that is zeroed in part is neither cleared of junk nor still right.
                    whole = int if block == first else ceil
                    self._splice(block, 0, whole(share * self._cells), [])
                    self.zeroed[block] = op

    def _lifted(self, op: Transfer, page: int, slot: int, width: int) -> list[Extent]:
        """A transfer's source page, as it would lie from `slot` on in slots of `width` cells."""
        block, offset = divmod(page, self._sizes[op.group] // op.unit)
        if page == PADDING or block >= len(self._pages):
            return []
        own_slot, own_width = offset * op.unit, self.slot_cells[op.group]
        origin, lifted = own_slot * own_width, []
        for extent in self.page(block):
            cells = max(extent.low, origin), min(extent.high, origin + op.unit * own_width)
            low, high = (slot * width + (cell - origin) * width // own_width for cell in cells)
            if low < high:
                first = max(extent.first_position, extent.base + own_slot)
                base = extent.base + own_slot - slot
                lifted.append(extent._replace(low=low, high=high, base=base, first_position=first))
        return lifted

    def _splice(self, block: int, low: int, high: int, new: list[Extent]) -> None:
        """Put `new` in place of whatever lay in cells `low` to `high`."""
        page = self.page(block)
        before = [old._replace(high=min(old.high, low)) for old in page if old.low < low]
        after = [old._replace(low=max(old.low, high)) for old in page if old.high > high]
        if before and new and before[-1].high == new[0].low and before[-1][2:5] == new[0][2:5]:
            new[0] = before.pop()._replace(high=new[0].high)
        self._pages[block] = (*before, *new, *after)
