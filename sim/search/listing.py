"""Spell a run's requests out, so that any of them can be taken away and the rest behave alike."""

from dataclasses import replace

from sim.config.schema import Expect, Scenario
from sim.config.transfer import TransferSpec
from sim.config.workload import Workload
from sim.config.write import as_document
from sim.engines.step import Step, Transfer
from sim.search.runner import watched_run
from sim.search.space import Document
from sim.trace.events import PREFILL
from sim.trace.request import Request
from sim.workload.arrival import own_tokens


def with_listed_requests(scenario: Scenario, engine: str) -> Document:
    """List the requests that arrive up to the first faulty step, with the drafts they accept."""
    listed: dict[Request, Document] = {}
    remote: set[int] = set()
    loads: list[Transfer] = []

    def watch(step: Step) -> None:
        if step.pool == PREFILL:
            remote.update(request.index for request in step.arrived)
            return
        for request in step.arrived:
            listed[request] = _entry(request, step.index, scenario)
        if step.traffic:
            loads.extend(one for one in step.traffic.issued if one.source_pool == PREFILL)
        for row in step.rows:
            if row.drafts and not row.admitted:
                listed[row.request].setdefault("accept", []).append(row.accepted)

    watched_run(scenario, engine, watch)
    if scenario.transfer and scenario.transfer.source == PREFILL:
        _pin_transfers(listed, scenario.transfer, remote, loads)
    in_order = sorted(listed, key=lambda request: request.index)  # It breaks ties of priority.
    requests = [listed[request] for request in in_order]
    return {**as_document(without_workload(scenario)), "requests": requests}


def _pin_transfers(
    listed: dict[Request, Document], spec: TransferSpec, remote: set[int], loads: list[Transfer]
) -> None:
    """Write down what was drawn for each transfer, which depends on a request's place."""
    if spec.remote_share < 1:
        for request, entry in listed.items():
            entry["remote"] = request.index in remote
    for load in loads:
        if spec.latency[0] < spec.latency[-1]:
            listed[load.request]["latency"] = max(1, load.last_step - load.step)
        if spec.failure_share:
            listed[load.request]["load_fails"] = load.failed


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
