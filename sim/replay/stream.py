"""A stream replays actions as they come, a window of them at a time, in batched launches."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import suppress
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import itemgetter

import numpy as np
import torch

from kvsan_kernels.cache import LaunchRefused
from sim.caches.groups import NULL_BLOCK, Mamba, Ring
from sim.replay.launcher import Launcher, cache_of
from sim.replay.outcome import Outcome, misses
from sim.replay.reads import prepare_reads
from sim.replay.refusals import require_table
from sim.replay.schedule import Schedule, Turn
from sim.replay.script import ZEROS, Action, Probe, Store, Wipe
from sim.replay.shapes import PoolShapes
from sim.replay.truth import Truth
from sim.replay.writes import prepare_writes
from sim.trace.events import PADDING, Copy
from sim.trace.slots import loaded_blocks

WINDOW_ELEMENTS = 1 << 27
"""A window closes when its keys, values and queries come to this many numbers."""
_BOOKKEEPING = 512
"""Each action counts as this many numbers besides, so that the host's memory is bounded too."""

Launch = tuple[int, Callable[[], None]]
"""It has a time, and what to do then."""
Listener = Callable[[Probe, Outcome], None]


class Stream:
    def __init__(
        self,
        shapes: PoolShapes,
        num_blocks: Mapping[str, int],
        launcher: Launcher,
        seed: int,
        listener: Listener,
    ) -> None:
        self._shapes, self._launcher, self._seed, self._listener = shapes, launcher, seed, listener
        self.pools = {name: launcher.new_pool(shapes[name], n) for name, n in num_blocks.items()}
        self._schedules = self._new_schedules()
        self._weight = 0
        # Unequal pages overlap, so the blocks do not tell which actions depend on each other.
        self._one_by_one = any(len(set(one.strides)) > 1 for one in shapes.values())

    def add(self, action: Action) -> None:
        schedule, shapes = self._schedules[action.pool], self._shapes[action.pool]
        if isinstance(action, Store):
            for piece in action.pieces:
                schedule.store(piece)
                self._weight += (piece.stop - piece.start) * shapes.slot_elements(piece.group)
        elif isinstance(action, Probe):
            self._add_probe(action)
        elif isinstance(action, Wipe) and action.blank == ZEROS:
            schedule.wipe(action.blocks)
            self._weight += len(action.blocks)
        elif isinstance(action, Copy) and _is_page_by_page(action):
            for pair in zip(action.sources, action.destinations, strict=True):
                schedule.copy(*pair)
        else:
            self._launch_alone(action)
        self._weight += _BOOKKEEPING
        if self._weight > WINDOW_ELEMENTS or self._one_by_one:
            self.flush()

    def flush(self) -> None:
        """Play what has been added. The listener hears of each read."""
        schedules, self._schedules, self._weight = self._schedules, self._new_schedules(), 0
        while schedules:
            self._play(*schedules.popitem())
        gc.collect(0)  # A run pauses the collector, and torch and Triton leave cycles behind.

    def _new_schedules(self) -> dict[str, Schedule]:
        return {name: Schedule(len(self._shapes[name].groups)) for name in self.pools}

    def _launch_alone(self, action: Wipe | Copy) -> None:
        """Transfers, moved slots and uneven wipes have no turn in a schedule."""
        self.flush()
        if isinstance(action, Wipe):
            self._launcher.wipe(self.pools[action.pool], action.blocks, action.blank)
            return
        names = action.source_pool, action.pool
        ends = [(self.pools[name], self._shapes[name].groups[action.group]) for name in names]
        with suppress(LaunchRefused):  # The reads that miss these bytes tell of it.
            self._launcher.transfer(action, *ends)

    def _add_probe(self, probe: Probe) -> None:
        read, shapes = probe.read, self._shapes[probe.pool]
        group = shapes.groups[read.group]
        try:
            require_table(read, group)
        except LaunchRefused as refusal:
            self._listener(probe, Outcome(refusal=str(refusal)))
            return
        loaded = loaded_blocks(read, group) or [NULL_BLOCK]
        self._schedules[read.pool].probe(probe, loaded, alone=isinstance(group, Ring))
        rows = group.compress_ratio + (1 if isinstance(group, Mamba) else read.stop - read.start)
        self._weight += rows * shapes.slot_elements(read.group) + len(read.blocks)

    def _play(self, name: str, schedule: Schedule) -> None:
        """The content of a whole window is made at once, and each launch takes its part."""
        pool, shapes, launcher = self.pools[name], self._shapes[name], self._launcher
        launches: list[Launch] = []
        launches += [(t, partial(launcher.wipe, pool, ids)) for t, ids in schedule.wipes.items()]
        launches += [(t, partial(launcher.copy, pool, ids)) for t, ids in schedule.copies.items()]
        for index, turns in schedule.stores.items():
            pieces, truth = [*chain(*turns.values())], Truth(shapes, index, self._seed)
            launches += _in_turns(turns, prepare_writes(pool, truth, pieces, launcher))
        checks = [
            _Check(Truth(shapes, index, self._seed, window), probes, launcher, pool)
            for (index, window), probes in schedule.probes.items()
        ]
        for check in checks:
            launches += _in_turns(check.turns, check.launch)
        for _, launch in sorted(launches, key=itemgetter(0)):
            with suppress(LaunchRefused):  # The reads that miss these bytes tell of it.
                launch()
        for check in checks:
            for probe, outcome in check.outcomes():
                self._listener(probe, outcome)


