"""The stand-in GPU: its streams and events, and when the work on them happens.

Kernels and torch's operations run at once, in the order of their issue. Transfers land when the
simulator says, or when something waits for them. Whether the engine would have been safe under any
other timing is for the sanitizer to judge, from the Record and Wait events.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import torch

from sim.engines.device.kernels import Kernels
from sim.engines.device.log import Log
from sim.engines.device.pages import Pages, Ranges
from sim.engines.device.sources import Sources
from sim.engines.device.threads import Threads
from sim.engines.device.triton_c import Launch, watch
from sim.trace.events import COMPUTE, COPY, DEVICE, SCHEDULER, Record, Wait

CPU = torch.device("cpu")
MOST_POLLS = 100
"""An engine that asks so often in one step is waiting in a loop."""


@dataclass(eq=False)
class Job:
    """This work lands in step `due`, but not before the jobs that it follows."""

    run: Callable[[], None] | None
    after: Sequence["Job"]
    due: int
    has_landed: bool = False

    def land(self) -> None:
        if not self.has_landed:
            for job in self.after:
                job.land()
            self.has_landed, self.after = True, ()
            if self.run:
                self.run()


class Fate(NamedTuple):
    """A scenario may settle how a load fares."""

    steps: int | None = None
    fails: bool = False


class _Here(threading.local):
    """Each thread has its own."""

    stream: "Stream | None" = None
    is_in_connector = False


here = _Here()


class Gpu:
    current: ClassVar["Gpu"]
    """The engine's code is working on this one."""

    def __init__(self, pool: str = DEVICE, stream: str = COMPUTE) -> None:
        self.pool, self.compute = pool, stream
        self.log = Log()
        self.pages = Pages(self.log)
        self.kernels: Kernels | None = None
        """They belong to the forward pass that is running. At start-up there are none."""
        self.jobs: list[Job] = []
        self.fate_of_load: Callable[[set[int]], Fate] = lambda blocks: Fate()

    def select(self) -> None:
        Gpu.current = self
        watch(self.pages.ranges)

    def begin_run(self, log: Log) -> None:
        self.log, self.kernels, self.jobs = log, None, []
        self.pages.clear(log)

    def land_due(self) -> None:
        for job in self.jobs:
            if job.due <= self.log.step and all(earlier.has_landed for earlier in job.after):
                job.land()
        self.jobs = [job for job in self.jobs if not job.has_landed]

    def later(
        self, stream: "Stream", run: Callable[[], None] | None, steps: int | None = None
    ) -> None:
        """Put work on a stream. On any but the compute stream, it takes its time."""
        if stream.is_compute:
            steps = 0
        elif steps is None:
            # A thread waits for its own work, and a race with it shows only while it does.
            steps = max(self.log.latency(), int(Threads.is_in_one()))
        job = Job(run, stream.pending(), self.log.step + steps)
        if steps or job.after:
            stream.jobs = [job]
            self.jobs.append(job)
        else:
            job.land()

    def run_kernel(self, launch: Launch) -> None:
        stream = Stream.current
        stream.land()
        touched = launch.run()
        if Sources.is_on:
            Sources.note(launch.indirect_stores() + launch.stores)
        if touched is None:
            return
        source = Sources.name(*touched.source)
        if stream.is_compute and not here.is_in_connector:
            self.pages.changed(stream.name, touched.reads, touched.writes, source)
        else:
            self.moved(touched.reads, touched.writes, source)

    def moved(self, reads: Ranges, writes: Ranges, source: str | None) -> None:
        """Tell of a transfer that has been carried out at once. It still ends only later."""
        stream, writes = Stream.current, list(writes)
        fate = self.fate_of_load(self.pages.blocks(writes))
        self.pages.transfer(stream.name, reads, writes, Sources.caller(), fate.fails)
        if fate.fails:
            self.pages.undo(writes)
            self._fail(stream, fate)
        self.pages.landed(stream.name, writes, source)
        self.later(stream, None, fate.steps)

    def copy(
        self,
        sources: Sequence[int],
        targets: Sequence[int],
        sizes: Sequence[int],
        stream: "Stream | None" = None,
    ) -> None:
        """Copy runs of bytes between addresses, as the driver's batched copy does.

        It is as unkind as a GPU may be: it reads the cache early, and all else it does late.
        """
        stream = stream or Stream.current
        name, caller = stream.name, Sources.caller()
        reads, writes = (list(zip(side, sizes, strict=True)) for side in (sources, targets))
        fate = self.fate_of_load(self.pages.blocks(writes))
        self.pages.catch_up(self.compute)
        self.pages.transfer(name, reads, writes, caller, fate.fails)
        if fate.fails:
            self._fail(stream, fate)
        taken: dict[tuple[int, int], bytes] = {}

        def take() -> None:
            taken.update({run: ctypes.string_at(*run) for run in reads if self.pages.holds(run[0])})

        def land() -> None:
            for (source, size), target in zip(reads, targets, strict=True):
                ctypes.memmove(target, taken.get((source, size), source), size)
            self.pages.landed(name, writes, caller)

        self.later(stream, take, 0)
        self.later(stream, land, fate.steps)

    def _fail(self, stream: "Stream", fate: Fate) -> None:
        self.later(stream, None, fate.steps)
        raise RuntimeError("CUDA error: the scenario lets this load fail")

    def record(self, stream: str) -> int | None:
        """Mark a point on a stream, if the run tells of order."""
        log = self.log
        if not log.is_concurrent:
            return None
        self.pages.catch_up(self.compute)
        log.markers += 1
        log.events.append(Record(log.step, self.pool, stream, log.markers))
        return log.markers

    def wait(self, stream: str, marker: int | None) -> None:
        if marker is not None:
            self.pages.catch_up(self.compute)
            self.log.events.append(Wait(self.log.step, self.pool, stream, marker))


