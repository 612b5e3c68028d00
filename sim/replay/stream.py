"""A stream plays actions as they come, a window of them at a time, and tells how each read went."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace

from kvsan_kernels.cache import LaunchRefused
from sim.caches.groups import NULL_BLOCK, Blocks, Mamba
from sim.replay.launcher import Launcher
from sim.replay.schedule import Schedule
from sim.replay.script import Action, Piece, Probe, Script, Wipe
from sim.replay.shapes import Shape, Shapes
from sim.replay.truth import Truth
from sim.trace.events import Copy, Read
from sim.trace.slots import renumbered

TOLERANCE = 2e-4
"""An output may be off by this share of its row's RMS.

Both sides start from the same rounded K and V, so only fp32's error of about 2e-6 remains. One
wrong slot in 100,000 moves an output by about 5e-3.
"""
MAX_POOL_BYTES = 2 << 30
WINDOW_ELEMENTS = 1 << 27
"""A window closes when its keys, values and queries come to this many numbers."""
_BOOKKEEPING = 512
"""Each action counts as this many numbers besides, so that the host's memory is bounded too."""


class Outcome(NamedTuple):
    """It says how the output of a read stands to the truth."""

    outputs: int = 0
    nonfinite: int = 0
    wrong: int = 0
    """So many outputs are finite, but outside the tolerance."""
    refusal: str | None = None
    masked: bool = False
    error: float = float("nan")
    """The reads of the whole launch are off by this share of their RMS."""

    @property
    def right(self) -> bool:
        return not (self.nonfinite or self.wrong or self.refusal)

    def __str__(self) -> str:
        if self.refusal:
            return f"the launch is refused: {self.refusal}"
        if self.nonfinite:
            return f"{self.nonfinite:,} of {self.outputs:,} outputs are NaN"
        return f"{self.wrong:,} of {self.outputs:,} outputs are wrong"


Played = list[tuple[Probe, Outcome]]


class Stream:
    def __init__(
        self, shapes: Shapes, num_blocks: Mapping[str, int], launcher: Launcher, seed: int
    ) -> None:
        self._shapes, self._launcher, self._seed = shapes, launcher, seed
        self.pools = {
            name: _new_pool(shapes[name], count, launcher.place)
            for name, count in num_blocks.items()
        }
        self._schedule, self._weight = Schedule(shapes), 0
        # Unequal pages overlap, so the blocks do not tell which actions depend on each other.
        self._one_by_one = any(
            one.stride != own[0].stride for own in shapes.values() for one in own
        )

    def add(self, action: Action) -> Played:
        """Return the reads of the window, if this action closes one."""
        self._schedule.add(action)
        self._weight += _BOOKKEEPING
        shapes = self._shapes[action.pool]
        if isinstance(action, Piece):
            self._weight += (action.stop - action.start) * shapes[action.group].slot_elements
        elif isinstance(action, Probe):
            read, shape = action.read, shapes[action.read.group]
            rows = 1 if isinstance(shape.group, Mamba) else read.stop - read.start
            self._weight += (rows + shape.group.compress_ratio) * shape.slot_elements
            self._weight += len(read.blocks)
        return self.flush() if self._weight > WINDOW_ELEMENTS or self._one_by_one else []

    def flush(self) -> Played:
        """Play what has been added, and return its reads in the order of their steps."""
        batches, played = self._schedule.batches(), Played()
        self._schedule, self._weight = Schedule(self._shapes), 0
        for batch in batches:
            if isinstance(batch[0], Probe):
                played += self._read(batch)
            else:
                with suppress(LaunchRefused):  # The reads that miss these bytes tell of it.
                    self._store(batch)
        gc.collect(0)  # A run pauses the collector, and torch and Triton leave cycles behind.
        return sorted(played, key=lambda pair: pair[0].read.step)

    def _store(self, batch: list[Any]) -> None:
        first, launcher = batch[0], self._launcher
        if isinstance(first, Wipe):
            launcher.wipe(self.pools[first.pool], batch)
        elif isinstance(first, Copy):
            names = first.source_pool, first.pool
            ends = [(self.pools[name], self._shapes[name][first.group]) for name in names]
            launcher.copy(batch, *ends)
        else:
            truth = Truth(self._shapes[first.pool][first.group], self._seed, launcher.place)
            launcher.write(self.pools[first.pool], truth, batch)

    def _read(self, probes: list[Probe]) -> Played:
        first, reads = probes[0], [probe.read for probe in probes]
        shape = self._shapes[first.pool][first.read.group].windowed(first.window)
        truth = Truth(shape, self._seed, self._launcher.place)
        try:
            got, due, counts, masked = self._launcher.read(self.pools[first.pool], truth, reads)
        except LaunchRefused as refusal:
            if len(probes) == 1:
                return [(first, Outcome(refusal=str(refusal)))]
            half = len(probes) // 2  # One bad address must not spoil the others' reads.
            return self._read(probes[:half]) + self._read(probes[half:])
        firsts = np.cumsum([0, *counts[:-1]])
        missed = np.add.reduceat(misses(got, due).cpu().numpy(), firsts).tolist()
        row, error = got[0].numel(), float((got - due).norm() / due.norm())
        return [
            (probe, Outcome(count * row, nonfinite, wrong, None, masked, error))
            for probe, count, (nonfinite, wrong) in zip(probes, counts, missed, strict=True)
        ]


