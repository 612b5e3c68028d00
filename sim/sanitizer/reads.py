"""The invariants of a read: needed slots hold the right content, and masked ones are finite."""

from collections.abc import Sequence
from functools import lru_cache

from sim.caches.formats import FORMATS, can_poison
from sim.caches.groups import NULL_BLOCK, Blocks, Group, Ring
from sim.findings import FindingKind
from sim.sanitizer.fault import Fault, Reason
from sim.sanitizer.ownership import Holding, Ownership
from sim.sanitizer.shadow import Extent, Fill, Shadow, Writer
from sim.trace.events import Read, Tree
from sim.trace.request import Request
from sim.trace.slots import SlotRun, addressed, locate, masked, misses_window, nodes

_WRONG_READ = FindingKind.WRONG_READ
_PAGES_AT_ONCE = 512


@lru_cache(maxsize=8)
def may_share(one: Request, other: Request) -> int:
    """Return for how many leading positions one request's keys and values may serve the other."""
    same_salt = one.identity.salt == other.identity.salt
    return one.content.common_prefix(other.content) if same_salt else 0


class ReadChecker:
    def __init__(self, groups: Sequence[Group], shadow: Shadow, ownership: Ownership) -> None:
        self._groups, self._shadow, self._ownership = groups, shadow, ownership
        formats = [FORMATS[group.dtype] for group in groups]
        self._poisons = [[can_poison(written, read) for read in formats] for written in formats]
        self._has_nan = [all(read.nonfinite) for read in formats]
        self.may_meet_poison = [any(column) for column in zip(*self._poisons, strict=True)]
        """For each group, it is false while no bytes in the pool can be NaN or Inf to it."""
        self.slots_read = 0
        self.pages_inspected = 0
        self.leftovers_loaded = 0
        """It counts the pages in which a kernel loaded another's bytes, masked."""

    def check(self, read: Read, holding: Holding) -> Fault | None:
        group = self._groups[read.group]
        needed = group.needed(read.start, read.stop)
        self.slots_read += len(needed)
        if group.is_attention:
            return self._attention(read, group, holding, needed) or self._masked(read, holding)
        if isinstance(group, Ring):
            return self._ring(read, holding, needed)
        if read.start:
            return self._length(read, needed) or self._compare(read, holding, needed)
        # The Mamba state after no token is zeros.
        page = self._shadow.page(read.blocks[0]) if read.blocks else ()
        return Fault(_WRONG_READ, read, 0, read.blocks[0], page[0]) if page else None

    def is_poison(self, writer: Writer, group: int) -> bool:
        """Say whether a writer's bytes can be NaN or Inf to a reader of this group."""
        junk = not writer.request.finite and self._has_nan[group]
        return junk or self._poisons[writer.group][group]

    def note_junk(self) -> None:
        """A request has written whose keys and values need not be finite."""
        self.may_meet_poison = [True] * len(self._groups)

    def has_poison(self, blocks: Blocks, holding: Holding) -> bool:
        """Say whether another has left bytes in these blocks that can be NaN or Inf to a reader."""
        for block in blocks:
            for extent in self._shadow.page(block):
                writer = extent.writer
                if not holding.wrote(writer) and self.is_poison(writer, holding.group):
                    return True
        return False

    def _attention(self, read: Read, group: Group, holding: Holding, needed: range) -> Fault | None:
        """Look only at positions that are new, or that something has touched since last time."""
        if fault := self._length(read, needed):
            return fault
        if read.window is not None and (query := misses_window(read, group)) is not None:
            return Fault(_WRONG_READ, read, query, reason=Reason.WINDOW)
        if read.tree:
            needed = needed[: len(needed) - len(read.tree.parents)]
        if not self._is_through_own_table(read, holding, needed):
            fault = self._compare(read, holding, needed)
        else:
            if not holding.checked_from <= needed.start <= holding.checked_to:
                holding.checked_from = holding.checked_to = needed.start
            unchecked = range(holding.checked_to, needed.stop)
            fault = self._compare(read, holding, unchecked, held=True)
            holding.checked_to = min(fault.position if fault else needed.stop, read.rejected_from)
        return fault or (self._tree(read, read.tree, holding) if read.tree else None)

    def _length(self, read: Read, needed: range) -> Fault | None:
        if read.length == needed.stop:
            return None
        position = min(max(read.length, needed.start), needed.stop)
        runs = locate(read, self._groups[read.group], position, position + 1)
        block = next((run.block for run in runs), None)
        return Fault(_WRONG_READ, read, position, block, reason=Reason.LENGTH)

    def _is_through_own_table(self, read: Read, holding: Holding, needed: range) -> bool:
        size = self._groups[read.group].block_size
        shift, misaligned = divmod(read.base, size)
        first, stop = needed.start // size, -(-needed.stop // size)
        if misaligned or shift > first or read.unit or stop - shift > len(read.blocks):
            return False
        return holding.has(read.blocks[first - shift : stop - shift], first)

    def _ring(self, read: Read, holding: Holding, needed: range) -> Fault | None:
        """A slot that the request itself has since lapped is a `ring-overwrite`."""
        holding.first_ring_read = holding.first_ring_read or read
        fault = self._compare(read, holding, needed)
        if not (fault and fault.found and holding.wrote(fault.found.writer)):
            return fault
        lapped = fault.found.base > fault.position
        # What a prefix hit skipped never entered the ring.
        entered = needed.start >= holding.first_ring_read.start
        return fault._replace(kind=FindingKind.RING_OVERWRITE) if lapped and entered else fault

    def _tree(self, read: Read, tree: Tree, holding: Holding) -> Fault | None:
        group = self._groups[read.group]
        for node, run in nodes(read, tree, group):
            if read.mask and sorted(read.mask[node]) != tree.path(node):
                return Fault(_WRONG_READ, read, run.start, run.block, reason=Reason.MASK)
            rejected_from = run.stop if node in tree.accepted else run.start
            if fault := self._inspect(read, holding, run, rejected_from):
                return fault
        reach = addressed(read, group).stop
        return Fault(_WRONG_READ, read, reach) if reach < read.stop else None

    def _compare(
        self, read: Read, holding: Holding, positions: range, held: bool = False
    ) -> Fault | None:
        """Return the first position that its slot does not hold. `held` vouches for the blocks."""
        group, position = self._groups[read.group], positions.start
        while position < positions.stop:
            if held and positions.stop - position >= 2 * group.block_size:
                position = self._after_whole_pages(read, position, positions.stop)
            run = next(locate(read, group, position, positions.stop), None)
            if run is None or run.start > position:
                return Fault(_WRONG_READ, read, position) if position < positions.stop else None
            fault = None if held else self._unheld(read, holding, run)
            if fault := fault or self._inspect(read, holding, run, read.rejected_from):
                return fault
            position = run.stop
        return None

    def _after_whole_pages(self, read: Read, position: int, stop: int) -> int:
        """Pass over the pages that prefills filled with what is due, many at a time."""
        size, pages = self._groups[read.group].block_size, self._shadow.pages
        while (column := (position - read.base) // size) < len(read.blocks):
            fill, base = pages[read.blocks[column]], read.base + column * size
            if not isinstance(fill, Fill) or fill.writer.group != read.group:
                break
            end = min(stop, self._shared(read, fill.writer.request), read.rejected_from)
            most = min(_PAGES_AT_ONCE, max(0, end - base) // size)
            blocks = read.blocks[column : column + most]
            count = 0 if NULL_BLOCK in blocks else self._shadow.filled_alike(blocks, base, size)
            if not count:
                break
            self.pages_inspected += count
            position = base + count * size
        return position

    def _unheld(self, read: Read, holding: Holding, run: SlotRun) -> Fault | None:
        """Another's block may serve, as in cascade attention, but none that was given up."""
        holders = self._ownership.holders(run.block)
        if run.block == NULL_BLOCK or holding in holders:
            return None
        if run.start // self._groups[read.group].block_size < holding.dropped_to:
            return Fault(_WRONG_READ, read, run.start, run.block, reason=Reason.RELEASED)
        if holders or self._ownership.cached[run.block]:
            return None
        return Fault(_WRONG_READ, read, run.start, run.block, reason=Reason.UNOWNED)

    def _inspect(
        self, read: Read, holding: Holding, run: SlotRun, rejected_from: int
    ) -> Fault | None:
        """Return the first position of the run that its block does not hold."""
        self.pages_inspected += 1
        block, base, start, stop = run
        if block == NULL_BLOCK:
            return Fault(_WRONG_READ, read, start, block)
        width = self._shadow.slot_cells[read.group]
        cell, end = (start - base) * width, (stop - base) * width
        for extent in self._shadow.page(block):
            if extent.high <= cell:
                continue
            if extent.low > cell:
                break
            position, reach = base + cell // width, min(extent.high, end)
            right_until = position
            if extent.base == base and extent.writer.group == read.group:
                right_until = self._right_until(read, extent, position, rejected_from)
            if (right_until - base) * width < reach:
                return Fault(_WRONG_READ, read, max(position, right_until), block, extent)
            if reach == end:
                return None
            cell = reach
        return Fault(_WRONG_READ, read, base + cell // width, block)

    def _right_until(self, read: Read, extent: Extent, position: int, rejected_from: int) -> int:
        """Return the first position from `position` on at which an extent is not what is due."""
        if extent.rejected:
            own_draft = extent.writer.request is read.request and position >= rejected_from
            return read.stop if own_draft else position
        return min(self._shared(read, extent.writer.request), rejected_from)

    def _shared(self, read: Read, writer: Request) -> int:
        if writer is read.request:
            return read.stop
        length = max(writer.prompt_length, read.request.prompt_length)
        return self._groups[read.group].shared_length(may_share(writer, read.request), length)

    def _masked(self, read: Read, holding: Holding) -> Fault | None:
        """A weight of zero does not hide a NaN."""
        width = self._shadow.slot_cells[read.group]
        for run in masked(read, self._groups[read.group]) if read.tile > 1 else ():
            for cell, _, extent in self._shadow.extents_in(run, read.group):
                if holding.wrote(extent.writer):
                    continue
                if run.start >= read.stop:
                    self.note_leftovers(holding, run.block)
                if self.is_poison(extent.writer, read.group):
                    position = run.base + cell // width
                    return Fault(FindingKind.STALE_PAGE, read, position, run.block, extent)
        return None

    def note_leftovers(self, holding: Holding, block: int) -> None:
        self.leftovers_loaded += holding.leftovers_in != block
        holding.leftovers_in = block
