"""Streams and events that tell of their order, and end a copy when the scenario's latency says.

All work is done as it is issued. The sanitizer judges races by clocks, so timing matters only for
what SGLang hears when it asks whether an event has happened. A copy also ends once the scheduler
has waited for anything that comes after it, such as the pass that reads what it loads.
"""

from typing import Any, ClassVar, NamedTuple

import torch

from sim.engines.device.log import Log
from sim.engines.device.patching import override
from sim.trace.events import DEVICE, SCHEDULER, Record, Wait


class _Copy(NamedTuple):
    number: int
    """It counts the copies of one stream."""
    due: int
    """It has ended once this step begins."""


class Stream:
    log: ClassVar[Log] = Log()
    """It is that of the engine that is running."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.name = "default"
        self.follows: dict[Stream, _Copy] = {}
        """Its next work comes after this copy of each stream."""
        self.copies = self.ended = 0

    def take_time(self) -> None:
        self.copies += 1
        earlier = (copy.due for stream, copy in self.follows.items() if copy.number > stream.ended)
        self.follows[self] = _Copy(self.copies, max([self.log.step + self.log.latency(), *earlier]))

    def record_event(self, event: "Event | None" = None) -> "Event":
        (event := event or Event()).record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, other: "Stream") -> None:
        self.wait_event(other.record_event())

    def synchronize(self) -> None:
        self.record_event().synchronize()


class Event:
    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._stream: Stream | None = None
        self._follows: dict[Stream, _Copy] = {}
        self._marker = 0

    def record(self, stream: Stream | None = None) -> None:
        log, self._stream = Stream.log, stream or current_stream()
        self._follows = dict(self._stream.follows)
        if log.is_concurrent:
            self._marker = log.markers = log.markers + 1
            log.events.append(Record(log.step, DEVICE, self._stream.name, self._marker))

    def wait(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        for other, copy in self._follows.items():
            stream.follows[other] = max(copy, stream.follows.get(other, copy))
        self._tell(stream.name)

    def query(self) -> bool:
        pending = (copy for stream, copy in self._follows.items() if copy.number > stream.ended)
        if has_happened := all(Stream.log.step >= copy.due for copy in pending):
            self.synchronize()
        return has_happened

    def synchronize(self) -> None:
        self._tell(SCHEDULER)
        self._marker = 0
        for stream, copy in self._follows.items():
            stream.ended = max(stream.ended, copy.number)

    def elapsed_time(self, other: "Event") -> float:
        return 1.0

    def _tell(self, stream: str) -> None:
        if self._marker:
            Stream.log.events.append(Wait(Stream.log.step, DEVICE, stream, self._marker))


def current_stream() -> Stream:
    stream: Any = torch.cpu.current_stream()
    assert isinstance(stream, Stream)
    return stream


def install() -> None:
    default = Stream()
    override(torch.cpu, Stream=Stream, Event=Event)
    override(torch.cpu, _current_stream=default, _default_cpu_stream=default)


def name_streams(*owners: object) -> None:
    """Call each stream as its owner does, so that `device_to_host_stream` is "device to host"."""
    for owner in owners:
        for name, value in getattr(owner, "__dict__", {}).items():
            if isinstance(value, Stream) and value.name == "default":
                value.name = name.removesuffix("_stream").replace("_", " ")
