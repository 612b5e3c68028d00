"""The network between a prefill node and a decode node, on which the simulator lands each read."""

import ctypes
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.engines.device.gpu import Gpu
from sim.engines.device.log import Log
from sim.engines.device.sources import Sources
from sim.trace.events import NETWORK, SCHEDULER
from sim.trace.tokens import stable_hash

_UNLISTED = RequestSpec(prompt=((0, 1),), max_tokens=1)


class End(NamedTuple):
    """A read begins or ends in these bytes, each run of which is an address and a size."""

    gpu: Gpu
    runs: Sequence[tuple[int, int]]


@dataclass(eq=False)
class Load:
    """These are the reads of one request into one GPU.

    Reads from several ranks fill different heads of the same blocks. Events tell only of whole
    blocks, so they share a stream, which has ended when each of them is known to have.
    """

    stream: str
    marker: int | None = None
    unheard: set["Read"] = field(default_factory=set)


@dataclass(eq=False)
class Read:
    request: int
    """This is the request's index."""
    source: End
    target: End
    notify: Callable[["Read"], None]
    """It is called once all bytes have arrived."""
    due: int = 0
    fails: bool = False
    has_landed: bool = False
    caller: str | None = None


class Network:
    def __init__(self, scenario: Scenario, log: Log) -> None:
        assert scenario.transfer
        self._spec, self._seed, self._listed = scenario.transfer, scenario.seed, scenario.requests
        self._log, self._streams = log, 0
        self._loads: dict[tuple[int, Gpu], Load] = {}
        self._posted: defaultdict[int, int] = defaultdict(int)
        """It counts each request's reads."""
        self.in_flight: list[Read] = []

    def is_remote(self, request: int) -> bool:
        return self._decide(self._own(request).remote, self._spec.remote_share, request, "remote")

    def post(self, read: Read) -> None:
        """A request's first read takes its latency, and those of other ranks may overtake it."""
        spec, request, own = self._spec, read.request, self._own(read.request)
        number, least, most = self._posted[request], spec.latency[0], spec.latency[-1]
        self._posted[request] += 1
        steps = own.latency or least + self._draw(most - least + 1, request, "latency")
        if number:
            steps -= self._draw(steps, request, number)
        reads = max(spec.tensor_parallel_size, spec.decode_tensor_parallel_size)
        is_doomed = self._decide(own.load_fails, spec.failure_share, request, "fail")
        read.fails = is_doomed and number == self._draw(reads, request, "rank")
        read.due, read.caller = self._log.step + steps, Sources.caller()
        source, target = read.source, read.target
        if (load := self._loads.get((request, target.gpu))) is None:
            self._streams += 1
            load = self._loads[request, target.gpu] = Load(f"{NETWORK} {self._streams}")
        source.gpu.pages.transfer(load.stream, source.runs, (), read.caller, read.fails)
        target.gpu.pages.transfer(load.stream, (), target.runs, read.caller, read.fails)
        load.marker = target.gpu.record(load.stream)
        load.unheard.add(read)
        self.in_flight.append(read)

    def land_due(self) -> list[Read]:
        """Move the bytes of the reads that are due, and return these reads."""
        due = [read for read in self.in_flight if read.due <= self._log.step]
        for read in due:
            self.in_flight.remove(read)
            self._land(read)
        return due

    def hear(self, read: Read) -> None:
        """An engine learns that a read has ended."""
        key = read.request, read.target.gpu
        if load := self._loads.get(key):
            load.unheard.discard(read)
            if not load.unheard:
                read.target.gpu.wait(SCHEDULER, self._loads.pop(key).marker)

    def _land(self, read: Read) -> None:
        """A read that fails has moved nothing, or its first half."""
        runs, gpu = read.target.runs, read.target.gpu
        if read.fails:
            runs = runs[: len(runs) // 2 * self._draw(2, read.request, "half")]
        for (target, size), (source, _) in zip(runs, read.source.runs, strict=False):
            ctypes.memmove(target, source, size)
        gpu.pages.landed(self._loads[read.request, gpu].stream, runs, read.caller)
        read.has_landed = True
        if not read.fails:
            read.notify(read)

    def _own(self, request: int) -> RequestSpec:
        return self._listed[request] if self._listed else _UNLISTED

    def _draw(self, choices: int, request: int, what: object) -> int:
        return stable_hash(self._seed, request, what) % choices

    def _decide(self, given: bool | None, share: float, request: int, what: str) -> bool:
        drawn = stable_hash(self._seed, request, what) < share * (1 << 62)
        return drawn if given is None else given
