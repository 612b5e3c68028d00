"""Make a scenario's calls as SGLang's tokenizer manager does, and update weights between requests.

A reset is `flush_cache`, between a retracting pause and its end if it includes running requests. A
sleep is `pause_generation`, with a flush unless its level is 0. An update of the weights flushes
too, once no request is left.
"""

from collections import deque
from collections.abc import Generator, Iterator
from typing import Any

from sim.config.calls import RESET_PREFIX_CACHE, SLEEP, CallSpec
from sim.engines.sglang.cpu.node import Node
from sim.engines.sglang.job import Job
from sim.engines.step import Step
from sim.errors import EngineCrash
from sim.trace.request import Request

_PATHS = {RESET_PREFIX_CACHE: "cache-reset", SLEEP: "sleep"}


def operated(node: Node, job: Job) -> Any:
    """Return what the main loop is to drive. Most scenarios need no operator."""
    paths = [_PATHS[one.call] for one in job.scenario.calls if one.call in _PATHS]
    paths += ["weight-update"] * any(one.weights for one in job.scenario.requests)
    node.paths.update(dict.fromkeys(paths, 0))
    return Operator(node, job) if paths else node


class Operator:
    """It stands between the main loop and a node, and holds back requests that have to wait."""

    def __init__(self, node: Node, job: Job) -> None:
        self._node, self._paths = node, node.paths
        self._calls, self._still_to_come = deque(job.scenario.calls), job.requests
        self._held: deque[Request] = deque()
        self._given_up: set[Request] = set()
        self._under_way: Iterator[None] | None = None
        """A call yields whenever it has to wait for the next step."""
        self._is_asleep, self._weights, self._now = False, 0, 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)

    def live_requests(self) -> int:
        return self._node.live_requests() + len(self._held)

    def has_work_in_flight(self) -> bool:
        has_calls_due = self._calls and (self._is_asleep or not self._still_to_come)
        return bool(self._under_way or has_calls_due) or self._node.has_work_in_flight()

    def begin(self, step: Step) -> None:
        """Calls whose steps an idle engine has skipped are made now."""
        self._node.begin(step)
        self._now, is_over = step.index, not (self._still_to_come or self.live_requests())
        if not self._under_way and self._calls and (is_over or self._calls[0].step <= step.index):
            self._under_way = self._make(self._calls.popleft())
        elif not (self._under_way or self._is_asleep) and self._held:
            self._under_way = self._update_weights(self._held[0].identity.weights)
        if self._under_way and next(self._under_way, True):
            self._under_way = None
        self._release()

    def add(self, request: Request) -> None:
        self._still_to_come -= 1
        self._held.append(request)
        self._release()

    def abort(self, request: Request, now: int) -> bool:
        if request in self._held:
            self._given_up.add(request)
            return True
        return self._node.abort(request, now)

    def _release(self) -> None:
        is_open = not (self._under_way or self._is_asleep)
        while is_open and self._held and self._held[0].identity.weights == self._weights:
            self._node.add(request := self._held.popleft())
            if request in self._given_up:
                self._node.abort(request, self._now)

    def _make(self, spec: CallSpec) -> Iterator[None]:
        if spec.call == SLEEP:
            yield from self._sleep(spec)
            return
        if spec.call == RESET_PREFIX_CACHE:
            if spec.reset_running_requests:
                yield from self._pause("retract")
            self._paths["cache-reset"] += yield from self._flush()
        else:
            self._is_asleep = False
        if self._node.is_paused and not self._is_asleep:
            self._node.is_paused = False
            self._node.sockets.control("ContinueGenerationReqInput")

    def _sleep(self, spec: CallSpec) -> Iterator[None]:
        self._is_asleep, keeps_the_cache = True, spec.level == 0
        if spec.mode == "keep":
            yield from self._pause("in_place" if keeps_the_cache else "retract")
        else:
            yield from self._come_to_rest(aborts=spec.mode != "wait")
        self._paths["sleep"] += keeps_the_cache or (yield from self._flush())

    def _update_weights(self, version: int) -> Iterator[None]:
        yield from self._come_to_rest(aborts=False)
        if not (yield from self._flush()):
            raise EngineCrash("SGLang is idle, and yet will not flush its cache", "")
        self._weights = version
        self._paths["weight-update"] += 1

    def _come_to_rest(self, aborts: bool) -> Iterator[None]:
        while self._node.live_requests() or self._node.has_work_in_flight():
            if aborts:
                self._node.abort_all()
            yield

    def _pause(self, mode: str) -> Iterator[None]:
        self._node.is_paused = True
        self._node.sockets.control("PauseGenerationReqInput", mode=mode)
        yield

    def _flush(self) -> Generator[None, None, bool]:
        """SGLang declines while a request or a transfer holds slots."""
        before = self._node.sockets.flushes
        self._node.sockets.control("FlushCacheReqInput")
        yield
        return self._node.sockets.flushes > before
