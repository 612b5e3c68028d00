"""The sanitizer proper: it applies each Op to the shadow and says if an invariant broke."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sim.caches.bulk import gather
from sim.caches.groups import NULL_BLOCK, Group
from sim.sanitizer import bounds
from sim.sanitizer.codecs import CodecChecker
from sim.sanitizer.decoding import DecodeChecker
from sim.sanitizer.fault import Fault
from sim.sanitizer.ownership import RING_WRITES_KEPT, Holding, Ownership
from sim.sanitizer.reads import ReadChecker, first_needed
from sim.sanitizer.shadow import Shadow
from sim.trace.ops import (
    Access,
    Copy,
    Litter,
    Mark,
    Op,
    Read,
    Release,
    StateRead,
    StateWrite,
    Take,
    Transfer,
    Write,
    Zero,
)


class Sanitizer:
    """Its work follows what is written. A position is looked at when it is first read, and again
    only if its page or its column of the table has changed.
    """

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self.groups = groups
        self.shadow = Shadow(groups, num_blocks)
        self.ownership = Ownership(len(groups), num_blocks)
        self._holdings = self.ownership.holdings
        self.reads = ReadChecker(groups, self.shadow, self.ownership)
        self.codecs = CodecChecker(groups, self.shadow)
        self._decodes = DecodeChecker(groups, self.shadow, self.ownership, self.reads, self.codecs)
        self.settle = self._decodes.settle
        self.clashed = False
        """A block has been taken while someone held it."""
        self._slots_written = 0
        self.ring_wraps = 0
        self.shared_while_written = 0
        self._handlers: dict[type[Op], Callable[[Any], Fault | None]] = {
            Take: self._take,
            Release: self._release,
            Zero: self._zero,
            Write: self._write,
            Read: self._read,
            Copy: self._copy,
            StateWrite: self._write_states,
            StateRead: self.reads.state,
            Litter: self._litter,
            Mark: lambda op: None,
        }

    @property
    def slots_written(self) -> int:
        return self._slots_written + self._decodes.slots()[0]

    @property
    def slots_read(self) -> int:
        return self.reads.slots_read + self._decodes.slots()[1]

    def apply(self, op: Op) -> Fault | None:
        return self._handlers[type(op)](op)

    def in_use(self, blocks: Iterable[int]) -> set[int]:
        return set(filter(self.ownership.holders.__getitem__, blocks))

    def receive(self, op: Transfer, source: "Sanitizer") -> Fault | None:
        """A transfer into this pool. Whether it may overlap with other work is not judged here."""
        for block in self.shadow.receive(op, source.shadow):
            self._distrust(block)
        return bounds.unpaired(op) if len(op.sources) != len(op.destinations) else None

    def _litter(self, op: Litter) -> None:
        self.shadow.fill(op.table, op, 0, distinct=False)

    def _read(self, op: Read) -> Fault | None:
        holding = self._holdings[op.group][op.request]
        if self.groups[op.group].kind != "ring":
            fault = self.reads.attention(op, holding)
            if fault or op.codecs is self.codecs.trusted[op.group]:
                return fault
            return self.codecs.check(op)
        holding.first_ring_read = holding.first_ring_read or op
        return self.reads.ring(op, holding.first_ring_read.start)

    def _take(self, op: Take) -> Fault | None:
        holding, group = self._holdings[op.group][op.request], self.groups[op.group]
        size = group.block_size
        if op.column * size < holding.checked_to:
            holding.checked_to = op.column * size
            self._decodes.forget(op.request)
        if op.hit:
            for joined in self.ownership.share(op, holding):
                self._decodes.forget(joined.request)
        elif clash := self.ownership.take(op, holding):
            (place, rival), self.clashed = clash, True
            self._decodes.forget_all()
            position = (op.column + place) * size
            return Fault("pool-accounting", op, position, op.blocks[place], rival=rival)
        too_wide = 0 < group.table_width < op.column + len(op.blocks)
        return bounds.table_overflow(op, group) if too_wide else None

    def _release(self, op: Release) -> None:
        holding, group = self._holdings[op.group][op.request], self.groups[op.group]
        gone = (op.column + len(op.blocks)) * group.block_size
        if gone > holding.checked_from:
            holding.checked_from = gone
        if gone > holding.dropped_to:
            holding.dropped_to = gone
        holding.last_drop = op
        needed = group.is_attention and gone > first_needed(group, holding.checked_to)
        if needed or op.cause != "window":
            self._decodes.forget(op.request)
        self.ownership.release(op, holding)

    def _zero(self, op: Zero) -> Fault | None:
        self.shadow.zero(op)
        holders, taken = self.ownership.holders, self.ownership.taken
        for block in op.blocks:
            take = taken[block]
            if take is None or take.step != op.step or len(holders[block]) > 1:
                self._distrust(block)
        # Start-up may clear the whole pool, before anyone holds a block.
        if NULL_BLOCK in op.blocks and (len(op.blocks) < len(holders) or any(self._holdings)):
            return bounds.into_the_null_block(op)
        if op.reach <= 1:
            return None
        for block in op.blocks:
            self._distrust(min(block + 1, len(holders) - 1))
        return bounds.spill(op, self.ownership)

    def _copy(self, op: Copy) -> Fault | None:
        self.shadow.copy(op)
        self._distrust(op.destination)
        return bounds.into_the_null_block(op) if op.destination == NULL_BLOCK else None

    def _distrust(self, block: int) -> None:
        """A page changed under its holders, so they must look at everything again."""
        for holder in self.ownership.holders[block]:
            holder.checked_to = 0
            self._decodes.forget(holder.request)

    def _write(self, op: Write) -> Fault | None:
        holding = self._holdings[op.group][op.request]
        group = self.groups[op.group]
        size, table, position = group.block_size, op.table, op.start
        is_ring = group.kind == "ring"
        if is_ring:
            position = max(position, op.stop - size)
            self._note_ring_write(op, holding, size)
        elif position < holding.checked_to:
            holding.checked_to = position
        if op.codecs is not self.codecs.last_written[op.group]:
            self.codecs.note_change(op)
        self._slots_written += op.stop - position
        holders, alone, fault = self.ownership.holders, holding.alone, None
        while position < op.stop:
            lap = position // size
            base, column = lap * size, 0 if is_ring else lap
            if column >= len(table):
                return fault or Fault("wild-write", op, position, None)
            end = base + size
            if position == base and end <= op.rejected_from and not is_ring:
                blocks = table[column : op.rejected_from // size]
                all_own = gather(holders, blocks).count(alone) == len(blocks)
                # A table may keep a dropped block's id, and later get that block again.
                distinct = all_own and position >= holding.dropped_to
                self.shadow.fill(blocks, op, column, distinct)
                end = base + len(blocks) * size
            else:
                blocks, all_own = [table[column]], holders[table[column]] is alone
                self.shadow.paint(blocks[0], op, base, position, end if end < op.stop else op.stop)
            for block in () if all_own else blocks:
                if holders[block] is not alone:
                    trespassed = position + blocks.index(block) * size
                    trespass = self._write_to_shared(op, holding, trespassed, block)
                    fault = fault or trespass
            position = end
        return fault

    def _write_states(self, op: StateWrite) -> Fault | None:
        holding = self._holdings[op.group][op.request]
        fault = None
        for column, length in enumerate(range(op.stop - op.drafts, op.stop + 1), op.column):
            if column >= len(op.table):
                return fault or Fault("wild-write", op, length - 1, None)
            block = op.table[column]
            self.shadow.put_state(block, op, length)
            self._slots_written += op.last_step - op.step + 1
            if self.ownership.holders[block] is not holding.alone:
                trespass = self._write_to_shared(op, holding, length - 1, block)
                fault = fault or trespass
        return fault

    def _write_to_shared(
        self, op: Access, holding: Holding, position: int, block: int
    ) -> Fault | None:
        """A block's first holder may fill it while others wait to read it. Nobody else may."""
        if block == NULL_BLOCK:
            return Fault("wild-write", op, position, block)
        self._distrust(block)
        first = next(iter(self.ownership.holders[block]), None)
        if first is not holding:
            return Fault("wild-write", op, position, block, rival=first)
        self.shared_while_written += 1
        return None

    def _note_ring_write(self, op: Write, holding: Holding, capacity: int) -> None:
        if holding.ring_writes is None:
            holding.ring_writes = deque(maxlen=RING_WRITES_KEPT)
        holding.ring_writes.append(op)
        self.ring_wraps += (op.stop - 1) // capacity - max(0, op.start - 1) // capacity
