"""The feed: a scenario's requests in order of arrival, whatever their source."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice

from sim.core.errors import Refusal
from sim.core.request import Request
from sim.core.tokens import Tokens
from sim.scenario.schema import Scenario
from sim.workload.arrival import Arrival, own_tokens
from sim.workload.synthetic import synthetic_arrivals
from sim.workload.trace import Trace


class Feed:
    """`requests` is lazy. Rows that no server would take are counted as it passes them."""

    def __init__(self, scenario: Scenario, cleanup: ExitStack) -> None:
        workload = scenario.workload
        self._max_model_len = scenario.config.max_model_len
        self.too_long = 0
        self.empty = 0
        self.step_us = round(workload.step_ms * 1000) if workload.step_ms else None
        if workload.trace:
            trace = Trace(workload.trace, workload.limit, cleanup)
            self.total = trace.count
            self.requests = self._from_arrivals(trace.arrivals())
        elif workload.synthetic:
            self.total = min(workload.synthetic.count, workload.limit or workload.synthetic.count)
            arrivals = synthetic_arrivals(workload.synthetic, scenario.seed)
            self.requests = self._from_arrivals(islice(arrivals, self.total))
        else:
            # Listed requests arrive by step, so any fixed duration will do.
            self.step_us = self.step_us or 1
            self.total = len(scenario.requests[: workload.limit])
            self.requests = self._from_list(scenario, self.step_us)

    def _from_arrivals(self, arrivals: Iterable[Arrival]) -> Iterator[Request]:
        for index, arrival in enumerate(arrivals):
            if not arrival.prompt_length or not arrival.output_length:
                self.empty += 1
            elif arrival.prompt_length >= self._max_model_len:
                self.too_long += 1
            else:
                own_prompt, own_output = own_tokens(index)
                own_length = arrival.prompt_length - sum(count for _, count in arrival.shared)
                yield Request(
                    id=f"r{index}",
                    index=index,
                    arrival_us=arrival.time_us,
                    tokens=Tokens((*arrival.shared, (own_prompt, own_length)), own_output),
                    prompt_length=arrival.prompt_length,
                    max_tokens=arrival.output_length,
                    abort_after=arrival.abort_after,
                )
        if self.too_long + self.empty == self.total:
            raise Refusal(
                f"no request can be served: {self.too_long:,} have a prompt that leaves no room in "
                f"max_model_len = {self._max_model_len:,}, and {self.empty:,} have no prompt or "
                "no output"
            )

    def _from_list(self, scenario: Scenario, step_us: int) -> Iterator[Request]:
        requests = []
        for index, name in enumerate(scenario.request_ids[: self.total]):
            spec = scenario.requests[index]
            if spec.prompt_length >= self._max_model_len:
                raise Refusal(
                    f"{name}'s prompt of {spec.prompt_length:,} tokens leaves no room for output "
                    f"in max_model_len = {self._max_model_len:,}"
                )
            out_base = own_tokens(index)[1] if spec.out_base is None else spec.out_base
            request = Request(
                id=name,
                index=index,
                arrival_us=spec.arrival * step_us,
                tokens=Tokens(spec.prompt, out_base),
                prompt_length=spec.prompt_length,
                max_tokens=spec.max_tokens,
                priority=spec.priority,
                stop_after=spec.stop_after,
                abort_after=None if spec.abort_step is None else spec.abort_step - spec.arrival,
            )
            requests.append(request)
        yield from sorted(requests, key=lambda request: request.arrival_us)
