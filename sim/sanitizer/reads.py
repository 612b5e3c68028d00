"""The invariants of a read: needed slots hold the right content, and masked ones are finite."""

from collections.abc import Sequence

from sim.caches.formats import FORMATS, can_poison
from sim.caches.groups import NULL_BLOCK, Group
from sim.sanitizer.fault import Fault
from sim.sanitizer.ownership import Holding, Ownership
from sim.sanitizer.shadow import Extent, Fill, Shadow
from sim.trace.ops import NO_STATE, Access, Read, StateRead
from sim.trace.request import Request


def first_needed(group: Group, start: int) -> int:
    """The lowest position that attention needs for a row beginning at `start`."""
    if group.window:
        return start - group.window + 1 if start >= group.window else 0
    return start - start % group.chunk if group.chunk else 0


def may_share(one: Request, other: Request) -> int:
    """For how many leading positions the one's keys and values may serve the other."""
    return (
        one.content.common_prefix(other.content) if one.identity.salt == other.identity.salt else 0
    )


class ReadChecker:
    def __init__(self, groups: Sequence[Group], shadow: Shadow, ownership: Ownership) -> None:
        self._groups = groups
        self._holders, self._holdings = ownership.holders, ownership.holdings
        self._shadow = shadow
        self.poisoners = [
            {
                index
                for index, writer in enumerate(groups)
                if can_poison(FORMATS[writer.dtype], FORMATS[reader.dtype])
            }
            for reader in groups
        ]
        """For each group, the groups whose leftovers can be NaN or Inf to it."""
        self._has_nan = [all(FORMATS[group.dtype].nonfinite) for group in groups]
        self.slots_read = 0
        self.pages_inspected = 0
        self.leftovers_loaded = 0
        """Reads that loaded another request's or group's bytes, masked."""
        self._compared: tuple[Request | None, Request | None, int] = (None, None, 0)

    def attention(self, op: Read, holding: Holding) -> Fault | None:
        """Look only at positions that are new, or that something has touched since last time."""
        group = self._groups[op.group]
        first = first_needed(group, op.start)
        rows = op.last_step - op.step + 1
        self.slots_read += (
            op.stop - first if rows == 1 else _slots_in_decode(group, op.start, op.stop)
        )
        if not holding.checked_from <= first <= holding.checked_to or op.table is not holding.table:
            if fault := _released(op, holding, first, group.block_size, self._holders):
                return fault
            holding.checked_from = holding.checked_to = first
            holding.table, holding.granule = op.table, op.granule
        size, table, position = group.block_size, op.table, holding.checked_to
        while position < op.stop:
            column = position // size
            if op.rejected_from - position >= size and column < len(table):
                reached = self._filled_through(op, column, size)
                if reached > column:
                    self.pages_inspected += reached - column
                    position = reached * size
                    continue
            self.pages_inspected += 1
            base = column * size
            end = base + size if base + size < op.stop else op.stop
            if column < len(table) and table[column] != NULL_BLOCK:
                fault = self._inspect(op, table[column], base, position, end)
            else:
                fault = _unmapped(op, position, column)
            if fault:
                holding.checked_to = min(fault.position, op.rejected_from)
                return fault
            position = end
        holding.checked_to = op.rejected_from
        if op.granule == 1:
            return None
        head, tail = first % op.granule, -op.stop % op.granule
        fault = self._masked(op, first - head, first) if head else None
        return fault or (self._masked(op, op.stop, op.stop + tail) if tail else None)

    def ring(self, op: Read, first_computed: int) -> Fault | None:
        """Only the first group to close in a row can have members from before the row.

        Positions below `first_computed` were a prefix hit, and never entered this ring.
        """
        group = self._groups[op.group]
        position = op.start - op.start % group.compress_ratio
        if position + group.compress_ratio > op.stop:
            return None
        self.slots_read += op.start - position
        while position < op.start:
            if not op.table or op.table[0] == NULL_BLOCK:
                return _unmapped(op, position, 0)
            base = position - position % group.block_size
            stop = min(op.start, base + group.block_size)
            if fault := self._inspect(op, op.table[0], base, position, stop):
                found = fault.found
                lapped = found and found.write.table is op.table and found.base > base
                lapped = lapped and position >= first_computed
                return fault._replace(kind="ring-overwrite") if lapped else fault
            position = stop
        return None

    def state(self, op: StateRead) -> Fault | None:
        """The page must hold the state after exactly this request's first `start` tokens."""
        self.slots_read += op.last_step - op.step + 1
        last = op.start - 1
        if op.column == NO_STATE:
            return Fault("wrong-read", op, last, None)
        if op.column >= len(op.table) or op.table[op.column] == NULL_BLOCK:
            return _unmapped(op, last, op.column)
        block, holding = op.table[op.column], self._holdings[op.group][op.request]
        if holding.last_drop and holding not in self._holders[block]:
            return Fault("wrong-read", op, max(0, last), block, rival=holding)
        if op.start:
            return self._inspect(op, block, last, last, op.start)
        page = self._shadow.page(block)  # The state after no token is zeros.
        return Fault("wrong-read", op, 0, block, page[0]) if page else None

    def is_poison(self, extent: Extent, group: int) -> bool:
        """Can these bytes be NaN or Inf to a reader of that group?"""
        return self.is_poison_from(extent.write.request, extent.write.group, group)

    def is_poison_from(self, writer: Request, its_group: int, group: int) -> bool:
        return its_group in self.poisoners[group] or (not writer.finite and self._has_nan[group])

    def _filled_through(self, op: Read, column: int, size: int) -> int:
        """The end of the columns from `column` on that one write filled with what is due."""
        fill = self._shadow.pages[op.table[column]]
        if type(fill) is not Fill or fill.group != op.group:
            return column
        stop = self._agrees_until(op, fill.write.request) // size
        return self._shadow.filled_through(fill, op.table, column, stop)

    def _inspect(self, op: Access, block: int, base: int, start: int, stop: int) -> Fault | None:
        """The first of positions `start` to `stop` that `block` does not hold."""
        width = self._shadow.slot_cells[op.group]
        cell, end = (start - base) * width, (stop - base) * width
        for extent in self._shadow.page(block):
            if extent.high <= cell:
                continue
            if extent.low > cell:
                break
            own = extent.write.table is op.table and extent.base == base and not extent.rejected
            if own and extent.high >= end and stop <= op.rejected_from:
                return None  # The common case: the request wrote all of this itself.
            position = base + cell // width
            right_until = self._right_until(op, extent, base, position)
            reach = min(extent.high, end)
            if (right_until - base) * width < reach:
                return Fault("wrong-read", op, max(position, right_until), block, extent)
            if reach == end:
                return None
            cell = reach
        return Fault("wrong-read", op, base + cell // width, block)

    def _right_until(self, op: Access, extent: Extent, base: int, position: int) -> int:
        """The first position from `position` on at which the extent differs from what is due."""
        write = extent.write
        if write.group != op.group or extent.base != base:
            return position
        if extent.rejected:
            own_draft = write.request is op.request and position >= op.rejected_from
            return op.stop if own_draft else position
        return self._agrees_until(op, write.request)

    def _agrees_until(self, op: Access, writer: Request) -> int:
        if writer is op.request:
            return op.rejected_from
        if self._compared[0] is not writer or self._compared[1] is not op.request:
            self._compared = writer, op.request, may_share(writer, op.request)
        return min(self._compared[2] - self._groups[op.group].drafter, op.rejected_from)

    def _masked(self, op: Read, start: int, stop: int) -> Fault | None:
        """Positions `start` to `stop` are loaded and given no weight. A tile may span pages."""
        size, width = self._groups[op.group].block_size, self._shadow.slot_cells[op.group]
        stop, foreign = min(stop, len(op.table) * size), False
        while start < stop:
            column, slot = divmod(start, size)
            block, low, high = op.table[column], slot * width, (slot + stop - start) * width
            for extent in self._shadow.page(block):
                if extent.high > low and extent.low < high and extent.write.table is not op.table:
                    if self.is_poison(extent, op.group):
                        position = start + (max(low, extent.low) - low) // width
                        self.leftovers_loaded += 1
                        return Fault("stale-page", op, position, block, extent)
                    foreign = True
            start += size - slot
        self.leftovers_loaded += foreign
        return None


def _released(
    op: Read, holding: Holding, first: int, size: int, holders: list[tuple[Holding, ...]]
) -> Fault | None:
    """A table that keeps the blocks that its request has dropped can still lead to one."""
    for column in range(first // size, min(len(op.table), holding.dropped_to // size)):
        block = op.table[column]
        if block and holding not in holders[block]:
            return Fault("wrong-read", op, max(first, column * size), block, rival=holding)
    return None


def _unmapped(op: Access, position: int, column: int) -> Fault:
    return Fault("wrong-read", op, position, NULL_BLOCK if column < len(op.table) else None)


def _slots_in_decode(group: Group, start: int, stop: int) -> int:
    """What the plain decode rows at positions `start` to `stop` need, added up."""
    if group.window and start >= group.window:
        return (stop - start) * group.window
    if not group.chunk and not 0 < group.window < stop:
        return (stop - start) * (start + stop + 1) // 2
    return sum(row + 1 - first_needed(group, row) for row in range(start, stop))
