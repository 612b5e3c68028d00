"""The engine's main loop: simpy processes for the clients and for the steps."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from math import inf
from operator import attrgetter

import simpy

from sim.core.errors import EngineCrash
from sim.core.groups import ceil_div
from sim.core.request import Request
from sim.core.step import Step
from sim.engine.core import Core
from sim.engine.model import step_cost_us
from sim.engine.watchdog import Watchdog
from sim.scenario.schema import Scenario

PATIENCE_STEPS = 10_000
"""A stuck request is no stall yet if an abort or an arrival within this many steps may free it."""

Process = Generator[simpy.Event, None, None]


class Engine:
    """Time is in whole microseconds. Without `step_us`, the cost model sets a step's duration."""

    def __init__(self, scenario: Scenario, core: Core, step_us: int | None) -> None:
        config = self._config = scenario.config
        self.core = core
        self._step_us = step_us
        self._watchdog = Watchdog(config, core)
        self._env = simpy.Environment()
        self._arrived: list[Request] = []
        self._next_arrival_us = inf
        self._has_priorities = config.policy == "priority" and bool(scenario.requests)
        self._doorbell = self._env.event()
        self._aborts: dict[int, list[Request]] = {}
        self._abort_step: dict[Request, int] = {}
        self._decided: deque[Step] = deque()

    def steps(self, requests: Iterable[Request]) -> Iterator[Step]:
        """Serve `requests`, which come in order of arrival. Idle steps are left out."""
        env = self._env
        env.process(self._clients(requests))
        env.process(self._serve())
        while True:
            try:
                env.step()
            except simpy.core.EmptySchedule:
                return
            except Exception as copy:  # simpy raises a copy, without its attributes or its line.
                original = copy.__cause__ or copy
                raise original from original.__cause__
            if self._decided:
                yield self._decided.popleft()

    def _clients(self, requests: Iterable[Request]) -> Process:
        for request in requests:
            if request.arrival_us > self._env.now:
                self._next_arrival_us = request.arrival_us
                yield self._env.timeout(request.arrival_us - self._env.now)
            self._arrived.append(request)
            if not self._doorbell.triggered:
                self._doorbell.succeed()
        self._next_arrival_us = inf

    def _serve(self) -> Process:
        env, core = self._env, self.core
        index = 0
        while True:
            if env.peek() == env.now:
                yield env.timeout(0)  # Let in the requests of this very moment.
            if not (self._arrived or core.live_requests() or core.has_batch_in_flight()):
                self._doorbell = env.event()
                yield self._doorbell
                if self._step_us:
                    index = ceil_div(int(env.now), self._step_us)
                    yield env.timeout(index * self._step_us - env.now)
                continue
            step = self._take_step(index)
            self._decided.append(step)
            yield env.timeout(self._step_us or step_cost_us(step.tokens))
            index += 1

    def _take_step(self, index: int) -> Step:
        step = Step(index)
        if self._arrived or self._aborts:
            self._hear_clients(step)
        try:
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
        patience_us = PATIENCE_STEPS * (self._step_us or step_cost_us(0))
        return matters and self._next_arrival_us <= self._env.now + patience_us
