"""The run itself is watched for its outline: its size, and its course over time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from sim.report.page.opening import Opening
from sim.report.page.timeline import Timeline
from sim.report.page.touches import blocks_of
from sim.report.page.watching import change_in_use
from sim.sanitizer import Sanitizer
from sim.trace.events import Allocate, Cause, Copy, EndStep, Event, Free, Pool, Start

BLOCKS_NOTED = 256


@dataclass
class Outline:
    """This is what a page needs to know of a whole run."""

    pools: dict[str, Pool] = field(default_factory=dict)
    """The server's own comes first. A run that was refused has none."""
    concurrent: bool = False
    steps: int = 0
    """It counts the steps of all pools together."""
    first: int = -1
    last: int = -1
    after_idle: dict[int, int] = field(default_factory=dict)
    """An idle engine skips steps. This has the next step after each such gap."""
    has_clock: bool = False
    """Listed requests and recordings only count steps, and give no times."""
    tables: int = 0
    """It counts how often a request began a block table in the first group."""
    blocks: dict[tuple[str, int], None] = field(default_factory=dict)
    """These are the first few blocks that were used, in that order."""
    timeline: Timeline = field(default_factory=Timeline)
    opening: Opening | None = None

    @property
    def own_pool(self) -> str:
        return next(iter(self.pools), "")

    def step_after(self, step: int) -> int:
        return self.after_idle.get(step, step + 1)


class OutlineWatcher:
    """It asks for single rows only in the first steps, so it keeps up with a whole trace."""

    row_by_row = True

    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._handlers: dict[type[Event], Callable[[Any], None]] = {
            Allocate: self._allocate,
            Free: self._free,
            Copy: self._copy,
            EndStep: self._end_step,
        }

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        self._outline.pools = {pool.name: pool for pool in start.pools}
        self._outline.concurrent = start.concurrent
        self._outline.opening = self._opening = Opening(start)
        self._own, self._memories = start.pools[0], sanitizer.memories
        self._in_use = [0] * len(self._own.groups)
        self._finishing: list[tuple[int, int]] = []

    def see(self, event: Event) -> None:
        if self.row_by_row:
            self.row_by_row = self._opening.keep(event)
        if handler := self._handlers.get(type(event)):
            handler(event)
        elif event.pool == self._own.name:
            self._outline.timeline.count(event, self._own)

    def _allocate(self, event: Allocate) -> None:
        outline, ownership = self._outline, self._memories[event.pool].ownership
        if event.pool == self._own.name:
            self._in_use[event.group] += change_in_use(event, ownership)
        outline.tables += event.group == event.column == 0
        if len(outline.blocks) < BLOCKS_NOTED:
            blocks = islice(filter(None, event.blocks), BLOCKS_NOTED)
            outline.blocks |= {(event.pool, block): None for block in blocks}

    def _free(self, event: Free) -> None:
        if event.pool != self._own.name:
            return
        change = change_in_use(event, self._memories[event.pool].ownership)
        if event.cause is Cause.FINISHED:  # The step's batch still ran on these blocks.
            self._finishing.append((event.group, change))
        else:
            self._in_use[event.group] += change

    def _copy(self, copy: Copy) -> None:
        outline = self._outline
        if copy.is_transfer and len(outline.blocks) < BLOCKS_NOTED:
            ends = blocks_of(copy, outline.pools)
            outline.blocks |= {(pool, b): None for pool, b in ends if b and pool == copy.pool}

    def _end_step(self, end: EndStep) -> None:
        outline = self._outline
        if not outline.steps:
            outline.first = end.step
        if end.step > outline.last + 1:
            outline.after_idle[outline.last] = end.step
        outline.steps += 1
        outline.last = max(outline.last, end.step)
        outline.has_clock |= end.time_us > end.step
        if end.pool == self._own.name:
            outline.timeline.end_step(end.step, self._in_use)
        while self._finishing:
            group, change = self._finishing.pop()
            self._in_use[group] += change
