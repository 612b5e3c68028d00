"""The watchers of this package share this way to follow a replay, one step at a time."""

import gc
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from sim.report.page.streams import Action, StreamOrder
from sim.sanitizer import Sanitizer
from sim.sanitizer.memory import Memory
from sim.sanitizer.ownership import Holding, Ownership
from sim.search.runner import Watcher
from sim.trace.events import Allocate, EndStep, Event, Start, TableEdit

Replay = Callable[[Watcher], object]
"""It makes the same run once more, without the kernels and without stopping at a finding."""


class SeenEnough(Exception):
    """A watcher raises this to end a replay early."""


def release_last_run() -> None:
    """Free the last run's engine and sanitizer, which are as large as the pool and lie in cycles.

    A run pauses the collector, so its objects are young, and the older ones need no look.
    """
    gc.collect(1)


class StepWatcher(ABC):
    """It gathers the events of each step, and hands them to `end_step`."""

    row_by_row = False

    def __init__(self, last_step: int) -> None:
        self.last_step = last_step
        """It wants to see nothing after this step."""
        self.now = -1
        """This is the highest step that any pool has ended."""
        self.memories: dict[str, Memory] = {}
        self.in_use: Counter[str] = Counter()
        """It counts the blocks of each pool that are in a table."""

    def watch(self, replay: Replay, steps: int) -> None:
        """Follow no more steps than the run had, since a faulty engine may crash after them."""
        self._steps_left = steps
        with suppress(SeenEnough):
            replay(self)
        self.memories = {}  # The watcher may outlive the replay, and these must not.

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        self.own_pool, self.pools = start.pool, {pool.name: pool for pool in start.pools}
        self.memories, self.order = sanitizer.memories, StreamOrder(start.concurrent)

    def see(self, event: Event) -> None:
        if isinstance(event, TableEdit):
            self.in_use[event.pool] += change_in_use(event, self.memories[event.pool].ownership)
        self.order.follow(event)
        if isinstance(event, EndStep):
            self.now = max(self.now, event.step)
            self._steps_left -= 1
            if self.now <= self.last_step:
                self.end_step(event, self.order.pop_actions())
            if self.now > self.last_step or not self._steps_left:
                raise SeenEnough

    @abstractmethod
    def end_step(self, end: EndStep, actions: list[Action]) -> None: ...


def change_in_use(edit: TableEdit, ownership: Ownership) -> int:
    """Return by how much an edit, which is already applied, changed the count of held blocks."""
    holders = map(ownership.holder.__getitem__, filter(None, edit.blocks))
    if isinstance(edit, Allocate):
        return [*map(type, holders)].count(Holding)
    return -[*holders].count(None)
