"""The watchers of this package share this way to follow a replay, one step at a time."""

import gc
from abc import ABC, abstractmethod
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

from sim.findings import Finding
from sim.report.facts import Fact
from sim.report.page.outline import Outline, change_in_use
from sim.report.page.touches import is_transfer
from sim.result import Result
from sim.sanitizer import Sanitizer
from sim.sanitizer.memory import Memory
from sim.search.runner import Watcher
from sim.trace.events import (
    SCHEDULER,
    Copy,
    EndStep,
    Event,
    Load,
    Record,
    Start,
    TableEdit,
    Transfer,
    Wait,
    Work,
)


@dataclass(frozen=True)
class Side:
    """This is the run of one design."""

    label: str
    result: Result
    outline: Outline
    replay: Callable[[Watcher], object]
    """It makes the same run once more, without the kernels and without stopping at a finding."""
    facts: Sequence[Fact]
    settings: Sequence[str] = ()
    """These set it apart from the other side."""
    caveat: str | None = None
    """It says why a clean run of this side is no plain yes."""
    test_pool: str | None = None
    """If the run's pool is not the one that the user asked about, this gives both sizes."""
    package: str | None = None
    """A real engine's code lies in this folder, which for a checkout is kvsan's copy."""

    @property
    def findings(self) -> list[Finding]:
        """Return the findings with the name of their pool, even if that is the server's own."""
        own = self.outline.own_pool
        return [replace(finding, pool=finding.pool or own) for finding in self.result.findings]


class Marker(NamedTuple):
    """A Record came after this work on this stream, and before all work of a higher number."""

    stream: str
    number: int
    work: Work | None


class Action(NamedTuple):
    """This is an event, with what the Records and Waits before it say of it."""

    event: Event
    ended: tuple[Work, ...] = ()
    """The event is a Wait by which the scheduler hears this work end."""
    awaited: Marker | None = None
    """The event is the first work on its stream after a Wait for this marker."""


class _SeenEnough(Exception):
    """A watcher raises this to end a replay early."""


class StepWatcher(ABC):
    """It gathers the actions of each step, and hands them to `end_step`."""

    row_by_row, may_ask_later = False, True

    def __init__(self, side: Side, last_step: int) -> None:
        """It wants to see nothing after `last_step`."""
        self._replay, self._last_step, self._steps_left = side.replay, last_step, side.outline.steps
        self.outline = side.outline
        self.pools, self.own_pool = side.outline.pools, side.outline.own_pool
        self.now = -1
        """This is the highest step that any pool has ended."""
        self.memories: dict[str, Memory] = {}
        self.in_use: Counter[str] = Counter()
        """It counts the blocks of each pool that are in a table."""
        self._step: list[Action] = []
        self._numbers = count()
        self._unheard: dict[str, deque[tuple[int, Work]]] = defaultdict(deque)
        """It has the work on each stream, from its issue until the scheduler hears it end."""
        self._markers: dict[int | str, Marker] = {}
        self._awaited: dict[str, Marker] = {}

    def watch(self) -> None:
        """Follow no more steps than the run had, since a faulty engine may crash after them."""
        if not self.outline.steps or self._last_step < self.outline.first:
            return
        opening = self.outline.opening
        with suppress(_SeenEnough):
            if opening.steps == self.outline.steps or opening.last_step > self._last_step:
                opening.replay(self)
            else:
                release_last_run()
                self._replay(self)
        self.memories = {}  # The watcher may outlive the replay, and these must not.

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        self.memories = sanitizer.memories

    def see(self, event: Event) -> None:
        if isinstance(event, TableEdit):
            self.in_use[event.pool] += change_in_use(event, self.memories[event.pool].ownership)
        if self.outline.concurrent and isinstance(event, Work) and not isinstance(event, Load):
            self._follow(event)
        else:
            self._step.append(Action(event))
        if isinstance(event, EndStep):
            self.now = max(self.now, event.step)
            self._steps_left -= 1
            if self.now <= self._last_step:
                self.end_step(event, self._step)
            self._step = []
            if self.now > self._last_step or not self._steps_left:
                raise _SeenEnough

    @abstractmethod
    def end_step(self, end: EndStep, actions: list[Action]) -> None: ...

    def transfers_in_flight(self) -> Iterator[Copy | Transfer]:
        unheard = (work for queued in self._unheard.values() for _, work in queued)
        return (work for work in unheard if is_transfer(work))

    def _follow(self, work: Work) -> None:
        if isinstance(work, Record):
            queued = self._unheard.get(work.stream)
            last = queued[-1][1] if queued else None
            self._markers[work.marker] = Marker(work.stream, next(self._numbers), last)
        elif not isinstance(work, Wait):
            self._unheard[work.stream].append((next(self._numbers), work))
            self._step.append(Action(work, awaited=self._awaited.pop(work.stream, None)))
        elif work.marker in self._markers and work.stream == SCHEDULER:
            self._hear(work, self._markers.pop(work.marker))
        elif work.marker in self._markers:
            self._awaited[work.stream] = self._markers[work.marker]

    def _hear(self, wait: Wait, marker: Marker) -> None:
        """Waits that follow each other directly become one action."""
        ended = [*self._step.pop().ended] if self._step and self._step[-1].ended else []
        queued = self._unheard[marker.stream]
        while queued and queued[0][0] < marker.number:
            ended.append(queued.popleft()[1])
        if not queued:  # A stream of the network is used once.
            del self._unheard[marker.stream]
        self._step.append(Action(wait, tuple(ended)))


def release_last_run() -> None:
    """Free the last run's engine and sanitizer, which are as large as the pool and lie in cycles.

    A run pauses the collector, so its objects are young, and the older ones need no look.
    """
    gc.collect(1)
