"""The recorder streams a run's events to the kernels, or keeps all of them or slices for later.

A GPU replays a whole run if it has one pool, of at most 16 GiB and half of the free memory.
Otherwise a run is whole if it fits about 1,500 tiles in the interpreter, or 30,000 on a GPU. A
slice is one read, with the last writes and zeroing of every page that it loads. The first 16
findings get one, and so do up to 4 reads of each sort on which evidence and sanitizer differ.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Protocol

import torch

from sim.caches.codecs import Codecs
from sim.caches.groups import Ring
from sim.findings import FindingKind
from sim.replay.device import Target
from sim.replay.evidence import Evidence
from sim.replay.gaps import Gap, gap_in
from sim.replay.journal import Journal
from sim.replay.launcher import Launcher
from sim.replay.owners import Owners
from sim.replay.pending import Effect, Pending, Touch, Touching
from sim.replay.races import Races
from sim.replay.sampler import Sampler
from sim.replay.schedule import cost_of
from sim.replay.script import Probe, Script, actions_of, landing, noise
from sim.replay.shapes import shapes_of
from sim.replay.stream import Stream
from sim.replay.verdict import Ground, Grounds
from sim.trace.events import (
    Allocate,
    Copy,
    Event,
    Free,
    Input,
    Load,
    Read,
    Record,
    Start,
    Transfer,
    Wait,
    Write,
)
from sim.trace.names import name_of
from sim.trace.slots import from_position_zero, loaded_blocks

BUDGET_TILES = {"interpreter": 1500, "cuda": 30_000}
STREAMED_POOL_BYTES = {"interpreter": 0, "cuda": 16 << 30}
"""A run with one pool, no larger than this, is replayed as it goes, however long it is."""
MAX_FAULT_SLICES = 16
DISPUTES_OF_A_SORT = 4


class Fault(Protocol):
    """The sanitizer found this in an event. It chooses slices, and no kernel sees it.

    A `miscoding` names the faulty `cache` of the group. A `race` names the `earlier` event, which
    meets this one in `block` of `pool`. A fault `is_new` if it became a finding.
    """

    @property
    def kind(self) -> FindingKind: ...
    @property
    def event(self) -> Event: ...
    @property
    def is_new(self) -> bool: ...
    @property
    def miscoding(self) -> Any: ...
    @property
    def race(self) -> Any: ...
    @property
    def pool(self) -> str | None: ...
    @property
    def block(self) -> int | None: ...


class Recorder:
    def __init__(self, start: Start, target: Target, seed: int) -> None:
        self.pools = {pool.name: pool for pool in start.pools}
        self.own_pool, self.target, self.seed = start.pool, target, seed
        self.shapes = shapes_of({name: pool.groups for name, pool in self.pools.items()})
        self.budget = BUDGET_TILES[target.device]
        self.launcher = Launcher(target, self.pools[start.pool].groups)
        self.grounds = Grounds(start.pool, target.kernels)
        self.stream = self._new_stream()
        self.whole: Script | None = None if self.stream else []
        """Without a stream, it has the run so far, until that outgrows the budget."""
        self.fault_slices: list[Script] = []
        self.faulty_reads = 0
        self.disputed: dict[object, list[Script]] = defaultdict(list)
        """These slices are of reads on which the evidence and the sanitizer differ, by sort."""
        self.predicted_kinds: set[str] = set()
        self.gaps: dict[Gap, None] = {}
        self.journal = Journal(self.pools)
        self.sampler = Sampler(self.journal, seed)
        self.races = Races(self.journal)
        self.owners = {name: Owners(pool, self.grounds) for name, pool in self.pools.items()}
        self._evidence = {name: Evidence(self.journal, name) for name in self.pools}
        self.pending = Pending(self.pools) if start.concurrent else None
        self._spent = 0.0
        self._codecs: dict[tuple[str, int], Codecs] = {}
        """Each group of each pool last wrote with these."""

    def record(self, event: Event, faults: Sequence[Fault]) -> None:
        """Take any event but a DecodeRun. It has at most one race, and one other fault."""
        self.predicted_kinds.update(fault.kind for fault in faults)
        fault = next((one for one in faults if not one.race), None)
        if isinstance(event, Write):
            self._codecs[event.pool, event.group] = event.codecs
        if not isinstance(event, Read | Input):
            self.owners[event.pool].weigh(event, fault.kind if fault else None)
        if isinstance(event, Touching):
            read = self._comparable(event, fault)
            actions = list(actions_of(event, self.pools))
            self._issue(event, actions, read, next((one for one in faults if one.race), None))
            for action in actions:
                self.journal.apply(action)
            self._append(actions)
            if read:
                self._read(read, fault)
        elif isinstance(event, Load):
            self._load(event)
        elif isinstance(event, Input) and fault:
            why = "the kernels cannot confirm a wrong input, since they run no model"
            self.grounds.add(Ground.GAP, why)
        elif isinstance(event, Record | Wait) and self.pending:
            self.pending.order(event)
        elif isinstance(event, Allocate) and event.hit:
            self.sampler.just_hit.add((event.request, event.group))
        elif isinstance(event, Free) and event.cause.is_final:
            self._evidence[event.pool].forget(event)

    def _load(self, load: Load) -> None:
        """Contents are stored as their group asks. Only a write can tell a calibrated scale."""
        group = self.pools[load.pool].groups[load.group]
        codecs = tuple(cache.asked for cache in group.caches)
        if written := self._codecs.get((load.pool, load.group)):
            pairs = zip(codecs, written, strict=True)
            codecs = tuple(used if asked.source == "calibrated" else asked for asked, used in pairs)
        actions = list(landing(load, group, codecs))
        for action in actions:
            self.journal.apply(action)
        self._append([*actions])
        self.races.claim_loaded(load)
        self.sampler.just_loaded.add((load.pool, load.block))

    def _new_stream(self) -> Stream | None:
        room, blocks = STREAMED_POOL_BYTES[self.target.device], self.pools[self.own_pool].num_blocks
        if self.target.device == "cuda":
            room = min(room, torch.cuda.mem_get_info()[0] // 2)
        if len(self.pools) > 1 or blocks * self.shapes[self.own_pool][0].stride > room:
            return None
        return Stream(self.shapes, {self.own_pool: blocks}, self.launcher, self.seed)

    def _comparable(self, event: Touching, fault: Fault | None) -> Read | None:
        """Return a read as its kernel takes it, or None if the event has no output to compare."""
        if isinstance(event, Copy):
            # The kernel that copies can drop the heads that a pool repeats, but cannot add them.
            theirs, ours = self.shapes[event.source_pool], self.shapes[event.pool]
            if theirs[event.group].kv_heads < ours[event.group].kv_heads:
                self.gaps[Gap.NARROW_SOURCE] = None
        if not isinstance(event, Read):
            return None
        group = self.pools[event.pool].groups[event.group]
        if gap := gap_in(event, group):
            self.gaps[gap] = None
        if gap or Gap.NARROW_SOURCE in self.gaps:
            return None
        if group.is_attention:
            return from_position_zero(event, group)
        # A ring gives no output unless the row completes a set of keys to compress.
        ratio = group.compress_ratio
        if not isinstance(group, Ring) or event.stop // ratio > event.start // ratio:
            return event
        if fault:
            claim = f"{event.request.id}'s read at step {event.step} is a {fault.kind}"
            self.grounds.add(Ground.EVIDENCE_DIFFERS, f"{claim}, but loads nothing")
        return None

    def _issue(
        self, event: Touching, actions: Script, read: Read | None, race: Fault | None
    ) -> None:
        """Set the sanitizer's word on a race against the pending work, and swap a true one."""
        journal, meetings = self.journal, dict[tuple[Event, str, int], tuple[Touch, Touch]]()
        met = race and (race.race.earlier, race.pool or event.pool, race.block or 0)
        if self.pending:
            added = [entry for action in actions for entry in journal.entries(action)]
            blocks = self._loaded(read) if read else [entry.block for entry in added]
            if isinstance(event, Transfer):  # Only a race's other order lets this noise land.
                added = [noise(self.pools[event.pool], block) for block in event.writes]
                blocks = event.reads + event.writes
            effect = Effect(event, journal.snapshot(event.pool, blocks), added, read)
            for earlier, later in self.pending.issue(effect):
                meetings.setdefault((earlier.effect.event, *earlier.place), (earlier, later))
            if Gap.NARROW_SOURCE not in self.gaps:
                if met in meetings:
                    self.races.meet(*meetings[met])
                self.races.claim(effect)
        if met and met not in meetings:
            message = f"{self._sides(event, *met)} are a race, but are ordered or do not conflict"
            self.grounds.add(Ground.EVIDENCE_DIFFERS, message)
        elif meetings and not met:
            message = f"with no finding, nothing orders {self._sides(event, *next(iter(meetings)))}"
            self.grounds.add(Ground.EVIDENCE_DIFFERS, message)

    def _sides(self, later: Event, earlier: Event, _: str, block: int) -> str:
        return f"{name_of(earlier, self.pools)} and {name_of(later, self.pools)} in block {block}"

    def _read(self, read: Read, fault: Fault | None) -> None:
        given_up = self.owners[read.pool].given_up(read)
        seen, miscoded = self._evidence[read.pool].look(read, given_up)
        if fault:
            cache = fault.miscoding.cache if fault.miscoding else None
            probe = Probe(read, fault.kind, cache, seen.get(fault.kind), miscoded)
            is_disputed = fault.is_new and fault.kind not in seen
        else:
            probe = Probe(read, None, None, seen.get(FindingKind.STALE_PAGE), miscoded)
            is_disputed = bool(seen)
        if probe.cache is None:  # The run itself is compared only in each group's first layer.
            self._append([probe])
        self.faulty_reads += bool(fault and fault.is_new)
        if fault and fault.is_new and len(self.fault_slices) < MAX_FAULT_SLICES:
            self.fault_slices.append(self._slice(probe))
        elif is_disputed:  # The kernels decide. No sort of dispute may crowd out another.
            alike = self.disputed[probe.predicted, *seen.items(), miscoded, read.pool, read.group]
            if len(alike) < DISPUTES_OF_A_SORT:
                alike.append(self._slice(probe))
        elif not fault:
            self.sampler.offer(read, lambda: self._slice(probe))

    def _append(self, actions: Script) -> None:
        if self.stream:
            for action in actions:
                self.grounds.weigh(self.stream.add(action))
        elif self.whole is not None and actions:
            self.whole += actions
            self._spent += cost_of(actions, self.shapes)
            if self._spent > self.budget:
                self.whole = None

    def _slice(self, probe: Probe) -> Script:
        """A slice rebuilds the pages that one read loads, and ends in that read."""
        pages = self.journal.snapshot(probe.pool, self._loaded(probe.read))
        return [*self.journal.rebuild(probe.pool, pages), probe]

    def _loaded(self, read: Read) -> Sequence[int]:
        return loaded_blocks(read, self.pools[read.pool].groups[read.group])
