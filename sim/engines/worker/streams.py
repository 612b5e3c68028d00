"""The order between streams: what a transfer waits for, and what the scheduler has heard end."""

from collections.abc import Iterator
from itertools import count

from sim.engines.layout import Layout
from sim.engines.step import Transfer
from sim.trace.events import DEVICE, SCHEDULER, Copy, Event, Record, Wait
from sim.trace.names import stream_kind


class Streams:
    def __init__(self, layout: Layout, overlapping: bool, pool: str, compute: str) -> None:
        self._waits_for_compute = layout.policies.load_order
        self._overlapping, self._pool, self._compute = overlapping, pool, compute
        self._markers = (f"{pool} {number}" for number in count())
        self._ends: dict[Transfer, Record] = {}
        self._in_flight: Record | None = None

    def issue(self, transfers: list[Transfer], now: int) -> Iterator[Event]:
        """Call it after the step's zeroing is queued, and before its rows are."""
        yield (queued := self._record(self._compute, now))
        for one in transfers:
            if one.destination_pool == DEVICE and self._waits_for_compute(stream_kind(one.stream)):
                yield Wait(now, self._pool, one.stream, queued.marker)
            pages = one.source_pool, tuple(one.sources), tuple(one.destinations), one.unit
            about = *pages, one.group, one.request, one.start, one.stop, one.failed
            yield Copy(now, one.destination_pool, one.stream, *about)
            self._ends[one] = self._record(one.stream, now)
            yield self._ends[one]

    def hear(self, ended: list[Transfer], now: int) -> list[Event]:
        return [self._synchronize(self._ends.pop(transfer), now) for transfer in ended]

    def drain(self, now: int) -> list[Event]:
        """The scheduler waits for all that compute has queued."""
        return [end := self._record(self._compute, now), self._synchronize(end, now)]

    def end_step(self, now: int) -> list[Event]:
        """With steps in flight, the scheduler waits only for the step before."""
        if not self._overlapping:
            return self.drain(now)
        done, self._in_flight = self._in_flight, self._record(self._compute, now)
        return [self._in_flight, *([self._synchronize(done, now)] if done else [])]

    def _record(self, stream: str, now: int) -> Record:
        return Record(now, self._pool, stream, next(self._markers))

    def _synchronize(self, point: Record, now: int) -> Wait:
        return Wait(now, self._pool, SCHEDULER, point.marker)