def misses(got: torch.Tensor, due: torch.Tensor) -> torch.Tensor:
    """Count the non-finite and the wrong outputs for each entry of the first dimension."""
    allowed = TOLERANCE * due.square().mean(dim=-1, keepdim=True).sqrt()
    finite = got.isfinite()
    wrong = ~((got - due).abs() <= allowed) & finite  # No output matches a truth that is NaN.
    return torch.stack([(~finite).flatten(1).sum(dim=1), wrong.flatten(1).sum(dim=1)], dim=1)


def play(script: Script, shapes: Shapes, launcher: Launcher, seed: int) -> Played:
    """Play a whole script on new pools. Blocks keep their ids, unless that would take gigabytes."""
    ranks = {pool: {NULL_BLOCK: NULL_BLOCK} for pool in shapes}

    def rank(pool: str, block: int) -> int:
        return ranks[pool].setdefault(block, len(ranks[pool]))

    compact = [_with_blocks(action, shapes, rank) for action in script]
    sizes = {pool: max(blocks) + 1 for pool, blocks in ranks.items()}
    if any(size * shapes[pool][0].stride > MAX_POOL_BYTES for pool, size in sizes.items()):
        script, sizes = compact, {pool: len(blocks) for pool, blocks in ranks.items()}
    stream = Stream(shapes, sizes, launcher, seed)
    return [pair for action in script for pair in stream.add(action)] + stream.flush()


def _with_blocks(action: Action, shapes: Shapes, new: Callable[[str, int], int]) -> Action:
    """Return the action with each block of each pool replaced by what `new` makes of it."""

    def pages(event: Read | Copy, pool: str, old: Blocks) -> Blocks:
        return renumbered(old, event.unit, shapes[pool][event.group].group, lambda b: new(pool, b))

    if isinstance(action, Copy):
        sources = pages(action, action.source_pool, action.sources)
        destinations = pages(action, action.pool, action.destinations)
        return replace(action, sources=sources, destinations=destinations)
    if isinstance(action, Probe):
        read = action.read
        return action._replace(read=replace(read, blocks=pages(read, read.pool, read.blocks)))
    return action._replace(block=new(action.pool, action.block))


def _new_pool(shapes: Sequence[Shape], num_blocks: int, place: str) -> torch.Tensor:
    strides = [shape.stride for shape in shapes]
    size = num_blocks * max(strides) // min(strides), min(strides)
    if place == "cuda":
        return torch.zeros(size, dtype=torch.uint8, device="cuda")
    return torch.from_numpy(np.zeros(size, np.uint8))  # Untouched pages take no memory.
