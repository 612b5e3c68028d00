"""Shrink any failing run, a trace's too, to a few listed requests with the same finding."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from sim.config.load import parse
from sim.config.schema import Scenario
from sim.errors import InputError
from sim.findings import Finding
from sim.result import Result
from sim.search.causes import cause_of
from sim.search.listing import with_listed_requests
from sim.search.reduce import Reducer
from sim.search.space import Document, space_around
from sim.search.trial import Symptom, attempt, attempt_scenario
from sim.textfile import require_rereadable


@dataclass(frozen=True)
class Shrunk:
    document: Document
    symptom: Symptom
    before: Result | None
    after: Result | None
    """A crash leaves neither."""
    runs: int
    complete: bool
    """False if the time ran out, or the user interrupted."""
    interrupted: bool


def shrink(
    scenario: Scenario, engine: str, seconds: float, progress: Callable[[int, int], None]
) -> Shrunk:
    """Groups, design and kernel stay. `progress` takes the runs made and the requests left."""
    deadline = time.monotonic() + seconds
    if scenario.workload.trace:
        require_rereadable(scenario.workload.trace)
    symptom, message, before, _ = attempt_scenario(scenario, engine)
    if symptom is None:
        outcome = "the run is clean" if before else message
        raise InputError(f"{scenario.path}: there is nothing to shrink: {outcome}")
    document = with_listed_requests(scenario, engine)
    if attempt(document, engine).symptom != symptom:
        raise InputError(f"{scenario.path}: the failure is gone once the requests are listed")
    cause = cause_of(parse(document), symptom, engine)
    reducer = Reducer(document, cause, space_around(scenario, {}, engine), deadline)
    reducer.on_run = lambda: progress(reducer.runs, len(reducer.best["requests"]))
    interrupted = False
    try:
        if before:
            any(map(reducer.offer_requests, _guesses(document["requests"], before.findings[0])))
        reducer.reduce()
    except KeyboardInterrupt:
        interrupted = True
    after, complete = attempt(reducer.best, engine).result, not (reducer.timed_out or interrupted)
    return Shrunk(reducer.best, symptom, before, after, reducer.runs, complete, interrupted)


def _guesses(requests: list[Document], finding: Finding) -> Iterator[list[Document]]:
    """Cheapest first: those whom the story names, and then ever more of the latest with them."""
    story = " ".join([finding.message, *(event.message for event in finding.history)])
    named = {finding.request, *re.findall(r"[\w-]+", story)}
    latest = 0
    while latest < len(requests) // 2:
        start = len(requests) - latest
        if guess := [r for at, r in enumerate(requests) if at >= start or r["id"] in named]:
            yield guess
        latest = max(2, 2 * latest)