def _is_page_by_page(copy: Copy) -> bool:
    """Say whether it copies whole blocks within a pool, in pairs that can go in any order."""
    is_independent = {PADDING, *copy.destinations}.isdisjoint(copy.sources)
    return is_independent and not (copy.is_transfer or copy.unit)


def _in_turns(turns: Mapping[Turn, Sized], launch: Callable[[int, int], None]) -> list[Launch]:
    """`launch` takes a range of the turns' members, which are numbered through."""
    parts = pairwise([0, *accumulate(map(len, turns.values()))])
    return [(turn[0], partial(launch, *part)) for turn, part in zip(turns, parts, strict=True)]


class _Check:
    """It has one group's reads in one window. Nothing comes back to the host until all have run."""

    def __init__(
        self, truth: Truth, turns: dict[Turn, list[Probe]], launcher: Launcher, pool: torch.Tensor
    ) -> None:
        self._truth, self.turns, self._pool = truth, turns, pool
        self._probes = list(chain.from_iterable(turns.values()))
        self._reads = prepare_reads(truth, [probe.read for probe in self._probes], launcher)
        self._got = torch.full_like(self._reads.due, torch.nan, dtype=torch.float32)
        self._launched: list[tuple[int, int, str | None, bool]] = []

    def launch(self, low: int, high: int) -> None:
        reads, first, refusal = self._reads, self._probes[low].read, None
        try:
            cache = cache_of(self._pool, self._truth, first.codecs, first.unit)
            self._got[reads.bounds[low] : reads.bounds[high]] = reads.launch(cache, low, high)
        except LaunchRefused as error:
            refusal = str(error)
        self._launched.append((low, high, refusal, reads.masked))

    def outcomes(self) -> Iterator[tuple[Probe, Outcome]]:
        got, due, bounds = self._got, self._reads.due, self._reads.bounds
        missed = np.add.reduceat(misses(got, due).cpu().numpy(), bounds[:-1]).tolist()
        row, error = got[0].numel(), float((got - due).norm() / due.norm())
        for low, high, refusal, masked in self._launched:
            for number in range(low, high):
                outputs, (nonfinite, wrong) = bounds[number + 1] - bounds[number], missed[number]
                outcome = Outcome(outputs * row, nonfinite, wrong, None, masked, error)
                yield self._probes[number], Outcome(refusal=refusal) if refusal else outcome