class Event:
    """This stands in for `torch.Event`."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.jobs: list[Job] = []
        self.marker: int | None = None
        self._polls = 0

    def record(self, stream: "Stream | None" = None) -> None:
        stream = stream or Stream.current
        self.jobs, self._polls = stream.pending(), 0
        self.marker = Gpu.current.record(stream.name) if Gpu.current.log.is_concurrent else None

    def wait(self, stream: "Stream | None" = None) -> None:
        (stream or Stream.current).wait_event(self)

    def synchronize(self) -> None:
        jobs, marker = self.jobs, self.marker
        _wait_for(jobs)
        Gpu.current.wait(SCHEDULER, marker)
        if self.marker == marker:  # Another thread may have recorded it again.
            self.jobs, self.marker = [], None

    def query(self) -> bool:
        self._polls += 1
        has_ended = self._polls > MOST_POLLS or all(job.has_landed for job in self.jobs)
        if has_ended:
            self.synchronize()
        return has_ended

    def elapsed_time(self, end: "Event") -> float:
        return 1.0


class _Streams(type):
    @property
    def current(cls) -> "Stream":
        """A new thread is on the default stream, which does not wait for the engine's own."""
        return here.stream or Stream.default

    @current.setter
    def current(cls, stream: "Stream") -> None:
        here.stream = stream


class Stream(metaclass=_Streams):
    """This stands in for `torch.Stream`."""

    default: ClassVar["Stream"]
    every: ClassVar[WeakValueDictionary[int, "Stream"]] = WeakValueDictionary()
    """Those that gave out their `cuda_stream` stand under it."""
    device, device_index = CPU, 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.jobs: list[Job] = []
        self.is_compute = False
        self._named: tuple[Log | None, str] = None, ""
        self._outer: list[Stream] = []

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -1

    @property
    def cuda_stream(self) -> int:
        Stream.every[id(self)] = self
        return id(self)

    @property
    def name(self) -> str:
        log = Gpu.current.log
        if self.is_compute:
            return Gpu.current.compute
        if self._named[0] is not log:
            log.streams += 1
            self._named = log, f"{COPY} {log.streams}"
        return self._named[1]

    def pending(self) -> list[Job]:
        return [job for job in self.jobs if not job.has_landed]

    def land(self) -> None:
        while self.jobs:
            self.jobs.pop().land()

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        self.jobs = self.pending() + event.jobs
        if self.is_compute:
            self.land()
        if event.marker is not None:
            Gpu.current.wait(self.name, event.marker)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        self.record_event().synchronize()

    def query(self) -> bool:
        return self.record_event().query()

    def __enter__(self) -> "Stream":
        self._outer.append(Stream.current)
        torch.cuda.set_stream(self)  # type: ignore[arg-type]
        return self

    def __exit__(self, *error: object) -> None:
        torch.cuda.set_stream(self._outer.pop())  # type: ignore[arg-type]


def set_stream(stream: Stream) -> None:
    """What torch's operations have changed until now, they did on the stream that is left."""
    pages = Gpu.current.pages
    if pages.is_watched_closely:
        pages.compare(Stream.current.name, Sources.caller())
    Stream.current = stream


def synchronize(*arguments: Any) -> None:
    """Wait for all work on the GPU."""
    gpu = Gpu.current
    names = [gpu.compute, *(f"{COPY} {number + 1}" for number in range(gpu.log.streams))]
    markers = [gpu.record(name) for name in names]
    _wait_for(list(gpu.jobs))
    for marker in markers:
        gpu.wait(SCHEDULER, marker)


def _wait_for(jobs: Sequence[Job]) -> None:
    Threads.wait_for_the_gpu(lambda: all(job.has_landed for job in jobs))
    for job in jobs:
        job.land()
