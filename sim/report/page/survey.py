"""The first pass over a run: its size, and its course over time."""

from collections.abc import Mapping

from sim.engines.step import Step
from sim.report.page.timeline import Timeline
from sim.report.page.touches import moved
from sim.search.runner import PoolView
from sim.trace.ops import DEVICE, Op, Release, Take, Transfer

_BLOCKS_NOTED = 256


class Survey:
    """It keeps up with a whole trace: the engine dozes, and nothing is kept for each block."""

    lockstep = False

    def __init__(self) -> None:
        self.pools: Mapping[str, PoolView] = {}
        self.timeline = Timeline()
        self.steps = 0
        """Of all pools together."""
        self.first = self.last = -1
        self.requests = 0
        self.blocks: dict[tuple[str, int], None] = {}
        """The first few that were taken, in that order."""
        self._after_idle: dict[int, int] = {}
        self._in_use: dict[str, list[int]] = {}
        self._finishing: list[tuple[list[int], int, int]] = []

    def start(self, pools: Mapping[str, PoolView]) -> None:
        self.pools = pools
        self._in_use = {name: [0] * len(pool.groups) for name, pool in pools.items()}

    def op(self, pool: str, op: Op) -> None:
        if isinstance(op, Take):
            self._in_use[pool][op.group] += self._held_by(1, pool, op.blocks)
            if len(self.blocks) < _BLOCKS_NOTED:
                self.blocks |= {(pool, block): None for block in op.blocks[:_BLOCKS_NOTED] if block}
        elif isinstance(op, Transfer) and len(self.blocks) < _BLOCKS_NOTED:
            filled = moved(op, pool, self.pools[pool].groups)
            self.blocks |= {(pool, touch.block): None for touch in filled if touch.block}
        elif isinstance(op, Release):
            freed = self._held_by(0, pool, op.blocks)
            if op.cause == "finished":  # The batch still ran on these.
                self._finishing.append((self._in_use[pool], op.group, freed))
            else:
                self._in_use[pool][op.group] -= freed

    def step(self, step: Step) -> None:
        if step.index > self.last + 1:
            self._after_idle[self.last] = step.index
        self.first = step.index if self.first < 0 else self.first
        self.last = max(self.last, step.index)
        self.steps += 1
        self.requests += sum(row.admitted for row in step.rows)
        if step.pool == DEVICE:
            self.timeline.count(step, self._in_use[DEVICE].copy())
        for in_use, group, freed in self._finishing:
            in_use[group] -= freed
        self._finishing.clear()

    def step_after(self, index: int) -> int:
        """An idle engine skips steps."""
        return self._after_idle.get(index, index + 1)

    def _held_by(self, holders: int, pool: str, blocks: list[int]) -> int:
        of = self.pools[pool].sanitizer.ownership.holders
        return sum(len(of[block]) == holders for block in blocks if block)
