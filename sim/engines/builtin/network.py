"""The streams between pools: each transfer takes its time, as a simpy process."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from sim.config.requests import RequestSpec
from sim.config.schema import Scenario
from sim.engines.step import Step, Transfer
from sim.engines.timeline import Process, Timeline
from sim.trace.events import COPY, NETWORK
from sim.trace.request import Request
from sim.trace.tokens import stable_hash

_UNLISTED = RequestSpec(prompt=((0, 1),), max_tokens=1)


class Shipment(NamedTuple):
    """A load or a store has one transfer for each group."""

    transfers: list[Transfer]
    on_landing: Callable[[Step], None]


class Network:
    """The copy stream delivers in order. On the network, any load may overtake another."""

    def __init__(self, scenario: Scenario, timeline: Timeline) -> None:
        assert scenario.transfer
        self._spec, self._seed, self._listed = scenario.transfer, scenario.seed, scenario.requests
        self._timeline = timeline
        self._streams = count(1)
        self._copy_ends_us = 0
        self._landed: list[Shipment] = []
        self.unheard = 0
        """It counts the shipments that were sent, and that `deliver` has not seen."""

    def new_stream(self) -> str:
        return f"{NETWORK} {next(self._streams)}"

    def is_remote(self, request: Request) -> bool:
        return self._decide(self._own(request).remote, self._spec.remote_share, request, "remote")

    def fails(self, request: Request) -> bool:
        return self._decide(
            self._own(request).load_fails, self._spec.failure_share, request, "fail"
        )

    def send(self, shipment: Shipment, request: Request, stream: str, step: Step) -> None:
        least, most = self._spec.latency[0], self._spec.latency[-1]
        drawn = least + stable_hash(self._seed, request.index, step.index) % (most - least + 1)
        step_us = self._timeline.shortest_step_us
        ends_us = step.time_us + (self._own(request).latency or drawn) * step_us
        if stream == COPY:
            ends_us = self._copy_ends_us = max(ends_us, self._copy_ends_us)
        for transfer in shipment.transfers:
            transfer.step, transfer.stream = step.index, stream
            transfer.last_step = step.index + (ends_us - step.time_us) // step_us
        assert step.traffic
        step.traffic.issued += shipment.transfers
        self.unheard += 1
        self._timeline.env.process(self._carry(shipment, ends_us - step.time_us))

    def deliver(self, step: Step) -> None:
        """The scheduler hears of all that has landed since its last step."""
        assert step.traffic
        landed, self._landed = self._landed, []
        self.unheard -= len(landed)
        for transfers, on_landing in landed:
            for transfer in transfers:
                transfer.last_step = step.index
            step.traffic.landed += transfers
            on_landing(step)

    def _carry(self, shipment: Shipment, duration_us: int) -> Process:
        yield self._timeline.env.timeout(duration_us)
        self._landed.append(shipment)

    def _own(self, request: Request) -> RequestSpec:
        return self._listed[request.index] if self._listed else _UNLISTED

    def _decide(self, given: bool | None, share: float, request: Request, what: str) -> bool:
        if given is not None:
            return given
        return stable_hash(self._seed, request.index, what) < share * (1 << 62)
