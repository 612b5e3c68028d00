"""Time vLLM's scheduler alone on a scenario. speed.py runs this under vLLM's Python.

Each line of standard input is a JSON list of a scenario's path and settings, and so is answered.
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
from sim.engines.model import Drafter
from sim.engines.step import Row
from sim.engines.vllm.install import import_vllm
from sim.engines.vllm.scheduler_only.vocabulary import Vocabulary
from sim.trace.request import Request
from sim.workload.feed import Feed


class BareScheduler:
    """Only `add_request`, `schedule` and `update_from_output` are on the clock.

    Making a request, which hashes its prompt, and making the model's output are not.
    """

    def __init__(self, scenario: sim.Scenario, version: str) -> None:
        from sim.engines.vllm.scheduler_only.build import build
        from sim.engines.vllm.scheduler_only.versions import Dialect

        self._dialect = Dialect(version)
        self._scheduler, self._hasher, *_ = build(scenario.config, resolve(scenario), self._dialect)
        self._vocabulary, self._drafter = Vocabulary(), Drafter(scenario)
        self._overlaps = scenario.config.async_scheduling
        self.in_flight: tuple[Any, dict[str, Row]] | None = None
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

    def step(self, index: int) -> None:
        waiting = {one.request_id for one in self._scheduler.waiting}
        output, rows = self._timed(self._scheduler.schedule), {}
        for name, tokens in output.num_scheduled_tokens.items():
            request, theirs = self.live[name]
            drafts = min(tokens - 1, len(output.scheduled_spec_decode_tokens.get(name, ())))
            samples = not theirs.is_prefill_chunk
            row = rows[name] = Row(request, 0, tokens, drafts, name in waiting, samples)
            row.accepted = self._drafter.accepted(row, index)
        self.work["steps"] += bool(rows)
        self.work["tokens_scheduled"] += output.total_num_scheduled_tokens
        self.work["preemptions"] += len(output.preempted_req_ids or ())
        done = (output, rows) if rows else None
        if self._overlaps:
            done, self.in_flight = self.in_flight, done
        if done:
            self._deliver(*done)

    def _deliver(self, output: Any, rows: dict[str, Row]) -> None:
        from vllm.v1.outputs import ModelRunnerOutput

        sampled = [self._sample(name, row) for name, row in rows.items()]
        result = self._dialect.model_output(ModelRunnerOutput, list(rows), sampled)
        self._timed(self._scheduler.update_from_output, output, result)
        for name in rows:
            if name in self.live and self.live[name][1].is_finished():
                del self.live[name]
                self.work["requests_finished"] += 1

    def _sample(self, name: str, row: Row) -> list[int]:
        if not (row.samples and name in self.live):
            return []
        known = self.live[name][1].num_tokens
        return self._vocabulary.spell(row.request, known, known + 1 + row.accepted)

    def _timed(self, call: Callable[..., Any], *arguments: object) -> Any:
        start = time.process_time()
        result = call(*arguments)
        self.seconds += time.process_time() - start
        return result


def measure(path: str, settings: dict[str, Any], version: str) -> dict[str, Any]:
    scenario = sim.load(path, settings=settings)
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        due = deque(feed.requests())
    config = scenario.config
    drafts_apart = config.max_drafts and not config.async_scheduling
    if not feed.step_us or drafts_apart or config.policy != "fcfs":
        raise sim.InputError(f"{path}: it needs step_ms, no priorities, and drafts only if async")
    server, now = BareScheduler(scenario, version), 0
    gc.collect()
    gc.freeze()  # As vLLM's engine does after start-up, so that collections skip its imports.
    while due or server.live or server.in_flight:
        if not (server.live or server.in_flight):
            now = max(now, ceil_div(due[0].arrival_us, feed.step_us))
        while due and due[0].arrival_us <= now * feed.step_us:
            server.add(due.popleft())
        server.step(now)
        now += 1
    gc.unfreeze()
    return {"version": version, "seconds": server.seconds, "work": server.work}


def main() -> None:
    for line in sys.stdin:
        try:
            with redirect_stdout(sys.stderr):
                path, settings = json.loads(line)
                answer = measure(path, settings, import_vllm())
        except sim.InputError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
