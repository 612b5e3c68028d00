"""Run every small workload on a scenario's configuration: a proof for those bounds, or a case."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from sim.core.errors import InputError
from sim.core.step import Step
from sim.layout import Layout, resolve
from sim.runner import watched_run
from sim.scenario.schema import Scenario
from sim.search.bounds import Bounds, Requests, estimated_runs, workloads_of
from sim.search.listing import without_workload
from sim.search.room import blocks_needed
from sim.search.workers import Workers, in_order

MAX_RUNS = 10**8
WORKLOADS_PER_JOB = 40


class _Turn(NamedTuple):
    """A row with drafts."""

    request: int
    accepted: int
    drafts: int


class Counterexample(NamedTuple):
    size: tuple[int, int]
    """The faulty step, and the tokens of all requests."""
    kind: str
    requests: Requests


@dataclass
class Proof:
    bounds: Bounds
    workloads: int = 0
    runs: int = 0
    too_large: int = 0
    """Workloads with a request that the pool or the batch cannot hold even alone."""
    counterexample: Counterexample | None = None
    not_checked: tuple[str, ...] = ()


def prove(
    scenario: Scenario,
    bounds: Bounds,
    engine: str,
    workers: Workers,
    progress: Callable[[int, int], None],
) -> Proof:
    """Fewer requests come first, and all with as many are run, so the case is the shortest."""
    total = estimated_runs(scenario, bounds)
    if total > MAX_RUNS:
        raise InputError(
            f"these bounds hold more than {MAX_RUNS:,} runs; lower --requests, --prompt or --output"
        )
    base = without_workload(scenario)
    layout = resolve(base)
    start_up = watched_run(base, engine, lambda step: None)
    unchecked = [entry for entry in start_up.not_checked if not entry.startswith("every")]
    proof = Proof(bounds, not_checked=tuple(unchecked))
    if start_up.findings:
        proof.counterexample = Counterexample((0, 0), start_up.findings[0].kind, ())
    for count in range(1, bounds.requests + 1):
        if proof.counterexample:
            break
        fitting = _fitting(base, layout, workloads_of(base, bounds, count), proof)
        jobs = ((base, engine, batch) for batch in _batched(fitting))
        for runs, found in in_order(workers, _exhaust, jobs):
            proof.runs += runs
            proof.counterexample = _shorter(proof.counterexample, found)
            progress(proof.runs, max(total, proof.runs))
    if not (proof.workloads or proof.counterexample):
        raise InputError(f"{scenario.path}: the pool or the batch holds no request, however short")
    return proof


def _fitting(
    scenario: Scenario, layout: Layout, workloads: Iterator[Requests], proof: Proof
) -> Iterator[Requests]:
    config = scenario.config
    for requests in workloads:
        longest = max(one.prompt_length + one.max_tokens for one in requests)
        row = 1 if config.chunked_prefill else min(longest, config.max_model_len) - 1
        fits = blocks_needed(layout.groups, config, longest) < config.num_blocks
        if fits and row <= config.max_num_batched_tokens:
            proof.workloads += 1
            yield requests
        else:
            proof.too_large += 1


def _batched(workloads: Iterator[Requests]) -> Iterator[tuple[Requests, ...]]:
    while batch := tuple(islice(workloads, WORKLOADS_PER_JOB)):
        yield batch


def _exhaust(job: tuple[Scenario, str, tuple[Requests, ...]]) -> tuple[int, Counterexample | None]:
    scenario, engine, workloads = job
    runs, best = 0, None
    for requests in workloads:
        for found in _every_acceptance(scenario, engine, requests):
            runs, best = runs + 1, _shorter(best, found)
    return runs, best


def _every_acceptance(
    scenario: Scenario, engine: str, requests: Requests
) -> Iterator[Counterexample | None]:
    """Like an odometer over the rows with drafts, as each run turns out to have them."""
    turns: list[_Turn] = []
    # Every such row yields a token, but for the last, which may be in flight at the end.
    padding = 1 + max(one.max_tokens for one in requests) if scenario.config.max_drafts else 0

    def watch(step: Step) -> None:
        rows = (row for row in step.rows if row.drafts and not row.admitted)
        turns.extend(_Turn(row.request.index, row.accepted, row.drafts) for row in rows)

    while True:
        scripted = _scripted(requests, turns, padding)
        turns.clear()
        result = watched_run(replace(scenario, requests=scripted), engine, watch)
        if result.findings:
            tokens = sum(one.prompt_length + one.max_tokens for one in requests)
            size = result.findings[0].step or 0, tokens
            yield Counterexample(size, result.findings[0].kind, _scripted(requests, turns, 0))
        else:
            yield None
        while turns and turns[-1].accepted == turns[-1].drafts:
            turns.pop()
        if not turns:
            return
        turns[-1] = turns[-1]._replace(accepted=turns[-1].accepted + 1)


def _scripted(requests: Requests, turns: list[_Turn], padding: int) -> Requests:
    """After its turns, a request has `padding` rows in which it accepts nothing."""
    scripts = (
        (*(turn.accepted for turn in turns if turn.request == index), *(0,) * padding)
        for index in range(len(requests))
    )
    return tuple(replace(r, accept=s or None) for r, s in zip(requests, scripts, strict=True))


def _shorter(best: Counterexample | None, other: Counterexample | None) -> Counterexample | None:
    return other if other and (best is None or other.size < best.size) else best
