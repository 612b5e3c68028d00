"""The short way for plain decode rows that only go on filling pages of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

from sim.core.groups import Group
from sim.core.request import Request
from sim.core.tokens import ENDLESS
from sim.sanitizer.codecs import CodecChecker
from sim.sanitizer.ownership import Holding, Ownership
from sim.sanitizer.reads import ReadChecker, first_needed
from sim.sanitizer.shadow import Fill, Rows, Shadow, Tail


@dataclass(slots=True)
class Proof:
    """A request's rows below `until` are sound, for as long as nothing touches what it holds."""

    rows: Rows
    until: int
    tails: list[tuple[Holding, int, int, int, Tail]]
    """For each group: its page, the lowest position ever needed, and the window."""
    slope: int
    offset: int
    """In all groups together, the row at position `p` needs `slope * p + offset` slots."""


class DecodeChecker:
    """It never finds a fault. It shows that there is none, or leaves the rows to the others.

    There is none if all before the rows is checked, nobody else holds their pages, the codecs are
    trusted, and no masked slot can be NaN or Inf. That is proved once for each page.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        shadow: Shadow,
        ownership: Ownership,
        reads: ReadChecker,
        codecs: CodecChecker,
    ) -> None:
        self._shadow, self._reads, self._codecs = shadow, reads, codecs
        self._holders = ownership.holders
        self._attention = [
            (index, group, group.block_size, ownership.holdings[index])
            for index, group in enumerate(groups)
            if group.is_attention
        ]
        self._proofs: dict[Request, Proof] = {}
        self._positions = 0

    @property
    def slots_written(self) -> int:
        return self._positions * len(self._attention)

    def settle(self, request: Request, start: int, stop: int, step: int) -> bool:
        """Rows of one token, in consecutive steps from `step` on, through the same tables and
        kernels as the request's last. True stands for every attention group's Write and Read.
        """
        proof = self._proofs.get(request)
        if proof is None or stop > proof.until or not self._still_holds(proof, start):
            proof = self._prove(request, start, stop, step)
            if proof is None:
                return False
        rows, reads, count = proof.rows, self._reads, stop - start
        rows.start, rows.stop, rows.step = start, stop, step
        for holding, _, _, _, tail in proof.tails:
            holding.checked_to = stop
            if stop < tail.foreign_to and stop % holding.granule:
                reads.leftovers_loaded += 1
        self._positions += count
        reads.slots_read += count * proof.offset + proof.slope * count * (start + stop - 1) // 2
        return True

    def forget(self, request: Request) -> None:
        self._proofs.pop(request, None)

    def _still_holds(self, proof: Proof, start: int) -> bool:
        for holding, block, floor, window, tail in proof.tails:
            if (
                holding.checked_to != start
                or self._shadow.pages[block] is not tail
                or self._holders[block] is not holding.alone
                or (holding.checked_from > floor and holding.checked_from > start - window + 1)
            ):
                return False
        return proof.rows.stop == start

    def _prove(self, request: Request, start: int, stop: int, step: int) -> Proof | None:
        rows, tails = Rows(request, start, start, step), []
        until, slope, offset = ENDLESS, 0, 0
        for index, group, size, holdings in self._attention:
            holding, column = holdings.get(request), start // size
            if holding is None or holding.checked_to != start or not self._codecs.trusted[index]:
                return None
            table, end, first = holding.table, column * size + size, 0
            if not table or column >= len(table):
                return None
            if group.window or group.chunk:
                first = first_needed(group, start)
                if holding.granule > 1 and not self._owns(table, first // size, column):
                    return None
            if 0 < group.window <= start + 1:
                offset += group.window
            else:
                slope, offset = slope + 1, offset + 1 - first
                if group.window or group.chunk:
                    end = min(end, group.window or first + group.chunk)
            block = table[column]
            if holding.checked_from > first or self._holders[block] is not holding.alone:
                return None
            if size % holding.granule or not (tail := self._tail(rows, index, table, block, size)):
                return None
            tails.append((holding, block, first, group.window or ENDLESS, tail))
            until = end if end < until else until
        if stop > until:
            return None
        for _, block, _, _, tail in tails:
            self._shadow.pages[block] = tail
        proof = self._proofs[request] = Proof(rows, until, tails, slope, offset)
        return proof

    def _owns(self, table: list[int], column: int, current: int) -> bool:
        """Masked slots just before the window lie in this column's page, or later in the next."""
        for block in table[column : column + 2 if column + 2 < current else current]:
            page = self._shadow.pages[block]
            if isinstance(page, tuple):
                if any(extent.write.table is not table for extent in page):
                    return False
            elif page.table is not table:
                return False
        return True

    def _tail(self, rows: Rows, index: int, table: list[int], block: int, size: int) -> Tail | None:
        """If the page holds the request's earlier rows, and then one run of harmless leftovers."""
        old, codecs = self._shadow.pages[block], self._codecs.last_written[index] or ()
        base = rows.start - rows.start % size
        if type(old) is Tail:
            if base == old.base < old.rows.stop == rows.start and old.table is table:
                return Tail(rows, index, table, codecs, base, old.step, old.under, old.foreign_to)
            writer = old.rows.request if self._shadow.is_whole(old) else None
        else:
            writer = old.write.request if type(old) is Fill else None
        if writer is None or isinstance(old, tuple) or base < rows.start:
            return self._tail_over_extents(rows, index, table, block, base)
        if old.table is table:
            return Tail(rows, index, table, codecs, base, rows.step, old, 0)
        if self._reads.is_poison_from(writer, old.group, index):
            return None
        return Tail(rows, index, table, codecs, base, rows.step, old, base + size)

    def _tail_over_extents(
        self, rows: Rows, index: int, table: list[int], block: int, base: int
    ) -> Tail | None:
        page, codecs = self._shadow.page(block), self._codecs.last_written[index] or ()
        width, step = self._shadow.slot_cells[index], rows.step
        if cells := (rows.start - base) * width:
            low, high, write, its_base, rejected, first_position, step = page[0]
            own = write.table is table and write.codecs is codecs and not rejected
            if not own or (low, high, its_base, first_position) != (0, cells, base, base):
                return None
            page = page[1:]
        for extent in page:
            if extent.write.table is not table:
                if extent.low != cells or self._reads.is_poison(extent, index):
                    return None
                cells = extent.high
        return Tail(rows, index, table, codecs, base, step, page, base - -cells // width)
