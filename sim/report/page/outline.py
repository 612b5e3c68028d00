"""The run itself is watched for its outline: its size, its course over time and its first steps."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from weakref import proxy

from msgspec.structs import replace

from sim.report.page.touches import Json, blocks_of
from sim.sanitizer import Sanitizer
from sim.sanitizer.ownership import Holding, Ownership
from sim.search.runner import Watcher
from sim.trace import events
from sim.trace.events import Allocate, Copy, EndStep, Event, Free, Pool, Start, TableEdit, Zero
from sim.trace.request import Request

BLOCKS_NOTED = 256
MAX_BUCKETS = 480
EVENTS_KEPT = 10_000
"""An event with many blocks counts as several."""
SMALL_POOL = 1 << 14
"""The kept steps use no block beyond this, so their replay costs the same on a pool of any size."""
_SUMS = ("preemptions", "prompt_tokens", "hit_tokens", "zeroed")
_OUTLINED = {Allocate, Free, Copy, EndStep, Zero, events.Admit, events.Preempt, events.Finish}


class Outline:
    """It asks for single rows only in the first steps, so it keeps up with a whole trace."""

    def __init__(self) -> None:
        self.row_by_row, self.may_ask_later = True, False
        self.pools: dict[str, Pool] = {}
        """A run that was refused has none."""
        self.own_pool, self.concurrent = "", False
        self.steps, self.first, self.last = 0, -1, -1
        """The steps of all pools are counted together."""
        self.has_clock = False
        """Listed requests and recordings only count steps, and give no times."""
        self.tables = 0
        """It counts how often a request began a block table in the first group."""
        self.blocks: dict[tuple[str, int], None] = {}
        """These are the first few blocks that were used, in that order."""
        self.timeline = Timeline()
        self._after_idle: dict[int, int] = {}

    def step_after(self, step: int) -> int:
        """An idle engine skips steps."""
        return self._after_idle.get(step, step + 1)

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        self.pools = {pool.name: pool for pool in start.pools}
        self.own_pool, self.concurrent, self.opening = start.pool, start.concurrent, Opening(start)
        self.timeline.start(self.pools[start.pool], sanitizer.memories[start.pool].ownership)

    def see(self, event: Event) -> None:
        if self.row_by_row:
            self.row_by_row = self.opening.keep(event)
        if type(event) not in _OUTLINED:
            return
        if event.pool == self.own_pool:
            self.timeline.see(event)
        if isinstance(event, EndStep):
            self._end_step(event)
        elif isinstance(event, Allocate):
            self.tables += event.group == event.column == 0
            if len(self.blocks) < BLOCKS_NOTED:
                blocks = islice(filter(None, event.blocks), BLOCKS_NOTED)
                self.blocks |= {(event.pool, block): None for block in blocks}
        elif isinstance(event, Copy) and event.is_transfer and len(self.blocks) < BLOCKS_NOTED:
            ends = blocks_of(event, self.pools)
            self.blocks |= {(pool, b): None for pool, b in ends if b and pool == event.pool}

    def _end_step(self, end: EndStep) -> None:
        if not self.steps:
            self.first = end.step
        if end.step > self.last + 1:
            self._after_idle[self.last] = end.step
        self.steps, self.last = self.steps + 1, max(self.last, end.step)
        self.has_clock |= end.time_us > end.step


@dataclass(slots=True)
class _Bucket:
    in_use: list[int] = field(default_factory=list)
    """It counts each group's blocks in the bucket's fullest step."""
    sums: Counter[str] = field(default_factory=Counter)

    def add(self, other: "_Bucket") -> None:
        if not self.in_use or sum(other.in_use) > sum(self.in_use):
            self.in_use = other.in_use.copy()
        if other.sums:
            self.sums.update(other.sums)


class Timeline:
    """The charts show the course of the server's own pool, in a bounded number of buckets."""

    def __init__(self) -> None:
        self._width, self._step = 1, _Bucket()
        self._buckets: dict[int, _Bucket] = defaultdict(_Bucket)
        self._finer: dict[int, dict[int, _Bucket]] = {}
        """These are the buckets of each earlier width, which show the start in more detail."""
        self._resuming: set[Request] = set()

    def start(self, pool: Pool, ownership: Ownership) -> None:
        self._num_blocks, self._held = pool.num_blocks, [0] * len(pool.groups)
        self._step.in_use = self._held.copy()
        self._ownership = proxy(ownership)  # It is as large as the pool, and ends with the run.

    def see(self, event: Event) -> None:
        in_use, sums = self._step.in_use, self._step.sums
        if isinstance(event, EndStep):
            while event.step >= self._width * MAX_BUCKETS:
                self._widen()
            self._buckets[event.step // self._width].add(self._step)
            in_use[:] = self._held
            sums.clear()
        elif isinstance(event, TableEdit):
            change = change_in_use(event, self._ownership)
            self._held[event.group] += change
            # The step's batch still ran on the blocks of a request that it finished.
            if not (isinstance(event, Free) and event.cause is events.Cause.FINISHED):
                in_use[event.group] += change
        elif isinstance(event, Zero) and len(event.blocks) < self._num_blocks:
            sums["zeroed"] += len(event.blocks)  # Start-up may clear the whole pool.
        elif isinstance(event, events.Preempt):
            sums["preemptions"] += not event.load_failed
            self._resuming.add(event.request)
        elif isinstance(event, events.Admit) and event.request not in self._resuming:
            sums.update(prompt_tokens=event.request.prompt_length, hit_tokens=event.hit)
        elif isinstance(event, events.Finish):
            self._resuming.discard(event.request)

    @property
    def peak(self) -> int:
        return max((sum(bucket.in_use) for bucket in self._buckets.values()), default=0)

    def to_json(self, last_step: int | None = None) -> Json:
        """Return the whole run, or its steps up to `last_step` in the finest buckets there are."""
        width, kept = self._width, self._buckets
        if last_step is not None:
            finer = (one for one in self._finer.items() if last_step < one[0] * MAX_BUCKETS)
            width, kept = next(finer, (width, kept))
        buckets = [
            {"step": place * width, "in_use": bucket.in_use}
            | {name: bucket.sums[name] for name in _SUMS}
            for place, bucket in sorted(kept.items())
            if last_step is None or place * width <= last_step
        ]
        return {"width": width, "buckets": buckets}

    def _widen(self) -> None:
        narrow, self._buckets = self._buckets, defaultdict(_Bucket)
        self._finer[self._width] = narrow
        self._width *= 2
        for place, bucket in narrow.items():
            self._buckets[place // 2].add(bucket)


class Opening:
    """The first steps of a run are kept, so that most pages need not run the engine again."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._events: list[tuple[Event, Event | None]] = []
        """Each event comes with what it does to the small pool, if it does anything."""
        self._room = EVENTS_KEPT
        self.steps, self.last_step = 0, -1
        """So many steps are kept whole, and this is the highest of them."""

    def keep(self, event: Event) -> bool:
        """Keep the next event if that is possible, and say whether it was."""
        if isinstance(event, events.DecodeRun):  # The steps so far lack its rows.
            self.steps, self.last_step = 0, -1
            return False
        applied = event if isinstance(event, TableEdit | events.Work) else None
        if isinstance(event, events.Garbage | Zero):  # At start-up, these cover the whole pool.
            applied = replace(event, blocks=tuple(filter(SMALL_POOL.__gt__, event.blocks)))
        blocks = getattr(applied or event, "blocks", None) or ()
        blocks = event.sources + event.destinations if isinstance(event, Copy) else blocks
        if isinstance(event, events.Transfer | events.Load):
            blocks = (
                (event.block,) if isinstance(event, events.Load) else event.reads + event.writes
            )
        self._room -= 1 + len(blocks) // 16
        if self._room < 0 or (applied and max(blocks, default=0) >= SMALL_POOL):
            return False
        self._events.append((event, applied))
        if isinstance(event, EndStep):
            self.steps, self.last_step = self.steps + 1, max(self.last_step, event.step)
        return True

    def replay(self, watcher: Watcher) -> None:
        start = self._start
        pools = (replace(pool, num_blocks=min(pool.num_blocks, SMALL_POOL)) for pool in start.pools)
        sanitizer = Sanitizer(Start(0, start.pool, tuple(pools)))
        watcher.start(start, sanitizer)
        for event, applied in self._events:
            if applied:
                sanitizer.apply(applied)
            watcher.see(event)


def change_in_use(edit: TableEdit, ownership: Ownership) -> int:
    """Return by how much an edit, which is already applied, changed the count of held blocks."""
    holders = map(ownership.holder.__getitem__, filter(None, edit.blocks))
    if isinstance(edit, Allocate):
        return [*map(type, holders)].count(Holding)
    return -[*holders].count(None)
