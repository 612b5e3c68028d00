"""The feed yields a scenario's requests in order of arrival, whatever their source."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING

from sim.config.limits import MAX_TOKENS
from sim.config.schema import Scenario
from sim.status import Unchecked
from sim.trace.request import Request
from sim.trace.tokens import Tokens
from sim.workload.arrival import Arrival, own_tokens
from sim.workload.listed import listed_requests

if TYPE_CHECKING:
    from sim.workload.trace import Trace


class Feed:
    """This yields the requests. On the way, it counts the rows that no server would take."""

    def __init__(self, scenario: Scenario, cleanup: ExitStack) -> None:
        workload = scenario.workload
        self._scenario = scenario
        self._max_model_len = scenario.config.max_model_len
        self._trace: Trace | None = None
        self.too_long = self.empty = self._without_tokens = 0
        self.step_us = round(workload.step_ms * 1000) if workload.step_ms else None
        if workload.trace:
            from sim.workload import trace  # A run imports only the source that it has.

            self._trace = trace.Trace(workload, scenario.seed, cleanup)
            self.total = self._trace.count
        elif workload.synthetic:
            self.total = min(workload.synthetic.count, workload.limit or workload.synthetic.count)
        else:
            # Listed requests arrive by step, so any fixed duration will do.
            self.step_us = self.step_us or 1
            self.total = len(scenario.requests[: workload.limit])

    def requests(self) -> Iterator[Request]:
        """Yield the requests lazily, from the first one at each call."""
        scenario = self._scenario
        if self._trace:
            return self._from_arrivals(self._trace.arrivals())
        if scenario.workload.synthetic:
            from sim.workload.synthetic import synthetic_arrivals

            arrivals = synthetic_arrivals(scenario.workload.synthetic, scenario.seed)
            return self._from_arrivals(islice(arrivals, self.total))
        return listed_requests(scenario, self.total, self.step_us or 1)

    def passed_over(self) -> Iterator[str]:
        """Describe the parts of the workload that a run does not replay."""
        workload, trace = self._scenario.workload, self._trace
        offered = workload.synthetic.count if workload.synthetic else len(self._scenario.requests)
        if trace.has_more if trace else offered > self.total:
            yield f"requests after the first {self.total:,} (workload.limit)"
        if self._without_tokens:
            yield f"{self._without_tokens:,} trace rows that have neither a prompt nor an output"
        if trace:
            yield from trace.passed_over()

    def unchecked(self) -> Iterator[Unchecked]:
        """Yield what the user gave and the run could not replay.

        One lost request is enough, whatever the cause. Rows that hold no request, such as totals,
        are usual in a trace, so they count only once they are most of it.
        """
        if self.too_long:
            yield Unchecked(
                f"{self.too_long:,} of {self.total:,} requests, whose prompts are too long for "
                f"max_model_len = {self._max_model_len:,}",
                "raise max_model_len, or take those requests out of the workload",
            )
        if failed := self.empty - self._without_tokens:
            yield Unchecked(
                f"{failed:,} of {self.total:,} requests, which failed, or lack a prompt or output",
                "see that the right columns are read as the lengths, or take those rows out",
            )
        if self._trace:
            yield from self._trace.unchecked()
            rows = self.total + self._trace.rows_without_request
            unused = self._without_tokens + self._trace.rows_without_request
            if 2 * unused > rows:
                yield Unchecked(
                    f"{unused:,} of {rows:,} rows of the trace, which hold no request to replay",
                    "see that the right columns are read as the lengths, or take those rows out",
                )

    def _from_arrivals(self, arrivals: Iterable[Arrival]) -> Iterator[Request]:
        index, first_us, scale = 0, 0, self._scenario.workload.time_scale
        for row, arrival in enumerate(arrivals):
            first_us = first_us if row else arrival.time_us
            if not arrival.prompt_length or not arrival.output_length:
                self.empty += 1
                self._without_tokens += arrival.prompt_length == arrival.output_length
            elif arrival.prompt_length >= self._max_model_len:
                self.too_long += 1
            else:
                own_prompt, own_output = own_tokens(index)
                if arrival.output_base is not None:
                    own_output = arrival.output_base
                own_length = arrival.prompt_length
                for _, count in arrival.shared:
                    own_length -= count
                yield Request(
                    id=f"r{row}",
                    index=index,
                    arrival_us=round((arrival.time_us - first_us) * scale),
                    tokens=Tokens((*arrival.shared, (own_prompt, own_length)), own_output),
                    prompt_length=arrival.prompt_length,
                    max_tokens=min(arrival.output_length, MAX_TOKENS),  # No model is longer.
                    abort_after=arrival.abort_after,
                )
                index += 1
