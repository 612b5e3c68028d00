"""Time vLLM's scheduler alone on a plain scenario. speed.py runs this under vLLM's Python.

It reads one scenario's path from each line of standard input, and answers with a line of JSON.
"""

import gc
import json
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from typing import Any

import sim
from sim.caches.groups import ceil_div
from sim.engines.layout import resolve
from sim.engines.vllm.install import import_vllm
from sim.engines.vllm.vocabulary import Vocabulary
from sim.trace.request import Request
from sim.workload.feed import Feed


class BareScheduler:
    """Only `add_request`, `schedule` and `update_from_output` are on the clock.

    Making a request, which hashes its prompt, and making the model's output are not.
    """

    def __init__(self, scenario: sim.Scenario, version: str) -> None:
        from sim.engines.vllm.build import build
        from sim.engines.vllm.versions import Dialect

        self._dialect = Dialect(version)
        self._scheduler, self._hasher, *_ = build(scenario.config, resolve(scenario), self._dialect)
        self._vocabulary = Vocabulary()
        self.live: dict[str, tuple[Request, Any]] = {}
        self.seconds = 0.0
        self.work = {"steps": 0, "tokens_scheduled": 0, "preemptions": 0, "requests_finished": 0}

    def add(self, request: Request) -> None:
        from vllm.sampling_params import SamplingParams
        from vllm.v1.request import Request as VllmRequest

        theirs = VllmRequest(
            request_id=str(request.index),
            prompt_token_ids=self._vocabulary.spell(request, 0, request.prompt_length),
            sampling_params=SamplingParams(max_tokens=request.max_tokens),
            pooling_params=None,
            arrival_time=float(request.index),
            block_hasher=self._hasher,
        )
        self._timed(self._scheduler.add_request, theirs)
        self.live[theirs.request_id] = request, theirs

    def step(self) -> None:
        from vllm.v1.outputs import ModelRunnerOutput

        output = self._timed(self._scheduler.schedule)
        names = list(output.num_scheduled_tokens)
        sampled = [self._sample(*self.live[name]) for name in names]
        result = self._dialect.model_output(ModelRunnerOutput, names, sampled)
        self._timed(self._scheduler.update_from_output, output, result)
        for name in names:
            if self.live[name][1].is_finished():
                del self.live[name]
                self.work["requests_finished"] += 1
        self.work["steps"] += bool(names)
        self.work["tokens_scheduled"] += output.total_num_scheduled_tokens
        self.work["preemptions"] += len(output.preempted_req_ids or ())

    def _sample(self, request: Request, theirs: Any) -> list[int]:
        known = theirs.num_tokens
        return [] if theirs.is_prefill_chunk else self._vocabulary.spell(request, known, known + 1)

    def _timed(self, call: Callable[..., Any], *arguments: object) -> Any:
        start = time.process_time()
        result = call(*arguments)
        self.seconds += time.process_time() - start
        return result


def measure(path: str, version: str) -> dict[str, Any]:
    scenario = sim.load(path)
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        due = deque(feed.requests())
    config = scenario.config
    if not feed.step_us or config.async_scheduling or config.max_drafts or config.policy != "fcfs":
        raise sim.InputError(f"{path}: it needs step_ms, and no drafts, overlap or priorities")
    server, now = BareScheduler(scenario, version), 0
    gc.collect()
    gc.freeze()  # As vLLM's engine does after start-up, so that collections skip its imports.
    while due or server.live:
        if not server.live:
            now = max(now, ceil_div(due[0].arrival_us, feed.step_us))
        while due and due[0].arrival_us <= now * feed.step_us:
            server.add(due.popleft())
        server.step()
        now += 1
    gc.unfreeze()
    return {"version": version, "seconds": server.seconds, "work": server.work}


def main() -> None:
    for line in sys.stdin:
        try:
            with redirect_stdout(sys.stderr):
                answer = measure(line.rstrip("\n"), import_vllm())
        except sim.InputError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
