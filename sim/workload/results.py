"""Load generators save these files of a run.

`vllm bench serve --save-result --save-detailed` gives `input_lens`, `output_lens`, `start_times`
and `errors`. Without `start_times`, arrivals are drawn at its `request_rate` and `burstiness`.

AIPerf's `profile_export.jsonl` gives `metadata`, `metrics` and `error`, and shares prefixes by
`conversation_id`. A cancelled request is aborted after one step for each output token that it had
received, or else after its time until the cancellation, in steps of `step_ms` or 25 ms.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from sim.caches.groups import ceil_div
from sim.config.limits import MAX_TOKENS
from sim.errors import excerpt
from sim.workload.arrival import Arrival
from sim.workload.cells import is_null, token_count
from sim.workload.reading import BadLine, BadTrace, Entry, NoRequest, Reading, first_token_of
from sim.workload.times import Clock

_ACCEPTANCE = "the draft acceptance that the trace records: the run goes by workload.acceptance"


def bench_rows(result: Entry, reading: Reading) -> Iterator[Arrival]:
    """Read a result's parallel lists. A failed request has no output, and perhaps no start."""
    prompts = result.get("input_lens")
    if "total_input_sequences" in result:
        raise BadTrace("this result of vllm bench serve is of a pooling model, which has no output")
    if not isinstance(prompts, list) or "output_lens" not in result:
        raise BadTrace(
            "this result of vllm bench serve lists no input_lens and output_lens; "
            "run it with --save-result --save-detailed"
        )
    lists = {key: result.get(key) for key in ("output_lens", "start_times", "errors")}
    for key, values in lists.items():
        may_lack = values is None and key != "output_lens"
        if not may_lack and (not isinstance(values, list) or len(values) != len(prompts)):
            raise BadTrace(f"{key}: expected a list of {len(prompts):,}, as input_lens is")
    if result.get("spec_decode_per_position_acceptance_rates"):
        reading.notes[_ACCEPTANCE] = 1
    clock, rows, unstarted = Clock("start_times", "s", reading), [], []
    clock.state_unit("s")  # A benchmark may send all at once, so the rate raises no doubt.
    draw = None if lists["start_times"] else _arrivals(result, reading)
    columns = (values or [None] * len(prompts) for values in lists.values())
    for place, (prompt, output, start, error) in enumerate(zip(prompts, *columns, strict=True)):
        try:
            prompt = token_count("input_lens", prompt)
            output = 0 if error else token_count("output_lens", output)
            if not output and not start:
                unstarted.append(prompt)
            else:
                time = draw() if draw else clock.microseconds(start)
                rows.append(Arrival(time, prompt, output))
        except BadLine as bad:
            reading.skip(type(bad)(f"request {place}: {bad}"))
    rows.sort(key=lambda row: row.time_us)
    yield from rows
    yield from (Arrival(rows[-1].time_us if rows else 0, prompt, 0) for prompt in unstarted)


def _arrivals(result: Entry, reading: Reading) -> Callable[[], int]:
    """Without start times, draw the arrivals from the settings that the benchmark ran with."""
    if result.get("max_concurrency"):
        reading.notes["the benchmark's max_concurrency: its result has no start_times"] = 1
    if reading.workload.arrival_rate or result.get("request_rate") is None:
        return reading.invented_time
    if result.get("ramp_up_strategy"):
        raise BadTrace(
            "ramp_up_strategy: without start_times, a rising rate cannot be replayed; "
            "set workload.arrival_rate"
        )
    rate = _positive("request_rate", result["request_rate"])
    if rate < math.inf:
        reading.notes["arrival times: the result has none, so they are drawn at its rate"] = 1
    return partial(reading.drawn_time, rate, _positive("burstiness", result.get("burstiness") or 1))


def _positive(key: str, value: Any) -> float:
    """vLLM writes an infinite rate as the text inf, and an infinite burstiness as Infinity."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not number >= 1e-6:
        raise BadTrace(f"{key}: expected a number above 0, or inf, not {excerpt(value)}")
    return number


class AiperfExport:
    """This reads `profile_export.jsonl`. A request that was cancelled is aborted in the run."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._clock = Clock("request_start_ns", None, reading)
        self._clock.state_unit("ns")

    def rows(self, entry: Entry) -> Iterator[Arrival]:
        about, metrics = entry.get("metadata"), entry.get("metrics") or {}
        if not isinstance(about, dict) or not isinstance(metrics, dict):
            raise BadLine(f"expected the objects metadata and metrics, not {excerpt(entry)}")
        if str(about.get("benchmark_phase")).strip().lower().startswith("warm"):
            self._reading.notes[NoRequest.WARM_UPS] += 1
            return
        if entry.get("spec_decode_acceptance"):
            self._reading.notes[_ACCEPTANCE] = 1
        time = self._clock.microseconds(about.get("request_start_ns"))
        cancelled = str(about.get("was_cancelled")).lower() == "true"
        prompt = _metric(metrics, "input_sequence_length", "usage_prompt_tokens", "error_isl")
        output = _metric(metrics, "output_sequence_length", "usage_completion_tokens")
        if not cancelled and not entry.get("error") and None in (prompt, output):
            side = "input" if prompt is None else "output"
            raise BadLine(f"metrics: {side}_sequence_length is missing")
        name, abort_after = about.get("conversation_id"), None
        session = None if is_null(name) else first_token_of(str(name))
        if cancelled:
            end = about.get("cancellation_time_ns") or about.get("request_end_ns")
            lasted = self._clock.microseconds(end) - time if end else 0
            steps = output or max(1, ceil_div(lasted, self._reading.step_us))
            abort_after, output = min(steps, MAX_TOKENS), steps + 1
        elif entry.get("error"):
            output = 0
        yield Arrival(time, prompt or 0, output or 0, abort_after=abort_after, session=session)


def _metric(metrics: Entry, *names: str) -> int | None:
    for name in names:
        if (metric := metrics.get(name)) is not None:
            return token_count(name, metric.get("value") if isinstance(metric, dict) else metric)
    return None
