"""Shrink a user's failing run, from a trace too, to a few listed requests with the same finding."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from sim.config.load import parse
from sim.config.schema import Scenario
from sim.errors import InputError
from sim.result import Result
from sim.search.causes import cause_of
from sim.search.designs import require_followed
from sim.search.listing import with_listed_requests
from sim.search.space import Document, space_around
from sim.search.trial import Symptom, attempt, attempt_scenario
from sim.textfile import require_rereadable


@dataclass(frozen=True)
class Shrunk:
    document: Document
    symptom: Symptom
    before: Result | None
    after: Result | None
    """Both results are None if kvsan itself crashes."""
    runs: int
    complete: bool
    """It is false if the time ran out, or the user interrupted."""
    interrupted: bool

    @property
    def sizes(self) -> dict[str, dict[str, int]]:
        def size(run: Result | None) -> dict[str, int]:
            return {"requests": run.stats.requests_total, "steps": run.stats.steps} if run else {}

        after = size(self.after) | {"requests": len(self.document["requests"])}
        return {"before": size(self.before), "after": after}


def shrink(
    scenario: Scenario, engine: str, seconds: float, progress: Callable[[int, int], None]
) -> Shrunk:
    """Groups, design and kernel stay. `progress` takes the runs made and the requests left."""
    from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

    require_followed(scenario.settings, engine)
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
    cause, space = cause_of(parse(document), symptom, engine), space_around(scenario, {}, engine)
    shrinker = Shrinker(document, cause, space, deadline - time.monotonic(), progress=progress)
    interrupted = False
    try:
        shrinker.shrink()
    except KeyboardInterrupt:
        interrupted = True
    after = attempt(shrinker.best, engine).result
    complete = not (shrinker.timed_out or interrupted)
    return Shrunk(shrinker.best, symptom, before, after, shrinker.runs, complete, interrupted)
