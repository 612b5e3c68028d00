"""A finding's source is the line of the engine that made the bad address, if events name theirs.

- For a wrong length or window, or a read that bypasses the request's table, that is the read.
- If the request's own write of the position went elsewhere or was left out, it is that write.
- If the page was zeroed, copied onto, loaded or overwritten since it was taken, it is that event.
- If a needed block was freed, and the table has the null block in its place, it is the free.
- If a load was begun and brought nothing, it is the transfer.
- For a hit on wrong content, a block given out twice, a stale page or a leak, it is the allocation.
- For a wild write or a wrong input, it is that event.
- For a race, it is the side that is not the forward pass, or else the later one.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring
from sim.sanitizer.fault import Fault, Flaw, Reason
from sim.sanitizer.memory import Memory
from sim.sanitizer.ownership import Holding
from sim.trace.events import (
    Access,
    Allocate,
    Copy,
    Event,
    Free,
    Load,
    Read,
    TableEdit,
    Transfer,
    Write,
    Zero,
)
from sim.trace.request import Request
from sim.trace.slots import SlotRun, addressed, copied, locate, positions_of, touched


class Deed(NamedTuple):
    number: int
    """It orders the events of a pool."""
    event: Event
    strays: bool = False
    """It is a Write that does not go where its request's table says."""


@dataclass(slots=True)
class Past:
    """This is what a request has done in one group since it got its table."""

    edits: list[tuple[int, TableEdit]] = field(default_factory=list)
    writes: list[tuple[int, Write, bool]] = field(default_factory=list)


