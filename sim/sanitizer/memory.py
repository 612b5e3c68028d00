"""What the sanitizer knows of one pool, and the invariants of all that changes it."""

from collections import deque
from operator import itemgetter

from sim.caches.groups import NULL_BLOCK, Blocks, Ring
from sim.findings import FindingKind
from sim.sanitizer.codecs import CodecChecker
from sim.sanitizer.fault import Fault, Reason
from sim.sanitizer.ownership import Holding, Ownership
from sim.sanitizer.reads import ReadChecker
from sim.sanitizer.shadow import Fill, Received, Shadow, Writer
from sim.trace.events import (
    Allocate,
    Cache,
    Cause,
    Evict,
    Free,
    Garbage,
    Load,
    Pool,
    Read,
    Write,
    Zero,
)
from sim.trace.slots import SlotRun, addressed, locate, nodes, positions_of

RING_WRITES_KEPT = 16
_WILD_WRITE = FindingKind.WILD_WRITE


class Memory:
    """Each method applies one kind of event, and returns the first invariant that it breaks.

    A position is looked at when first read, and again only if its page or its address changes.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool, self.groups = pool, pool.groups
        self.shadow = Shadow(pool.groups, pool.num_blocks)
        self.ownership = Ownership(len(pool.groups), pool.num_blocks)
        self.reads = ReadChecker(pool.groups, self.shadow, self.ownership)
        self.codecs = CodecChecker(pool.groups, self.shadow)
        self._holdings = self.ownership.holdings
        self.slots_written = 0
        self.ring_wraps = 0
        self.shared_while_written = 0

    def allocate(self, event: Allocate) -> Fault | None:
        holding, group = self._holdings[event.group][event.request], self.groups[event.group]
        size, column = group.block_size, event.column
        if 0 <= column * size < holding.checked_to:
            holding.checked_to = column * size
        if (place := self.ownership.allocate(event, holding)) is not None:
            block = event.blocks[place]
            is_alone = self.ownership.holder[block] is holding
            rival = None if is_alone else self.ownership.first_holder(block)
            position = (column + place) * size
            return Fault(FindingKind.POOL_ACCOUNTING, event, position, block, rival=rival)
        if 0 < group.table_width < column + len(event.blocks):
            place = max(0, group.table_width - column)
            position = (column + place) * size
            return Fault(FindingKind.INDEX_OVERFLOW, event, position, event.blocks[place])
        return None

    def free(self, event: Free) -> Fault | None:
        holding, end = self._holdings[event.group][event.request], event.column + len(event.blocks)
        size = self.groups[event.group].block_size
        if end > holding.dropped_to and event.cause is not Cause.REPLACED:
            holding.dropped_to = end
        if holding.dropped_to * size > holding.checked_from:
            holding.checked_from = holding.dropped_to * size
        holding.last_free = event
        if stray := self.ownership.free(event, holding):
            position = (event.column + event.blocks.index(stray)) * size
            rival = self.ownership.first_holder(stray)
            return Fault(FindingKind.POOL_ACCOUNTING, event, position, stray, rival=rival)
        return None

    def cache(self, event: Cache) -> None:
        cached = self.ownership.cached
        for block in event.blocks:
            cached[block] = 1

    def evict(self, event: Evict) -> None:
        cached = self.ownership.cached
        for block in event.blocks:
            cached[block] = 0

    def read(self, event: Read) -> Fault | None:
        fault = self.reads.check(event, self._holdings[event.group][event.request])
        if fault or not event.codecs or event.codecs is self.codecs.trusted[event.group]:
            return fault
        return self.codecs.check(event)

    def garbage(self, event: Garbage) -> None:
        writer = Writer(event.request, event.group, event.codecs, None)
        size = self.groups[event.group].page_slots
        self.reads.note_junk()
        for block in event.blocks if any(self._holdings) else ():
            self._distrust(block)
        self.shadow.fill(event.blocks, Fill(writer, event.step), event.base, size)

    def load(self, event: Load) -> None:
        """Wherever a load lands, only a read can tell whether it did harm."""
        codecs = self.codecs.asked(event.group)
        requests = [content.request for content in event.contents if content.request]
        if requests:
            self.codecs.note(event.group, codecs)
        if not all(request.finite for request in requests):
            self.reads.note_junk()
        self.shadow.load(event, codecs)
        self._distrust(event.block)

    def zero(self, event: Zero) -> Fault | None:
        self.shadow.zero(event)
        holder, blocks, cached = self.ownership.holder, event.blocks, None
        for block in blocks:
            take, owner = self.ownership.taken[block], holder[block]
            if not (take and take.step == event.step and isinstance(owner, Holding)):
                self._distrust(block)
                if owner is None and self.ownership.cached[block]:
                    cached = cached or block
            elif take.column * self.groups[take.group].block_size < owner.checked_to:
                owner.checked_to = 0
        # Start-up may clear the whole pool, before anyone holds a block.
        if NULL_BLOCK in blocks and (len(blocks) < len(holder) or any(self._holdings)):
            return Fault(_WILD_WRITE, event, 0, NULL_BLOCK)
        if cached:
            return Fault(_WILD_WRITE, event, 0, cached)
        return self._spill(event) if event.reach > 1 else None

    def receive(self, received: Received, source: "Memory") -> Fault | None:
        """Apply a copy into this pool. Whether it races with other work is not judged here."""
        copy, blocks = received.copy, self.shadow.receive(received, source.shadow)
        for block in blocks:
            self._distrust(block)
        if source is not self:  # What another pool holds is not followed here.
            self.reads.note_junk()
        if len(copy.sources) != len(copy.destinations):
            return Fault(FindingKind.BLOCK_SIZE_MISMATCH, copy, copy.start)
        mover = copy.request and self._holdings[copy.group].get(copy.request)
        for block in blocks if self.pool.tiles or not copy.is_transfer else ():
            holders = self.ownership.holders(block)
            first = next(iter(holders), None)
            is_stray = not first or first is not mover
            if copy.is_transfer:  # It may fill a block that only the prefix cache holds.
                is_stray = bool(holders) and mover not in holders
            if block == NULL_BLOCK or (copy.request and is_stray):
                return Fault(_WILD_WRITE, copy, copy.start, block, rival=first)
        return None

    def write(self, event: Write) -> Fault | None:
        holding, group = self._holdings[event.group][event.request], self.groups[event.group]
        writer, positions = holding.writing_with(event.codecs), positions_of(event, group)
        start, stop, kept = positions.start, positions.stop, event.rejected_from
        self.slots_written += len(positions)
        self.codecs.note(event.group, event.codecs)
        if not event.request.finite:
            self.reads.note_junk()
        if isinstance(group, Ring):
            self._note_ring_write(event, holding, group.block_size)
        is_usual = group.is_attention and self._forget_overwritten(event, holding, group.block_size)
        self._store(event, writer, start, min(kept, stop))
        if event.tree:
            for node, run in nodes(event, event.tree, group):
                rejected = node not in event.tree.accepted
                self.shadow.paint(*run, writer, rejected, event.step, event.step)
        elif kept < stop:
            for run in locate(event, group, max(start, kept), stop):
                self.shadow.paint(*run, writer, True, event.step, event.step)
        fault = None
        if event.unit or not self._holds_alone(holding, event.blocks):
            runs = locate(event, group, start, stop)
            fault = next(filter(None, [self._trespass(event, holding, run) for run in runs]), None)
        elif is_usual and holding.checked_to == start < kept <= addressed(event, group).stop:
            holding.checked_to = min(kept, stop)  # A read need not look at what was just put there.
        if fault or (reach := addressed(event, group).stop) >= stop:
            return fault
        return Fault(_WILD_WRITE, event, max(start, reach))

    def _store(self, event: Write, writer: Writer, start: int, stop: int) -> None:
        """Note true content. The whole pages of a long row are noted together."""
        group, step = self.groups[event.group], event.step
        size = group.page_slots
        first, last = -((event.base - start) // size), (stop - event.base) // size
        spans = [(start, stop)]
        if last > first and not event.unit:
            low, high = event.base + first * size, event.base + last * size
            self._paint(event, writer, start, low)
            self.shadow.fill(event.blocks[first:last], Fill(writer, step), low, size)
            spans = [(high, stop)]
        self._paint(event, writer, *spans[0])

    def _paint(self, event: Write, writer: Writer, start: int, stop: int) -> None:
        for run in locate(event, self.groups[event.group], start, stop) if start < stop else ():
            self.shadow.paint(*run, writer, False, event.step, event.step)

    def _forget_overwritten(self, event: Write, holding: Holding, size: int) -> bool:
        """Say whether a write goes where the table says, and so spoils only its own positions."""
        column, misaligned = divmod(event.base, size)
        is_usual = not (misaligned or event.unit) and holding.has(event.blocks, column)
        holding.checked_to = min(holding.checked_to, event.start if is_usual else 0)
        return is_usual

    def _holds_alone(self, holding: Holding, blocks: Blocks) -> bool:
        holder = self.ownership.holder
        if len(blocks) < 2:
            return not blocks or holder[blocks[0]] is holding
        return bool(itemgetter(*blocks)(holder).count(holding) == len(blocks))

    def _trespass(self, event: Write, holding: Holding, run: SlotRun) -> Fault | None:
        """A block's first holder may fill it while others wait to read it. Nobody else may."""
        if self.ownership.holder[run.block] is holding:
            return None
        self._distrust(run.block)
        first = self.ownership.first_holder(run.block)
        if first is not holding:
            return Fault(_WILD_WRITE, event, run.start, run.block, rival=first)
        self.shared_while_written += 1
        return None

    def _spill(self, event: Zero) -> Fault | None:
        """Zeroing may run on into the next block only if that exists and is not in use."""
        listed, fault = set(event.blocks), None
        for block in event.blocks:
            beyond, rival = block + 1, None
            if beyond < self.pool.num_blocks:
                self._distrust(beyond)
                rival = self.ownership.first_holder(beyond)
            harms = rival or beyond == self.pool.num_blocks
            if harms and not fault and beyond not in listed and self.ownership.taken[block]:
                fault = Fault(_WILD_WRITE, event, 0, beyond, reason=Reason.SPILL, rival=rival)
        return fault

    def _distrust(self, block: int) -> None:
        """A page changed under its holders, so they must look at everything again."""
        for holder in self.ownership.holders(block):
            holder.checked_to = 0

    def _note_ring_write(self, event: Write, holding: Holding, capacity: int) -> None:
        if holding.ring_writes is None:
            holding.ring_writes = deque(maxlen=RING_WRITES_KEPT)
        holding.ring_writes.append(event)
        self.ring_wraps += (event.stop - 1) // capacity - max(0, event.start - 1) // capacity
