"""This module follows the work on each stream, from its issue until the scheduler hears it end."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from sim.report.page.touches import blocks_of
from sim.report.page.words import Json, Verb, name_of
from sim.trace.events import SCHEDULER, Access, Copy, Event, Pool, Record, Wait, Work, Zero
from sim.trace.names import stream_kind, transfer_verb

BLOCKS_NOTED = 64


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


class StreamOrder:
    def __init__(self, concurrent: bool) -> None:
        self._concurrent, self._numbers = concurrent, count()
        self._actions: list[Action] = []
        self._unheard: dict[str, deque[tuple[int, Work]]] = defaultdict(deque)
        self._markers: dict[int | str, Marker] = {}
        self._awaited: dict[str, Marker] = {}

    def follow(self, event: Event) -> None:
        if not (self._concurrent and isinstance(event, Work)):
            self._actions.append(Action(event))
        elif isinstance(event, Record):
            queued = self._unheard.get(event.stream)
            last = queued[-1][1] if queued else None
            self._markers[event.marker] = Marker(event.stream, next(self._numbers), last)
        elif not isinstance(event, Wait):
            self._unheard[event.stream].append((next(self._numbers), event))
            self._actions.append(Action(event, awaited=self._awaited.pop(event.stream, None)))
        elif event.marker in self._markers and event.stream == SCHEDULER:
            self._hear(event, self._markers.pop(event.marker))
        elif event.marker in self._markers:
            self._awaited[event.stream] = self._markers[event.marker]

    def pop_actions(self) -> list[Action]:
        """Return the actions since the last call."""
        actions, self._actions = self._actions, []
        return actions

    def transfers_in_flight(self) -> Iterator[Copy]:
        unheard = (work for queued in self._unheard.values() for _, work in queued)
        return (work for work in unheard if isinstance(work, Copy) and work.is_transfer)

    def _hear(self, wait: Wait, marker: Marker) -> None:
        """Waits that follow each other directly become one action."""
        ended = [*self._actions.pop().ended] if self._actions and self._actions[-1].ended else []
        queued = self._unheard[marker.stream]
        while queued and queued[0][0] < marker.number:
            ended.append(queued.popleft()[1])
        if not queued:  # A stream of the network is used once.
            del self._unheard[marker.stream]
        self._actions.append(Action(wait, tuple(ended)))


class Jobs:
    """The page draws a bar for each job. A step's rows are one job, and so is a request's load."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self.jobs: list[Json] = []
        self._unheard: dict[int, Json] = {}
        """It has the job of each piece of work, by the `id` of that event."""

    def note(self, action: Action, step: int, is_drawn: bool) -> None:
        event = action.event
        for work in action.ended:
            self._unheard.pop(id(work), {}).setdefault("heard", step)
        if not (is_drawn and isinstance(event, Access | Zero | Copy)):
            return
        about = {"step": step, **self._describe(event)}
        if not (self.jobs and about.items() <= self.jobs[-1].items()):
            self.jobs.append({"id": len(self.jobs), **about, "blocks": {}})
        job = self._unheard[id(event)] = self.jobs[-1]
        if action.awaited and (earlier := self._unheard.get(id(action.awaited.work))):
            job["after"] = earlier["id"]
        for pool, block in blocks_of(event, self._pools):
            noted = job["blocks"].setdefault(pool, [])
            if len(noted) < BLOCKS_NOTED and block not in noted:
                noted.append(block)

    def _describe(self, event: Access | Zero | Copy) -> Json:
        """A job on the stream of a pool's forward pass names that pool, and others their stream."""
        pool = self._pools[event.pool]
        is_forward = pool.tiles and event.stream == pool.stream
        place = {"pool": pool.name} if is_forward else {"stream": stream_kind(event.stream)}
        if isinstance(event, Copy) and event.is_transfer:
            whose = {"request": event.request and name_of(event.request), "failed": event.failed}
            return {**place, **whose, "verb": transfer_verb(event, self._pools)}
        return {**place, "verb": {Zero: Verb.ZERO, Copy: Verb.COPY}.get(type(event), Verb.ROWS)}