class Trail:
    """It remembers the events of one pool that may yet be blamed.

    That takes time, so the sanitizer keeps trails only once an event has named its source.
    """

    def __init__(self, memory: Memory) -> None:
        self._groups, self._holdings = memory.groups, memory.ownership.holdings
        self._count = 0
        self._changes: dict[int, list[Deed]] = defaultdict(list)
        """Each block has what changed it since it was handed out."""
        self._pasts: dict[tuple[Request, int], Past] = defaultdict(Past)
        self._last_write: dict[int, Write] = {}

    def note(self, event: Event) -> None:
        """Call it once the pool's memory has applied the event."""
        self._count += 1
        if isinstance(event, Write):
            self._note_write(event)
        elif isinstance(event, TableEdit):
            self._note_edit(event)
        elif isinstance(event, Load):
            self._changes[event.block] = [Deed(self._count, event)]
        elif isinstance(event, Transfer):  # If no Load follows, it has failed to bring its bytes.
            for block in event.writes:
                self._changes[block] = [Deed(self._count, event)]
        elif isinstance(event, Zero):
            beyond = [block + 1 for block in event.blocks if event.reach > 1]
            for block in (*event.blocks, *beyond):
                self._changes[block] = [Deed(self._count, event)]
        elif isinstance(event, Copy):
            for run in copied(event, self._groups[event.group], event.destinations):
                self._changes[run.block].append(Deed(self._count, event))

    def culprit(self, fault: Fault) -> Event | None:
        """Return the event to blame for a fault in this pool, if the trail has it."""
        event = fault.event
        if fault.race:
            earlier = fault.race.earlier
            is_later_forward = isinstance(event, Access) and not isinstance(earlier, Access)
            return earlier if is_later_forward else event
        if not isinstance(event, Read) or fault.reason is not Reason.CONTENT:
            return event
        run = self._faulty_slot(fault, event)
        if run is None or not self._is_in_table(event, run):
            return event
        if fault.miscoding:
            if fault.miscoding.flaw in (Flaw.READ_FORMAT, Flaw.READ_SCALE):
                return event
            change = self._last_change(run, event.group)
            return change.event if change else None
        return self._behind_content(fault, event, run)

    def _note_write(self, write: Write) -> None:
        group = self._groups[write.group]
        runs = list(touched(write, group))
        falls_short = addressed(write, group).stop < write.stop
        strays = falls_short or not all(self._is_in_table(write, run) for run in runs)
        self._pasts[write.request, write.group].writes.append((self._count, write, strays))
        self._last_write[write.group] = write
        for run in runs:
            if run.block != NULL_BLOCK:
                self._changes[run.block].append(Deed(self._count, write, strays))

    def _note_edit(self, edit: TableEdit) -> None:
        if edit.request not in self._holdings[edit.group]:
            self._pasts.pop((edit.request, edit.group), None)
            return
        self._pasts[edit.request, edit.group].edits.append((self._count, edit))
        if isinstance(edit, Allocate) and not edit.hit:
            for block in edit.blocks:
                self._changes.pop(block, None)

    def _faulty_slot(self, fault: Fault, read: Read) -> SlotRun | None:
        group = self._groups[read.group]
        if isinstance(group, Mamba) and not read.start:  # A kernel must be told to load no state.
            return None if read.length else SlotRun(read.blocks[0], 0, 0, 1)
        return next(locate(read, group, fault.position, fault.position + 1), None)

    def _is_in_table(self, access: Access, run: SlotRun) -> bool:
        """Say whether these positions lie where the request's own table has them."""
        holding = self._holdings[access.group].get(access.request)
        return holding is not None and _has(holding, self._groups[access.group], run)

    def _behind_content(self, fault: Fault, read: Read, run: SlotRun) -> Event | None:
        """The read's address is right, so blame what kept the due content from its slot."""
        group, past = self._groups[read.group], self._pasts[read.request, read.group]
        is_needed = fault.position in group.needed(read.start, read.stop)
        own = self._own_write(past, group, fault.position) if is_needed else None
        if own and own.strays:
            return own.event
        is_of_row = is_needed and group.is_attention and fault.position >= read.start
        if is_of_row and not (own and own.event.step == read.step):  # Its write was left out.
            return self._last_write.get(read.group)
        given = _last_edit(past, run, group)
        latest = max(filter(None, (own, given)), key=lambda deed: deed.number, default=None)
        change = self._last_change(run, read.group)
        if change and (latest is None or change.number > latest.number):
            overwrites = change.strays or (own is not None and latest is own)
            if overwrites or not isinstance(change.event, Write):
                return change.event
        if own and latest is own:  # The state was stored in one of its blocks, and read in another.
            return read
        return latest.event if latest else None

    def _own_write(self, past: Past, group: Group, position: int) -> Deed | None:
        """Return the request's last write of a position, wherever it went."""
        for number, write, strays in reversed(past.writes):
            stored = positions_of(write, group)
            if position in stored or (group.is_attention and write.start <= position < write.stop):
                return Deed(number, write, strays or position not in stored)
        return None

    def _last_change(self, run: SlotRun, index: int) -> Deed | None:
        """Return the last event that changed a slot. One of another group may have changed any."""
        for deed in reversed(self._changes.get(run.block, ())):
            event, group = deed.event, self._groups[index]
            if not isinstance(event, Write | Copy) or event.group != index:
                return deed
            if isinstance(event, Write):
                runs = touched(event, group)
            else:
                runs = copied(event, group, event.destinations)
            if any(one.block == run.block and run.slots.start in one.slots for one in runs):
                return deed
        return None


def _has(holding: Holding, group: Group, run: SlotRun) -> bool:
    if isinstance(group, Mamba):  # Its drafts and checkpoints have further blocks.
        return run.block != NULL_BLOCK and run.block in (*holding.table, *holding.outside)
    column, misaligned = divmod(run.base, group.block_size)
    column = 0 if isinstance(group, Ring) else column
    return not misaligned and column >= 0 and holding.has((run.block,), column)


def _last_edit(past: Past, run: SlotRun, group: Group) -> Deed | None:
    """Return the event that put a block in the table, or that left the null block in its column."""
    for number, edit in reversed(past.edits):
        if run.block == NULL_BLOCK:
            matches = 0 <= run.start // group.block_size - edit.column < len(edit.blocks)
        else:
            matches = run.block in edit.blocks and not isinstance(edit, Free)
        if matches:
            return Deed(number, edit)
    return None
