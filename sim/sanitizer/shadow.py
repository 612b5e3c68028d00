"""Shadow memory: for every byte of the pool, the write that it last saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from math import ceil, lcm
from typing import NamedTuple

from sim.caches.bulk import gather
from sim.caches.codecs import Codecs
from sim.caches.groups import NULL_BLOCK, Group
from sim.trace.ops import PADDING, Access, Copy, StateWrite, Transfer, Write, Zero
from sim.trace.request import Request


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

_new = tuple.__new__  # Twice as fast as Extent(...), and this runs for every draft.
_LOST = -1
_SEARCHES = 16


@dataclass(slots=True, eq=False)
class Fill:
    """Whole pages that one write filled, through consecutive columns of its table."""

    write: Access
    group: int
    table: list[int]
    first_column: int
    blocks: list[int]
    searches: int = 0
    places: dict[int, int] | None = None

    def column_of(self, block: int) -> int:
        """Few pages are ever asked about, so an index is made only once it would pay."""
        self.searches += 1
        if self.searches < _SEARCHES:
            return self.first_column + self.blocks.index(block)
        self.places = self.places or dict(zip(self.blocks, count()))
        return self.first_column + self.places[block]


@dataclass(slots=True, eq=False)
class Rows:
    """A request's plain decode rows in consecutive steps, as far as they have gone."""

    request: Request
    stop: int
    lag: int
    """The row at position `p` is in step `p + lag`."""


@dataclass(slots=True, eq=False)
class Trail:
    """The pages of one group that `rows` have filled, each from slot 0 on."""

    rows: Rows
    group: int
    table: list[int]
    codecs: Codecs
    columns: dict[int, int]
    """Of each block."""
    first_column: int
    first_step: int
    """Of the first page's first write, which may have come before `rows`."""
    under: "Page | Fill | Trail" = ()
    """What the newest page held before."""


class Shadow:
    """A page is divided into *cells*, so that a slot of any group is a whole number of them.

    Cells are only a unit: nothing is stored for each. Most pages are filled whole by one prefill,
    or row by row by one decoder. Those are kept as a Fill or a Trail, which `page` spells out.
    """

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self._sizes = [group.page_slots for group in groups]
        self._cells = lcm(*self._sizes)
        self.slot_cells = [self._cells // size for size in self._sizes]
        self.pages: list[Page | Fill | Trail] = [()] * num_blocks
        self.zeroed: list[Zero | None] = [None] * num_blocks
        self.copied: dict[int, Copy] = {}
        self.received: dict[int, Transfer] = {}

    def page(self, block: int) -> Page:
        page = self.pages[block]
        return page if isinstance(page, tuple) else self._spelled(page, block)

    def is_whole(self, trail: Trail, block: int) -> bool:
        return (trail.columns[block] + 1) * self._sizes[trail.group] <= trail.rows.stop

    def close(self, trail: Trail, newest: int) -> None:
        """Spell out what lies under its newest page, or each trail would keep the last alive."""
        showing = self.pages[newest] is trail and not self.is_whole(trail, newest)
        trail.under = self._spelled(trail.under, newest) if showing else ()

    def filled_through(self, fill: Fill, table: list[int], start: int, stop: int) -> int:
        """The first column from `start` on whose page is not as `fill` left it for that column."""
        place, pages = start - fill.first_column, self.pages
        if place < 0:
            return start
        blocks = table[start : min(stop, fill.first_column + len(fill.blocks))]
        if gather(pages, blocks).count(fill) < len(blocks):
            del blocks[next(n for n, block in enumerate(blocks) if pages[block] is not fill) :]
        return start + len(blocks) if blocks == fill.blocks[place : place + len(blocks)] else start

    def zero(self, op: Zero) -> None:
        if op.reach != 1:
            self._zero_unevenly(op)
            return
        pages, zeroed = self.pages, self.zeroed
        for block in op.blocks:
            pages[block] = ()
            zeroed[block] = op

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
        self.pages[op.destination] = self.page(op.source)
        self.copied[op.destination] = op

    def put_state(self, block: int, write: StateWrite, length: int) -> None:
        rejected = length > write.rejected_from
        extent = 0, self._cells, write, length - 1, rejected, 0, write.last_step
        self.pages[block] = (_new(Extent, extent),)

    def fill(self, blocks: list[int], write: Access, first_column: int, distinct: bool) -> None:
        """Whole pages of true content, in consecutive columns. `distinct` is a promise."""
        pages = self.pages
        fill = Fill(write, write.group, write.table, first_column, blocks)
        for block in blocks:
            pages[block] = fill
        if not distinct:  # Of a block's two columns, the later wins.
            last = dict(zip(blocks, count()))
            fill.blocks = [block if last[block] == n else _LOST for n, block in enumerate(blocks)]
        if pages[NULL_BLOCK] is fill:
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
        self.pages[block] = (*before, new, *after)

    def _spelled(self, page: Page | Fill | Trail, block: int) -> Page:
        if isinstance(page, tuple):
            return page
        if isinstance(page, Fill):
            base, write = page.column_of(block) * self._sizes[page.group], page.write
            return (_new(Extent, (0, self._cells, write, base, False, base, write.step)),)
        rows, size, column = page.rows, self._sizes[page.group], page.columns[block]
        base = column * size
        stop = min(rows.stop, base + size)
        under = self._spelled(page.under, block) if stop < base + size else ()
        if stop == base:
            return under
        step = page.first_step if column == page.first_column else base + rows.lag
        row = base, stop, stop, stop - 1 + rows.lag
        write = Write(step, rows.request, page.group, page.table, *row, page.codecs)
        high = (stop - base) * self.slot_cells[page.group]
        rest = [old._replace(low=max(old.low, high)) for old in under if old.high > high]
        return (Extent(0, high, write, base, False, base, step), *rest)

    def _zero_unevenly(self, op: Zero) -> None:
        for first in op.blocks:
            for block, share in ((first, min(op.reach, 1)), (first + 1, op.reach - 1)):
                if share > 0 and block < len(self.pages):
                    # A cell that is zeroed in part is neither cleared of junk nor still right.
                    whole = int if block == first else ceil
                    self._splice(block, 0, whole(share * self._cells), [])
                    self.zeroed[block] = op

    def _lifted(self, op: Transfer, page: int, slot: int, width: int) -> list[Extent]:
        """A transfer's source page, as it would lie from `slot` on in slots of `width` cells."""
        block, offset = divmod(page, self._sizes[op.group] // op.unit)
        if page == PADDING or block >= len(self.pages):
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
        self.pages[block] = (*before, *new, *after)
