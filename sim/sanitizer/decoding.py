"""The short way for plain decode rows that only go on filling pages of their own."""

from collections.abc import Sequence
from dataclasses import dataclass

from sim.caches.groups import Group
from sim.sanitizer.codecs import CodecChecker
from sim.sanitizer.ownership import Holding, Ownership
from sim.sanitizer.reads import ReadChecker, first_needed
from sim.sanitizer.shadow import Fill, Page, Rows, Shadow, Trail
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS


@dataclass(slots=True)
class Head:
    """Where a request is writing in one group."""

    holding: Holding
    group: Group
    trail: Trail
    end: int
    """The first position beyond the page."""
    block: int = 0
    foreign_to: int = 0
    """Up to this position's slot, the page held others' harmless leftovers."""
    shared_to: int = 0
    """Below this position, the masked slots just before the window are another's harmless ones."""


@dataclass(slots=True)
class Proof:
    """A request's rows from `start` to `end` are sound, if nothing touches what it holds."""

    rows: Rows
    heads: list[Head]
    start: int
    end: int = 0
    until: int = ENDLESS
    """A row at a position `p` below this needs, in all groups, `slope * p + offset` slots."""
    slope: int = 0
    offset: int = 0

    def slots(self) -> tuple[int, int]:
        """Written and read so far."""
        count = self.rows.stop - self.start
        positions = count * (self.start + self.rows.stop - 1) // 2
        return count * len(self.heads), count * self.offset + self.slope * positions


class DecodeChecker:
    """It never finds a fault. It shows that there is none, or leaves the rows to the others.

    There is none if all before the rows is checked, nobody else holds their pages, the codecs are
    trusted, and no masked slot can be NaN or Inf. That is proved once for each page, so whoever
    touches what a request holds must `forget` its proof.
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
        self._holders, self._pages = ownership.holders, shadow.pages
        self._attention = [
            (index, group, ownership.holdings[index])
            for index, group in enumerate(groups)
            if group.is_attention
        ]
        self._proofs: dict[Request, Proof] = {}
        self._written = self._read = 0

    def slots(self) -> tuple[int, int]:
        """How many the settled rows have written and read."""
        live = map(Proof.slots, self._proofs.values())
        written, read = zip((self._written, self._read), *live, strict=True)
        return sum(written), sum(read)

    def settle(self, request: Request, start: int, stop: int, step: int) -> bool:
        """Rows of one token, in consecutive steps from `step` on, through the same tables and
        kernels as the request's last. True stands for every attention group's Write and Read.
        """
        proof = self._proofs.get(request)
        if (
            proof is None
            or proof.rows.stop != start
            or proof.rows.lag != step - start
            or (stop > proof.end and not self._extend(proof, stop))
        ):
            self.forget(request)
            proof = self._proofs[request] = Proof(Rows(request, start, step - start), [], start)
            if not (self._begin(proof) and self._extend(proof, stop)):
                self.forget(request)
                return False
        proof.rows.stop = stop
        for head in proof.heads:
            holding = head.holding
            holding.checked_to = stop
            if stop < head.foreign_to and stop % holding.granule:
                self._reads.leftovers_loaded += 1
            if head.shared_to and (first := first_needed(head.group, start)) % holding.granule:
                self._reads.leftovers_loaded += first < head.shared_to
        return True

    def forget(self, request: Request) -> None:
        if proof := self._proofs.pop(request, None):
            written, read = proof.slots()
            self._written, self._read = self._written + written, self._read + read
            for head in proof.heads:
                self._shadow.close(head.trail, head.block)

    def forget_all(self) -> None:
        for request in list(self._proofs):
            self.forget(request)

    def _begin(self, proof: Proof) -> bool:
        """Give a new proof its heads, each just before its first page."""
        rows, start = proof.rows, proof.start
        for index, group, holdings in self._attention:
            holding, codecs = holdings.get(rows.request), self._codecs.last_written[index] or ()
            if not (holding and holding.table) or holding.checked_to != start:
                return False
            first, size = first_needed(group, start), group.block_size
            if holding.checked_from > first or size % holding.granule:
                return False
            if 0 < group.window <= start + 1:
                proof.offset += group.window
            else:
                proof.slope, proof.offset = proof.slope + 1, proof.offset + 1 - first
                if group.window or group.chunk:
                    proof.until = min(proof.until, group.window or first + group.chunk)
            trail = Trail(rows, index, holding.table, codecs, {}, start // size, start + rows.lag)
            proof.heads.append(Head(holding, group, trail, start - start % size))
        return True

    def _extend(self, proof: Proof, stop: int) -> bool:
        """Turn the pages that the rows have filled. Does the proof then reach to `stop`?"""
        end = proof.until
        for head in proof.heads:
            if head.end <= proof.rows.stop and not self._turn(head):
                return False
            end = head.end if head.end < end else end
        proof.end = end
        return stop <= end

    def _turn(self, head: Head) -> bool:
        """Go on to the page that begins at `head.end`, if rows are sound in it."""
        trail, group, base = head.trail, head.group, head.end
        table, size = trail.table, group.block_size
        column = base // size
        if column >= len(table) or not self._codecs.trusted[trail.group]:
            return False
        block = table[column]
        if self._holders[block] is not head.holding.alone:
            return False
        if (group.window or group.chunk) and not self._is_safe_behind(head, column):
            return False
        old, writer = self._pages[block], None
        if type(old) is Fill:
            writer = old.write.request
        elif type(old) is Trail and old is not trail and self._shadow.is_whole(old, block):
            writer = old.rows.request
        if writer is None or isinstance(old, tuple) or base < trail.rows.stop:
            if not self._turn_over_extents(head, self._shadow.page(block)):
                return False
        elif old.table is table:
            trail.under, head.foreign_to = old, 0
        elif self._reads.is_poison_from(writer, old.group, trail.group):
            return False
        else:
            trail.under, head.foreign_to = old, base + size
        self._pages[block], trail.columns[block] = trail, column
        head.block, head.end = block, base + size
        return True

    def _turn_over_extents(self, head: Head, page: Page) -> bool:
        """If the page holds the request's earlier rows, and then one run of harmless leftovers."""
        trail, base = head.trail, head.end
        width = self._shadow.slot_cells[trail.group]
        if cells := (trail.rows.stop - base) * width:
            low, high, write, its_base, rejected, first_position, trail.first_step = page[0]
            own = write.table is trail.table and write.codecs is trail.codecs and not rejected
            if not own or (low, high, its_base, first_position) != (0, cells, base, base):
                return False
            page = page[1:]
        for extent in page:
            if extent.write.table is not trail.table:
                if extent.low != cells or self._reads.is_poison(extent, trail.group):
                    return False
                cells = extent.high
        trail.under, head.foreign_to = page, base - -cells // width
        return True

    def _is_safe_behind(self, head: Head, current: int) -> bool:
        """Masked slots just before the window lie in its first page, or later in the next.

        Both hold positions that were found right, so another's whole page is a harmless hit.
        """
        trail, size, head.shared_to = head.trail, head.group.block_size, 0
        if head.holding.granule == 1:
            return True
        column = first_needed(head.group, trail.rows.stop) // size
        after_own = False
        for block in trail.table[column : column + 2 if column + 2 < current else current]:
            page, column = self._pages[block], column + 1
            if isinstance(page, tuple):
                if any(extent.write.table is not trail.table for extent in page):
                    return False
            elif page.table is not trail.table:
                if after_own or type(page) is not Fill:
                    return False
                head.shared_to = column * size
                continue
            after_own = True
        return True
