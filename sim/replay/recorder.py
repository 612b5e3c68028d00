"""Watch a run's Ops, and stream them to the kernels or keep them: all, or slices."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch

from kvsan_kernels.batch import Indices
from kvsan_kernels.cache import LaunchRefused
from kvsan_kernels.transfer import Pairs
from sim.caches.groups import Group
from sim.replay.actions import actions_of
from sim.replay.device import Target
from sim.replay.evidence import Evidence, ReadFaults
from sim.replay.journal import Journal
from sim.replay.launcher import Launcher, require_table
from sim.replay.orders import Meeting, Orders
from sim.replay.outcome import Ledger
from sim.replay.sampler import Sampler
from sim.replay.script import Action, Probe, Script, frozen, has_output, loaded_blocks
from sim.replay.shapes import cost_of, shapes_of
from sim.replay.slices import rebuild
from sim.replay.stream import Stream
from sim.trace.ops import (
    DEVICE,
    Access,
    Op,
    Read,
    Release,
    StateRead,
    StateWrite,
    TableEdit,
    Take,
    Transfer,
    Write,
    Zero,
)
from sim.trace.request import Request

BUDGET_TILES = {"interpreter": 1500, "cuda": 30_000}
STREAMED_POOL_BYTES = {"interpreter": 0, "cuda": 16 << 30}
"""A run with one pool, no larger than this, is replayed as it goes, however long it is."""
MAX_FAULT_SLICES = 16
DISPUTES_OF_A_SORT = 4
_EXCUSES = {
    "stale-page": "the read loads masked bytes that can be NaN",
    "bad-scale": "these keys and values happen to fit the scale in use",
}


class Pool(NamedTuple):
    groups: Sequence[Group]
    num_blocks: int
    granules: Sequence[int]
    """Empty for host memory, on which no kernel computes."""


class Prediction(NamedTuple):
    """What the sanitizer made of an Op. It chooses slices, and no kernel sees it."""

    kind: str | None = None
    reported: bool = False
    """It became a finding."""
    cache: int | None = None
    """Which of the group's caches is at fault, if it is not all of them."""
    meeting: Meeting | None = None


class Dispute(NamedTuple):
    """This is one way in which the sanitizer and the evidence differ on a group's reads."""

    predicted: str | None
    faults: ReadFaults
    pool: str
    group: int


