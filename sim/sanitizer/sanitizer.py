"""The sanitizer proper: it applies each event, and makes findings of the invariants that break.

These are no faults: a prefix hit on blocks that another row writes in the same step, since all rows
write before any reads; reuse of a block by compute while its last write is queued on the same
stream; and equal prompts with different outputs, since each request is judged by its own tokens.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from sim.findings import Finding, FindingKind
from sim.sanitizer.blame import Trail
from sim.sanitizer.census import Census
from sim.sanitizer.decode_runs import apply_at_once, starts_of
from sim.sanitizer.fault import Fault
from sim.sanitizer.geometry import check_batch, check_geometry
from sim.sanitizer.inputs import check_input
from sim.sanitizer.memory import Memory
from sim.sanitizer.races import RaceChecker
from sim.sanitizer.shadow import Received
from sim.sanitizer.story import tell
from sim.sanitizer.story.address import address_of
from sim.trace import events
from sim.trace.decode_run import expand
from sim.trace.events import Access, Copy, Event, Input, Start, TableEdit, Transfer
from sim.trace.request import Request

MAX_FINDINGS = 1000

_OF_MEMORY: dict[type[Event], Callable[[Memory, Any], Fault | None]] = {
    events.Allocate: Memory.allocate,
    events.Free: Memory.free,
    events.Cache: Memory.cache,
    events.Evict: Memory.evict,
    events.Write: Memory.write,
    events.Read: Memory.read,
    events.Zero: Memory.zero,
    events.Garbage: Memory.garbage,
    events.Load: Memory.load,
}
_TOUCHES = (Access, events.Zero, Copy, Transfer)


class Sanitizer:
    def __init__(self, start: Start) -> None:
        self._own_pool = start.pool
        pools = {pool.name: pool for pool in start.pools}
        self.memories = {name: Memory(pool) for name, pool in pools.items()}
        self._races = RaceChecker(pools) if start.concurrent else None
        has_peers = any(pool.tier is not events.Tier.DEVICE for pool in start.pools)
        self._census = {name: Census(one, has_peers) for name, one in self.memories.items()}
        self._unheard: dict[int, Received] = {}
        """These are the copies whose end the scheduler has not heard of, by their `id`."""
        self._reported: dict[str | None, set[tuple[object, ...]]] = {}
        self._trails: dict[str, Trail] = {}
        """It is empty until an event names its source."""
        self._batch_overflowed = False
        self.findings: list[Finding] = []
        self.omitted = 0
        """It counts the findings beyond `MAX_FINDINGS`."""
        self.faults = 0
        """It counts every faulty event, whether or not it made a finding."""
        self._handlers: dict[type[Event], Callable[[Any], Sequence[Fault] | None]] = {
            events.DecodeRun: self._decode_run,
            events.Copy: self._copy,
            events.Transfer: self._transfer,
            events.Input: self._input,
            events.EndStep: self._end_step,
            events.FreeQueue: self._free_queue,
            events.Finish: self._finish,
            events.Stall: self._stall,
            events.Crash: self._crash,
        }
        if self._races:
            self._handlers |= {events.Record: self._races.record, events.Wait: self._wait}
        for pool in start.pools:
            for finding in check_geometry(pool.groups, pool.num_blocks) if pool.tiles else ():
                self._add(pool.name, finding)

    def apply(self, event: Event) -> Sequence[Fault]:
        """Return the faults in this event. Those of a DecodeRun name an access of its expansion."""
        kind = type(event)
        if event.source and not self._trails:
            self._trails = {name: Trail(memory) for name, memory in self.memories.items()}
        if method := _OF_MEMORY.get(kind):
            race = self._race(event) if self._races else ()
            fault = method(self.memories[event.pool], event)
            if self._trails:
                self._trails[event.pool].note(event)
            return (*race, self._report(fault)) if fault else race
        handler = self._handlers.get(kind)
        return (handler and handler(event)) or ()

    def perhaps_leaked(self) -> list[tuple[str, int]]:
        """List the pools whose last free queue lacked a block that a transfer may have held."""
        blocks = ((pool, census.perhaps_leaked) for pool, census in self._census.items())
        return [(pool, block) for pool, block in blocks if block]

    def _decode_run(self, run: events.DecodeRun) -> Sequence[Fault]:
        memory, starts, doubtful = self.memories[run.pool], starts_of(run), []
        one_by_one = self._races or self._trails
        for index, table in enumerate(run.tables):
            if table is not None and (one_by_one or not apply_at_once(memory, run, index, starts)):
                doubtful.append(index)
        if not doubtful:
            return ()
        accesses = expand(run, memory.pool, doubtful)
        return [fault for event in accesses for fault in self.apply(event)]

    def _copy(self, copy: Copy) -> Sequence[Fault]:
        race, received = self._race(copy), Received(copy, copy.step)
        if not copy.is_transfer:
            self._census[copy.pool].note_copy(copy)
        else:
            self._census[copy.pool].has_transfers = True
            self._census[copy.source_pool].has_transfers = True
            self._unheard[id(copy)] = received
        fault = self.memories[copy.pool].receive(received, self.memories[copy.source_pool])
        if self._trails:
            self._trails[copy.pool].note(copy)
        return (*race, self._report(fault)) if fault else race

    def _transfer(self, transfer: Transfer) -> Sequence[Fault]:
        self._census[transfer.pool].has_transfers = True
        self.memories[transfer.pool].shadow.awaited.update(dict.fromkeys(transfer.writes, transfer))
        if self._trails:
            self._trails[transfer.pool].note(transfer)
        return self._race(transfer)

    def _input(self, event: Input) -> Sequence[Fault]:
        fault = check_input(event)
        return (self._report(fault),) if fault else ()

    def _race(self, event: Event) -> tuple[Fault, ...]:
        race = self._races.check(event) if self._races and isinstance(event, _TOUCHES) else None
        return (self._report(race),) if race else ()

    def _wait(self, event: events.Wait) -> None:
        assert self._races
        for touch in self._races.wait(event):
            if received := self._unheard.pop(id(touch.event), None):
                received.last_step = event.step

    def _end_step(self, event: events.EndStep) -> None:
        self._census[event.pool].end_step(event)
        finding = check_batch(event, self.memories[event.pool].pool)
        if finding and not self._batch_overflowed:
            self._batch_overflowed = True
            self._add(event.pool, finding)

    def _free_queue(self, event: events.FreeQueue) -> None:
        if finding := self._census[event.pool].check(event):
            self._add(event.pool, finding)

    def _finish(self, event: events.Finish) -> None:
        self._census[event.pool].note_finish(event.request)
        if not self._races:  # A transfer can outlive its request.
            self._reported.pop(event.request.id, None)

    def _stall(self, event: events.Stall) -> None:
        name = event.request.id
        message = f"{name} can never finish: {event.reason}"
        stall = Finding(kind=FindingKind.STALL, step=event.step, request=name, message=message)
        self._add(event.pool, replace(stall, source=event.source))

    def _crash(self, event: events.Crash) -> None:
        step = event.step if event.step >= 0 else None
        kind = FindingKind.CRASH
        self._add(
            event.pool, Finding(kind=kind, step=step, message=event.message, source=event.source)
        )

    def _report(self, fault: Fault) -> Fault:
        """A damaged request reads wrongly in step after step, and once is enough to say so."""
        self.faults += 1
        request, subject = _subject(fault)
        reported = self._reported.setdefault(request.id if request else None, set())
        if subject in reported:
            return fault
        reported.add(subject)
        pool = fault.pool or fault.event.pool
        if len(self.findings) < MAX_FINDINGS:
            finding = tell(fault, self.memories[pool], self.memories)
            if self._trails:
                culprit = self._trails[pool].culprit(fault) or fault.event
                address = address_of(fault, culprit, self.memories[pool])
                finding = replace(finding, source=culprit.source, address=address)
            self._add(pool, finding)
        else:
            self.omitted += 1
        return fault._replace(is_new=True)

    def _add(self, pool: str, finding: Finding) -> None:
        if pool != self._own_pool:
            finding = replace(finding, pool=pool, message=f"in the {pool} pool, {finding.message}")
        if len(self.findings) < MAX_FINDINGS:
            self.findings.append(finding)
        else:
            self.omitted += 1


def _subject(fault: Fault) -> tuple[Request | None, tuple[object, ...]]:
    """Return whose fault it is, and what sets it apart from that request's others."""
    event = fault.event
    if fault.race:
        sides = [event, fault.race.earlier]
        sides.sort(key=lambda side: (isinstance(side, Transfer), not isinstance(side, Copy)))
        return getattr(sides[0], "request", None), (fault.kind,)
    if isinstance(event, Input):
        return event.request, (fault.kind,)
    if fault.miscoding:  # A codec is everyone's.
        return None, (fault.kind, getattr(event, "group", None))
    if isinstance(event, Access | TableEdit | Copy) and event.request:
        return event.request, (fault.kind, event.group)
    return None, (fault.kind, type(event))
