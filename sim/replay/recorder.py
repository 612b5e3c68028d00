"""The recorder streams a run's events to the kernels, or keeps all of them or slices for later."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from sim.findings import FindingKind
from sim.replay.actions import actions_of
from sim.replay.device import Target
from sim.replay.evidence import Evidence, ReadFaults
from sim.replay.gaps import Gap, gap_in
from sim.replay.journal import Journal
from sim.replay.launcher import Launcher
from sim.replay.ledger import Ledger
from sim.replay.orders import Orders
from sim.replay.pending import Meeting, Pending, Touching
from sim.replay.refusals import refusal_of
from sim.replay.sampler import Sampler
from sim.replay.script import Action, Probe, Script, has_output
from sim.replay.shapes import cost_of, shapes_of
from sim.replay.slices import rebuild
from sim.replay.stream import Stream
from sim.trace.events import Allocate, Copy, Event, Read, Record, Start, Wait
from sim.trace.slots import from_position_zero, loaded_blocks

BUDGET_TILES = {"interpreter": 1500, "cuda": 30_000}
STREAMED_POOL_BYTES = {"interpreter": 0, "cuda": 16 << 30}
"""A run with one pool, no larger than this, is replayed as it goes, however long it is."""
MAX_FAULT_SLICES = 16
DISPUTES_OF_A_SORT = 4


class Prediction(NamedTuple):
    """This is what the sanitizer made of an event. It chooses slices, and no kernel sees it."""

    kind: FindingKind | None = None
    reported: bool = False
    """The fault became a finding."""
    cache: int | None = None
    """Only this one of the group's caches is at fault."""
    race: Meeting | None = None


