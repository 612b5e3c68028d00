"""One node's main loop: simpy processes for the clients and for the steps."""

from collections.abc import Iterable, Iterator
from math import inf
from operator import attrgetter
from typing import Generic, TypeVar

from sim.caches.groups import ceil_div
from sim.config.schema import Scenario
from sim.engines.core import Steppable
from sim.engines.model import step_cost_us
from sim.engines.step import Step
from sim.engines.timeline import Process, Timeline
from sim.engines.watchdog import Watchdog
from sim.errors import EngineCrash
from sim.trace.events import DEVICE
from sim.trace.request import Request

AnyCore = TypeVar("AnyCore", bound=Steppable, covariant=True)
PATIENCE_STEPS = 10_000
"""A stuck request is no stall yet if an abort or an arrival within this many steps may free it."""


class Engine(Generic[AnyCore]):
    def __init__(
        self, scenario: Scenario, core: AnyCore, timeline: Timeline, pool: str = DEVICE
    ) -> None:
        config = self._config = scenario.config
        self.core = core
        self._pool = pool
        self._timeline = timeline
        self._watchdog = Watchdog(config, core)
        self._env = timeline.env
        self._arrived: list[Request] = []
        self._next_arrival_us = inf
        self._has_priorities = config.policy == "priority" and bool(scenario.requests)
        self._doorbell = self._env.event()
        self._aborts: dict[int, list[Request]] = {}
        self._abort_step: dict[Request, int] = {}

    def steps(self, requests: Iterable[Request]) -> Iterator[Step]:
        """Serve `requests`, which come in order of arrival. Idle steps are left out."""
        self._env.process(self._clients(requests))
        self.start()
        return self._timeline.run()

    def start(self) -> None:
        self._env.process(self._serve())

    def submit(self, request: Request) -> None:
        self._arrived.append(request)
        if not self._doorbell.triggered:
            self._doorbell.succeed()

    def _clients(self, requests: Iterable[Request]) -> Process:
        for request in requests:
            if request.arrival_us > self._env.now:
                self._next_arrival_us = request.arrival_us
                yield self._env.timeout(request.arrival_us - self._env.now)
            self.submit(request)
        self._next_arrival_us = inf

    def _serve(self) -> Process:
        env, core, step_us = self._env, self.core, self._timeline.step_us
        index = 0
        while True:
            if env.peek() == env.now:
                yield env.timeout(0)  # Let in the requests of this very moment.
            if not (self._arrived or core.live_requests() or core.has_work_in_flight()):
                self._aborts.clear()  # Their requests have ended, and their steps may be skipped.
                self._abort_step.clear()
                self._doorbell = env.event()
                yield self._doorbell
                if step_us:
                    index = ceil_div(int(env.now), step_us)
                    yield env.timeout(index * step_us - env.now)
                continue
            step = self._take_step(index)
            self._timeline.decided.append(step)
            yield env.timeout(step_us or step_cost_us(step.tokens))
            index += 1

    def _take_step(self, index: int) -> Step:
        step = Step(index, self._pool, int(self._env.now))
        try:
            self.core.begin(step)
            if self._arrived or self._aborts:
                self._hear_clients(step)
            self.core.advance(step)
        except EngineCrash as crash:
            crash.step = step
            raise
        hopeless = self._watchdog.hopeless(step)
        if hopeless and not self._help_is_near(hopeless[0], index):
            self.core.abort(hopeless[0], index)
            step.stalled = hopeless
        return step

    def _hear_clients(self, step: Step) -> None:
        step.arrived, self._arrived = self._arrived, []
        for request in step.arrived:
            self.core.add(request)
            if request.abort_after is not None:
                when = self._abort_step[request] = step.index + request.abort_after
                self._aborts.setdefault(when, []).append(request)
        for request in sorted(self._aborts.pop(step.index, ()), key=attrgetter("index")):
            del self._abort_step[request]
            if self.core.abort(request, step.index):
                step.aborted.append(request)

    def _help_is_near(self, stuck: Request, now: int) -> bool:
        """A newcomer may overtake it and cache its prefix, or switch the prefill threshold on."""
        if self._abort_step.get(stuck, inf) <= now + PATIENCE_STEPS:
            return True
        alone = self.core.live_requests() == 1
        matters = self._has_priorities or (alone and self._config.long_prefill_token_threshold > 0)
        patience_us = PATIENCE_STEPS * self._timeline.shortest_step_us
        return matters and self._next_arrival_us <= self._env.now + patience_us
