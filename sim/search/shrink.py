"""Shrink a user's failing run, from a trace too, to a few listed requests with the same finding."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from sim.config.load import parse
from sim.config.schema import Expect, Scenario
from sim.config.workload import Workload
from sim.config.write import as_document
from sim.engines.step import Step, Transfer
from sim.errors import InputError
from sim.result import Result
from sim.search.causes import cause_of
from sim.search.designs import require_followed
from sim.search.runner import watched_run
from sim.search.space import Document, space_around
from sim.search.trial import Symptom, attempt
from sim.textfile import require_rereadable
from sim.trace.events import PREFILL
from sim.trace.request import Request
from sim.workload.arrival import own_tokens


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
    symptom, message, before, *_ = attempt(scenario, engine)
    if symptom is None:
        outcome = "the run is clean" if before else message
        raise InputError(f"{scenario.path}: there is nothing to shrink: {outcome}")
    # A script says how many drafts are accepted, and so cannot hold a tree to its shape.
    listings = (with_listed_requests(scenario, engine, scripts) for scripts in (True, False))
    document = next((one for one in listings if attempt(one, engine).symptom == symptom), None)
    if document is None:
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


def with_listed_requests(scenario: Scenario, engine: str, scripts: bool = True) -> Document:
    """List the requests that arrive up to the first faulty step, with all that was drawn for them.

    What is drawn depends on a request's place. Once it is written down, any request can be taken
    away and the rest behave alike. Without `scripts`, the acceptance of drafts is still drawn.
    """
    listed: dict[Request, Document] = {}
    remote: set[int] = set()
    loads: list[Transfer] = []

    def watch(step: Step) -> None:
        if step.pool == PREFILL:
            remote.update(request.index for request in step.arrived)
            return
        for request in step.arrived:
            listed[request] = _entry(request, step.index, scenario)
        for row in step.rows:
            if scripts and row.drafts and not row.admitted:
                listed[row.request].setdefault("accept", []).append(row.accepted)
        if step.traffic:
            loads.extend(one for one in step.traffic.issued if one.source_pool == PREFILL)

    watched_run(scenario, engine, watch)
    if (spec := scenario.transfer) and spec.source == PREFILL:
        if spec.remote_share < 1:
            for request, entry in listed.items():
                entry["remote"] = request.index in remote
        for load in loads:  # Only now is it known when each one ended.
            if spec.latency[0] < spec.latency[-1]:
                listed[load.request]["latency"] = max(1, load.last_step - load.step)
            if spec.failure_share:
                listed[load.request]["load_fails"] = load.failed
    in_order = sorted(listed, key=lambda request: request.index)  # It breaks ties of priority.
    requests = [listed[request] for request in in_order]
    return {**as_document(without_workload(scenario)), "requests": requests}


def without_workload(scenario: Scenario) -> Scenario:
    config = scenario.config
    if config.speculative:
        config = replace(config, speculative=replace(config.speculative, accept=None))
    return replace(scenario, config=config, requests=(), workload=Workload(), expect=Expect())


def _entry(request: Request, step: int, scenario: Scenario) -> Document:
    if scenario.requests:
        return {"id": request.id, **as_document(scenario.requests[request.index])}
    length, runs = request.prompt_length, request.tokens.runs
    entry = {
        "id": request.id,
        "prompt": [list(run) for run in runs(0, length)],
        "max_tokens": request.max_tokens,
        "arrival": step,
    }
    first_output = runs(length, length + 1)[0][0]
    if first_output != own_tokens(request.index)[1]:  # A later turn quotes it.
        entry["out_base"] = first_output
    if request.abort_after is not None:
        entry["abort_step"] = step + request.abort_after
    return entry
