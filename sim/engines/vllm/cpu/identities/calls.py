"""Make a scenario's calls, and change weights between requests as a careful operator does."""

import traceback
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from queue import Queue
from typing import Any
from unittest.mock import patch

import torch
from vllm.v1.engine.core import EngineCoreProc

from sim.config.calls import RESET_PREFIX_CACHE, SLEEP, CallSpec
from sim.engines.device.patching import returning
from sim.engines.real.messages import Notes
from sim.engines.step import Step
from sim.engines.vllm.cpu.node import QUIET_STEPS, Node
from sim.engines.vllm.job import Job
from sim.status import Unchecked
from sim.trace.request import Request

PATIENCE_STEPS = 200
"""An engine without requests gets so many steps to come to rest, and to empty its caches."""
_RESETS = RESET_PREFIX_CACHE, "_reset_caches"
_PATHS = {RESET_PREFIX_CACHE: "cache-reset", SLEEP: "sleep"}


def operated(node: Node, job: Job, notes: Notes) -> Any:
    """Return what the main loop is to drive. Most scenarios need no operator."""
    scenario = job.scenario
    paths = [_PATHS[one.call] for one in scenario.calls if one.call in _PATHS]
    paths += ["weight-update"] * any(one.weights for one in scenario.requests)
    paths += ["adapter-reload"] * any(one.adapter_version for one in scenario.requests)
    notes.paths |= dict.fromkeys(paths, 0)
    return Operator(node, job, notes) if paths or scenario.calls else node


class Operator:
    """It stands between the main loop and a node, and holds back requests that have to wait."""

    def __init__(self, node: Node, job: Job, notes: Notes) -> None:
        self._node, self._notes, self._front_end = node, notes, node.front_end
        self._calls, self._still_to_come = deque(job.scenario.calls), job.requests
        self._held: deque[Request] = deque()
        self._given_up: set[Request] = set()
        self._sent: set[Request] = set()
        """These requests are in the engine."""
        self._answer: Future[Any] | None = None
        """A call has not returned yet, and the next waits for it."""
        self._now = self._undisturbed_from = self._waited = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)

    def live_requests(self) -> int:
        return self._node.live_requests() + len(self._held)

    def has_work_in_flight(self) -> bool:
        has_last_calls = self._calls and not self._still_to_come
        is_to_wake = self._calls and self._node.core.is_sleeping()
        return bool(self._answer or has_last_calls or is_to_wake) or self._node.has_work_in_flight()

    def waits_for_others(self) -> bool:
        is_excused = self._now < self._undisturbed_from or not self._node.live_requests()
        node = self._node
        is_paused = node.core.is_sleeping() and not node.scheduler.get_num_unfinished_requests()
        return is_excused or is_paused or node.waits_for_others()

    def begin(self, step: Step) -> None:
        """Calls whose steps an idle engine has skipped are made now."""
        self._node.begin(step)
        self._now = step.index
        if self._answer:
            self._await_answer(self._answer)
        is_over = not (self._still_to_come or self.live_requests())
        while self._calls and not self._answer and (is_over or self._calls[0].step <= step.index):
            self._make(self._calls.popleft())
        self._sent.difference_update(step.finished)
        self._release()

    def add(self, request: Request) -> None:
        self._still_to_come -= 1
        self._held.append(request)
        if len(self._held) == 1:
            self._release()

    def abort(self, request: Request, now: int) -> bool:
        if request in self._held:
            self._given_up.add(request)
            return True
        self._sent.discard(request)
        return self._node.abort(request, now)

    def advance(self, step: Step) -> None:
        self._node.advance(step)
        self._sent.difference_update(step.finished)

    def _make(self, spec: CallSpec) -> None:
        method = methodcaller(spec.call, **spec.options)
        answer = self._call(lambda core: _unless_declined(partial(method, core)))
        if isinstance(answer, Future):
            self._answer = answer
        elif answer is not False and spec.call in _PATHS:
            self._notes.paths[_PATHS[spec.call]] += 1

    def _await_answer(self, answer: Future[Any]) -> None:
        """The server goes to sleep only once it has no work left."""

        def notify(core: Any) -> Any:
            core._notify_idle_state_callbacks()
            return _unless_declined(partial(answer.result, timeout=0))

        if self._is_at_rest():
            self._notes.paths[_PATHS[SLEEP]] += self._call(notify) is not False
            self._answer, self._waited = None, 0
        elif not self._node.scheduler.get_num_unfinished_requests():
            self._wait("go to sleep")

    def _release(self) -> None:
        while self._held and self._prepare_for(request := self._held[0]):
            self._node.add(self._held.popleft())
            self._sent.add(request)
            if request in self._given_up:
                self.abort(request, self._now)

    def _prepare_for(self, request: Request) -> bool:
        """Say whether the request may go now. No weights change under one that uses them."""
        adapter, adapters = request.adapter, self._front_end.adapters
        is_new_model = request.identity.weights != self._front_end.weights
        if (adapter or is_new_model) and self._node.core.is_sleeping():
            return False
        if is_new_model and (self._sent or not self._update_weights(request.identity.weights)):
            return False
        if adapter and adapters and adapters.is_other_version(adapter):
            in_use = {one.adapter.name for one in self._sent if one.adapter}
            if adapter.load_inplace and adapter.name in in_use:
                return False
            self._notes.paths["adapter-reload"] += 1
        return True

    def _update_weights(self, version: int) -> bool:
        def reset(core: Any) -> bool:
            core.reset_mm_cache()
            core.reset_encoder_cache()
            return bool(core.reset_prefix_cache(reset_connector=True))

        if not (self._is_at_rest() and self._call(reset)):
            self._wait("empty its caches for new weights")
            return False
        self._front_end.update_weights(version)
        self._notes.paths["weight-update"] += 1
        self._waited = 0
        return True

    def _is_at_rest(self) -> bool:
        with _as_a_server(self._node.core) as core:
            return not core.has_work()

    def _wait(self, purpose: str) -> None:
        """In the end the run is given up, and what it has left behind is still judged."""
        self._waited += 1
        if self._waited > PATIENCE_STEPS:
            what = f"the rest of the scenario, since vLLM did not {purpose} by step {self._now}"
            self._notes.unchecked.append(Unchecked(what, "run it without the connector"))
            self._calls.clear()
            self._held.clear()
            self._answer = None
            for request in list(self._sent):
                self.abort(request, self._now)

    def _call(self, function: Callable[[Any], Any]) -> Any:
        executor = self._node.core.model_executor
        sleep = executor.sleep

        def tell_and_sleep(*arguments: Any) -> Any:
            self._node.call(returning(None))  # The pause has freed the blocks that are now lost.
            return sleep(*arguments)

        def on_the_server(core: Any) -> Any:
            with _as_a_server(core), patch.object(executor, "sleep", tell_and_sleep):
                return function(core)

        self._undisturbed_from = self._now + QUIET_STEPS
        return self._node.call(on_the_server)


def _unless_declined(call: Callable[[], Any]) -> Any:
    """While a transfer holds blocks, a reset raises. The server tells its client, and goes on."""
    try:
        return call()
    except RuntimeError as error:
        if traceback.extract_tb(error.__traceback__)[-1].name not in _RESETS:
            raise
        return False


@contextmanager
def _as_a_server(core: Any) -> Iterator[Any]:
    """Let the core pause as it does in a server's process, where it first finishes its work."""
    own, core.__class__ = core.__class__, EngineCoreProc
    core.engines_running, core.output_queue = False, Queue()
    try:
        with patch.object(torch.accelerator, "is_available", returning(True)):
            yield core
    finally:
        core.__class__ = own