class Recorder:
    def __init__(self, pools: Mapping[str, Pool], target: Target, seed: int) -> None:
        self.pools, self.target, self.seed = pools, target, seed
        self.shapes = shapes_of({name: pool.groups for name, pool in pools.items()})
        self.budget = BUDGET_TILES[target.device]
        self.launcher = Launcher(target, pools[DEVICE].groups)
        self.ledger = Ledger()
        self.stream: Stream | None = None
        room = min(STREAMED_POOL_BYTES[target.device], self.launcher.free_bytes() // 2)
        blocks, shapes = pools[DEVICE].num_blocks, self.shapes[DEVICE]
        if len(pools) == 1 and blocks * shapes.page_bytes <= room:
            self.stream = Stream(shapes, self.launcher, seed, blocks, self.ledger.note)
        self.whole: Script | None = None if self.stream else []
        """Without a stream: the run so far, until it outgrows the budget."""
        self.fault_slices: list[Script] = []
        self.faulty_reads = 0
        self.disputed: dict[Dispute, list[Script]] = defaultdict(list)
        """These slices are of reads on which the evidence and the sanitizer differ."""
        self.predicted_kinds: set[str] = set()
        self.miscoded: set[int] = set()
        """Groups in which some layer's format or scale is at fault."""
        self.refusals: dict[bool, str] = {}
        """These are the first refused Ops without an output, by whether they have a finding."""
        self._journal = Journal(self.shapes)
        self.sampler = Sampler(self._journal, seed)
        self.orders = Orders(self._journal, MAX_FAULT_SLICES)
        self.evidence = Evidence(self._journal, {n: pool.num_blocks for n, pool in pools.items()})
        self._spent = 0.0
        self._too_wide: set[tuple[Request, int]] = set()

    def record(self, op: Op, pool: str, predicted: Prediction) -> None:
        """A transfer's `pool` is its destination."""
        if predicted.kind:
            self.predicted_kinds.add(predicted.kind)
        if predicted.meeting:
            self.predicted_kinds.add("race")
        if not isinstance(op, Read | StateRead):
            self.evidence.weigh(op, pool, predicted.kind)
        races = self.evidence.weigh_order(op, pool, predicted.meeting)
        if isinstance(op, TableEdit):
            self._edit(op, predicted.kind)
            return
        actions = list(actions_of(op, pool, *self.pools[pool][:2]))
        if len(self.pools) > 1:
            self.orders.note(op, pool, actions)
        for action in actions:
            self._journal.apply(action)
            self._append(action)
        if predicted.meeting and races:
            self.orders.meet(predicted.meeting)
        self.orders.claim(op)
        if isinstance(op, Read | StateRead):
            self._read(op, pool, predicted)
        elif isinstance(op, Write | StateWrite | Transfer | Zero):
            self._try_launch(op, pool, predicted.kind)

    def _edit(self, op: TableEdit, predicted: str | None) -> None:
        holding = op.request, op.group
        if isinstance(op, Take):
            if op.hit:
                self.sampler.note_hit(*holding)
            if predicted:
                self._too_wide.add(holding)
        elif isinstance(op, Release) and op.cause != "window":
            self._too_wide.discard(holding)

    def _try_launch(self, op: Access | Transfer | Zero, pool: str, predicted: str | None) -> None:
        """These have no output to compare, but their launchers may refuse them."""
        host, found, what = torch.device("cpu"), bool(predicted), "the zeroing"
        try:
            if isinstance(op, Transfer):
                what = f"{op.request.id}'s transfer"
                Pairs.of(op.sources, op.destinations, host)
            elif isinstance(op, Access):
                what = f"{op.request.id}'s write"
                found |= (op.request, op.group) in self._too_wide
                require_table(op, self.pools[pool].groups[op.group])
            elif op.reach > 1:
                reached = Indices.of([block + 1 for block in op.blocks], host)
                reached.within("block", self.pools[pool].num_blocks)
        except LaunchRefused as refusal:
            why = f"{what} at step {op.step} is refused: {refusal}"
            self.refusals.setdefault(found, why)

    def _read(self, op: Read | StateRead, pool: str, predicted: Prediction) -> None:
        group = self.pools[pool].groups[op.group]
        if not has_output(op, group):
            if predicted.kind:
                what = f"{op.request.id}'s read at step {op.step}"
                self.evidence.differ(f"{what} is a {predicted.kind}, but loads nothing")
            return
        if len(op.table) > group.table_width > 0 and (op.request, op.group) in self._too_wide:
            predicted = Prediction("index-overflow")
        # Even a whole run is compared only in each group's first layer, and under one seed.
        faults = self.evidence.of_read(op, pool)
        probe = partial(_probe, op, pool, predicted, faults)
        if predicted.cache is not None:
            self.miscoded.add(op.group)
        elif self.stream or self.whole is not None:
            self._append(probe())
        if predicted.kind is None and faults.kinds:
            self._dispute(probe(), faults)
        elif predicted.kind is None:
            self.sampler.offer(op, pool, lambda: self._slice(probe()))
        elif predicted.reported:
            self.faulty_reads += 1
            if len(self.fault_slices) < MAX_FAULT_SLICES:
                self.fault_slices.append(self._slice(probe()))
            elif predicted.kind not in faults.kinds:
                self._dispute(probe(), faults)

    def _dispute(self, probe: Probe, faults: ReadFaults) -> None:
        """Keep a slice, so that the kernels decide. No sort of dispute may crowd out another."""
        slices = self.disputed[Dispute(probe.predicted, faults, probe.pool, probe.read.group)]
        if len(slices) < DISPUTES_OF_A_SORT:
            slices.append(self._slice(probe))

    def _append(self, action: Action) -> None:
        if self.stream:
            self.stream.add(action)
        elif self.whole is not None:
            self.whole.append(action)
            self._spent += cost_of([action], self.shapes)
            if self._spent > self.budget:
                self.whole = None

    def _slice(self, probe: Probe) -> Script:
        read, pool = probe.read, probe.pool
        blocks = loaded_blocks(read, self.pools[pool].groups[read.group])
        return [*rebuild(self._journal, pool, self._journal.snapshot(pool, blocks)), probe]


def _probe(op: Read | StateRead, pool: str, predicted: Prediction, faults: ReadFaults) -> Probe:
    why = None
    if predicted.kind in ("wrong-read", "ring-overwrite"):
        why = faults.excuse
    elif predicted.kind and predicted.kind in faults.kinds:
        why = _EXCUSES.get(predicted.kind)
    return Probe(frozen(op), predicted.kind, predicted.cache, why, pool)