class Recorder:
    def __init__(self, start: Start, target: Target, seed: int) -> None:
        self.pools = {pool.name: pool for pool in start.pools}
        self.own_pool, self.target, self.seed = start.pool, target, seed
        self.shapes = shapes_of({name: pool.groups for name, pool in self.pools.items()})
        self.budget = BUDGET_TILES[target.device]
        self.launcher = Launcher(target, self.pools[start.pool].groups)
        self.ledger = Ledger()
        self.stream: Stream | None = None
        room = min(STREAMED_POOL_BYTES[target.device], self.launcher.free_bytes() // 2)
        blocks = self.pools[start.pool].num_blocks
        if len(self.pools) == 1 and blocks * self.shapes[start.pool].page_bytes <= room:
            sizes = {start.pool: blocks}
            self.stream = Stream(self.shapes, sizes, self.launcher, seed, self.ledger.note)
        self.whole: Script | None = None if self.stream else []
        """Without a stream, it has the run so far, until that outgrows the budget."""
        self.fault_slices: list[Script] = []
        self.faulty_reads = 0
        self.disputed: dict[object, list[tuple[Script, ReadFaults]]] = defaultdict(list)
        """These slices are of reads on which the evidence and the sanitizer differ, by sort."""
        self.predicted_kinds: set[str] = set()
        self.miscoded: set[int] = set()
        """In these groups, some layer's format or scale is at fault."""
        self.refusals: dict[bool, str] = {}
        """These are the first refused events without an output, by whether they have a finding."""
        self.gaps: list[Gap] = []
        self.journal = Journal(self.pools, self.shapes)
        self.sampler = Sampler(self.journal, seed)
        self.orders = Orders(self.journal, MAX_FAULT_SLICES)
        self.evidence = Evidence(self.journal)
        self._pending = Pending(self.pools) if start.concurrent else None
        self._numbers = count()
        self._spent = 0.0

    def record(self, event: Event, predicted: Prediction) -> None:
        """Take any event but a DecodeRun."""
        if predicted.kind:
            self.predicted_kinds.add(predicted.kind)
        if predicted.race:
            self.predicted_kinds.add(FindingKind.RACE)
        if not isinstance(event, Read):
            self.evidence.weigh(event, predicted.kind)
        if refusal := refusal_of(event, self.pools[event.pool]):
            self.refusals.setdefault(bool(predicted.kind), refusal)
        if isinstance(event, Touching):
            self._touch(event, predicted)
        elif isinstance(event, Record | Wait) and self._pending:
            self.orders.forget(self._pending.order(event))
        elif isinstance(event, Allocate) and event.hit:
            self.sampler.note_hit(event)

    def _touch(self, event: Touching, predicted: Prediction) -> None:
        number, actions = next(self._numbers), list(actions_of(event, self.pools))
        read = self._comparable(event, predicted) if isinstance(event, Read) else None
        if isinstance(event, Copy) and not self._fits(event):
            self._note_gap(Gap.NARROW_SOURCE)
        meetings = self._pending.issue(number, event) if self._pending else []
        race = self.evidence.weigh_race(meetings, predicted.race)
        is_swappable = self._pending and Gap.NARROW_SOURCE not in self.gaps
        if is_swappable:
            self.orders.note(number, event, actions, read)
        for action in actions:
            self.journal.apply(action)
            self._append(action)
        if is_swappable:
            if race:
                self.orders.meet(race)
            self.orders.claim(number)
        if read:
            self._read(read, predicted)

    def _fits(self, copy: Copy) -> bool:
        """The kernel that copies can drop the heads that a pool repeats, but cannot add them."""
        theirs, ours = (self.shapes[name] for name in (copy.source_pool, copy.pool))
        return theirs.kv_heads[copy.group] >= ours.kv_heads[copy.group]

    def _comparable(self, read: Read, predicted: Prediction) -> Read | None:
        """Return the read as its kernel takes it, or None if it has no output to compare."""
        group = self.pools[read.pool].groups[read.group]
        if gap := gap_in(read, group):
            self._note_gap(gap)
        if gap or Gap.NARROW_SOURCE in self.gaps:
            return None
        if has_output(read, group):
            return from_position_zero(read, group) if group.is_attention else read
        if predicted.kind:
            what = f"{read.request.id}'s read at step {read.step}"
            self.evidence.differ(f"{what} is a {predicted.kind}, but loads nothing")
        return None

    def _note_gap(self, gap: Gap) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def _read(self, read: Read, predicted: Prediction) -> None:
        # Even a whole run is compared only in each group's first layer, and under one seed.
        faults, kind = self.evidence.of_read(read), predicted.kind
        probe = Probe(read, kind, predicted.cache, faults.kinds.get(kind) if kind else None)
        # A read has one fault at most, so a stale page can hide a bad codec.
        if predicted.cache is not None or (kind == FindingKind.STALE_PAGE and faults.caches):
            self.miscoded.add(read.group)
        if predicted.cache is None:
            self._append(probe)
        if kind is None and faults.kinds:
            self._dispute(probe, faults)
        elif kind is None:
            self.sampler.offer(read, lambda: self._slice(probe))
        elif predicted.reported:
            self.faulty_reads += 1
            if len(self.fault_slices) < MAX_FAULT_SLICES:
                self.fault_slices.append(self._slice(probe))
            elif kind not in faults.kinds:
                self._dispute(probe, faults)

    def _dispute(self, probe: Probe, faults: ReadFaults) -> None:
        """Keep a slice, so that the kernels decide. No sort of dispute may crowd out another."""
        sort = probe.predicted, *faults.kinds.items(), faults.caches, probe.pool, probe.read.group
        if len(self.disputed[sort]) < DISPUTES_OF_A_SORT:
            self.disputed[sort].append((self._slice(probe), faults))

    def _append(self, action: Action) -> None:
        if self.stream:
            self.stream.add(action)
        elif self.whole is not None:
            self.whole.append(action)
            self._spent += cost_of([action], self.shapes)
            if self._spent > self.budget:
                self.whole = None

    def _slice(self, probe: Probe) -> Script:
        read, journal = probe.read, self.journal
        blocks = loaded_blocks(read, self.pools[read.pool].groups[read.group])
        return [*rebuild(journal, read.pool, journal.snapshot(read.pool, blocks)), probe]
