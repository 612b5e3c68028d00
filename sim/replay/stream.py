"""Replay a whole run as it goes: a window of actions at a time, in batched launches."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from itertools import accumulate, chain, pairwise
from operator import itemgetter

import numpy as np
import torch

from kvsan_kernels import state
from kvsan_kernels.cache import LaunchRefused
from sim.caches.groups import NULL_BLOCK
from sim.replay.launcher import Launcher, cache_of, require_table
from sim.replay.outcome import Outcome, misses
from sim.replay.reads import prepare_reads
from sim.replay.schedule import Schedule, Turn
from sim.replay.script import ZEROS, Action, Piece, Probe, Store, Wipe, loaded_blocks
from sim.replay.shapes import Shapes
from sim.replay.truth import Truth
from sim.replay.writes import prepare_writes
from sim.trace.ops import Copy

WINDOW_ELEMENTS = 1 << 27
"""A window closes when its keys, values and queries come to this many numbers."""
_BOOKKEEPING = 512
"""What an action counts as besides, so that the host's memory is bounded too."""

Launch = tuple[int, Callable[[], None]]
"""A time, and what to do then."""
Listener = Callable[[Probe, Outcome], None]


class Stream:
    """For a run with one pool. That has every block of the run, under its real id."""

    def __init__(
        self, shapes: Shapes, launcher: Launcher, seed: int, blocks: int, listener: Listener
    ) -> None:
        self._shapes, self._launcher, self._listener = shapes, launcher, listener
        self._truths = [Truth(shapes, index, seed) for index in range(len(shapes.groups))]
        self._widths = [shapes.slot_elements(index) for index in range(len(shapes.groups))]
        size = blocks, shapes.page_bytes
        self._pool = torch.zeros(size, dtype=torch.uint8, device=launcher.place)
        self._schedule = Schedule(len(shapes.groups), blocks)
        self._weight = 0

    def add(self, action: Action) -> None:
        if isinstance(action, Store):
            for piece in action.pieces:
                self._schedule.store(piece)
                self._weight += (piece.stop - piece.start) * self._widths[piece.group]
        elif isinstance(action, Probe):
            self._add_probe(action)
        elif isinstance(action, Wipe) and action.blank == ZEROS:
            self._schedule.wipe(action.blocks)
            self._weight += len(action.blocks)
        elif isinstance(action, Wipe):  # Too rare to have a turn of its own.
            self.flush()
            self._launcher.wipe(self._pool, action.blocks, action.blank)
        else:
            assert isinstance(action, Copy)
            self._schedule.copy(action)
        self._weight += _BOOKKEEPING
        if self._weight > WINDOW_ELEMENTS:
            self.flush()

    def flush(self) -> None:
        """Play what has been added. The listener hears of each read."""
        schedule, self._weight = self._schedule, 0
        self._schedule = Schedule(len(self._truths), len(self._pool))
        self._play(schedule)
        del schedule
        gc.collect(0)  # A run pauses the collector, and torch and Triton leave cycles behind.

    def _add_probe(self, probe: Probe) -> None:
        read = probe.read
        group = self._shapes.groups[read.group]
        try:
            require_table(read, group)
        except LaunchRefused as refusal:
            self._listener(probe, Outcome(refusal=str(refusal)))
            return
        if group.kind == "ring":
            self._schedule.probe(probe, read.table[:1] or [NULL_BLOCK], alone=True)
        else:
            self._schedule.probe(probe, loaded_blocks(read, group))
        rows = 1 if group.kind == "mamba" else read.stop - read.start
        self._weight += (rows + group.compress_ratio) * self._widths[read.group] + len(read.table)

    def _play(self, schedule: Schedule) -> None:
        launches: list[Launch] = []
        launches += [(time, partial(self._wipe, ids)) for time, ids in schedule.wipes.items()]
        launches += [(time, partial(self._copy, ops)) for time, ops in schedule.copies.items()]
        checks = []
        for index, turns in enumerate(schedule.stores):
            launches += self._stores(index, turns) if turns else ()
        for truth, probes in zip(self._truths, schedule.probes, strict=True):
            if probes:
                checks.append(_Check(truth, probes, self._launcher, self._pool))
                launches += checks[-1].launches()
        for _, launch in sorted(launches, key=itemgetter(0)):
            launch()
        for check in checks:
            for probe, outcome in check.outcomes():
                self._listener(probe, outcome)

    def _wipe(self, blocks: list[int]) -> None:
        self._launcher.wipe(self._pool, blocks)

    def _copy(self, copies: list[Copy]) -> None:
        ends = [copy.source for copy in copies], [copy.destination for copy in copies]
        state.copy_pages(self._pool, state.Copies.of(*ends, self._pool.device))
        self._launcher.launches += 1

    def _stores(self, index: int, turns: dict[Turn, list[Piece]]) -> list[Launch]:
        """The content of a whole window is made at once, and each launch takes its part."""
        pieces = list(chain.from_iterable(turns.values()))
        launch = prepare_writes(self._pool, self._truths[index], pieces, self._launcher)
        return _in_turns(turns, launch)


def _in_turns(turns: Mapping[Turn, Sized], launch: Callable[[int, int], None]) -> list[Launch]:
    """`launch` takes a range of the turns' members, numbered through."""
    parts = pairwise([0, *accumulate(map(len, turns.values()))])
    return [(time, partial(launch, *part)) for (time, _), part in zip(turns, parts, strict=True)]


class _Check:
    """One group's reads in one window. Nothing comes back to the host until all have run."""

    def __init__(
        self, truth: Truth, turns: dict[Turn, list[Probe]], launcher: Launcher, pool: torch.Tensor
    ) -> None:
        self._truth, self._turns, self._pool = truth, turns, pool
        self._probes = list(chain.from_iterable(turns.values()))
        self._reads = prepare_reads(truth, [probe.read for probe in self._probes], launcher)
        self._got = torch.full_like(self._reads.due, torch.nan, dtype=torch.float32)
        self._launched: list[tuple[int, int, str | None, bool]] = []

    def launches(self) -> list[Launch]:
        return _in_turns(self._turns, self._launch)

    def _launch(self, low: int, high: int) -> None:
        reads, refusal = self._reads, None
        try:
            cache = cache_of(self._pool, self._truth, self._probes[low].read.codecs)
            self._got[reads.bounds[low] : reads.bounds[high]] = reads.launch(cache, low, high)
        except LaunchRefused as error:
            refusal = str(error)
        self._launched.append((low, high, refusal, reads.masked))

    def outcomes(self) -> Iterator[tuple[Probe, Outcome]]:
        bounds, row = self._reads.bounds, self._got[0].numel()
        by_row = misses(self._got, self._reads.due).cpu().numpy()
        missed = np.add.reduceat(by_row, bounds[:-1]).tolist()
        for low, high, refusal, masked in self._launched:
            for number in range(low, high):
                if refusal:
                    outcome = Outcome(refusal=refusal)
                else:
                    nonfinite, wrong = missed[number]
                    outputs = (bounds[number + 1] - bounds[number]) * row
                    outcome = Outcome(outputs, nonfinite, wrong, None, masked)
                yield self._probes[number], outcome
