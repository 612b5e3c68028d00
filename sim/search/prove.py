"""Run every small workload on a scenario's configuration, for a proof or a counterexample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from sim.config.schema import Scenario
from sim.engines.layout import resolve
from sim.engines.layout.capacity import blocks_needed
from sim.engines.step import Step
from sim.errors import CannotCheck, InputError
from sim.search.bounds import Bounds, Requests, estimated_runs, workloads_of
from sim.search.runner import run, watched_run
from sim.search.shrink import without_workload
from sim.search.trial import unchecked_apart_from_requests
from sim.search.workers import Workers, in_order
from sim.status import Status, Unchecked

MAX_RUNS = 10**8
WORKLOADS_PER_JOB = 40


class _DraftRow(NamedTuple):
    request: int
    accepted: int
    drafts: int


class Counterexample(NamedTuple):
    kind: str
    requests: Requests
    is_own: bool = False
    """These are the scenario's own requests, which lie beyond the bounds."""


@dataclass
class Proof:
    bounds: list[Bounds]
    workloads: int = 0
    runs: int = 0
    too_large: int = 0
    """It counts the workloads with a request that the pool or the batch cannot hold even alone."""
    counterexample: Counterexample | None = None
    not_checked: tuple[str, ...] = ()
    unchecked: list[Unchecked] = field(default_factory=list)

    @property
    def status(self) -> Status:
        if self.counterexample:
            return Status.FINDINGS
        return Status.UNCHECKED if self.unchecked else Status.CLEAN


def prove(
    scenario: Scenario,
    bounds: list[Bounds],
    engine: str,
    workers: Workers,
    progress: Callable[[int, int], None],
) -> Proof:
    """Fewer requests come first, and then fewer tokens, so the first fault is the shortest."""
    total = sum(estimated_runs(scenario, tier) for tier in bounds)
    if total > MAX_RUNS:
        raise InputError(
            f"these bounds hold more than {MAX_RUNS:,} runs; lower --requests, --prompt or --output"
        )
    base = without_workload(scenario)
    start_up = watched_run(base, engine, lambda step: None)
    unchecked = start_up.out_of_scope
    if scenario.config.prefix_caching:
        unchecked.append("requests that differ in adapter, salt, weights or media")
    if scenario.transfer:
        unchecked.append("other latencies and failures of transfers than those that the seed draws")
    proof = Proof(bounds, not_checked=("aborts, stop tokens, other pool sizes", *unchecked))
    proof.unchecked = unchecked_apart_from_requests(start_up)
    if start_up.findings:
        proof.counterexample = Counterexample(start_up.findings[0].kind, ())
        return proof
    workloads = chain.from_iterable(workloads_of(base, tier) for tier in bounds)
    fitting = _fitting(base, workloads, proof)
    batches = iter(lambda: tuple(islice(fitting, WORKLOADS_PER_JOB)), ())
    for done, runs, found in in_order(workers, partial(_exhaust, base, engine), batches):
        proof.workloads, proof.runs = proof.workloads + done, proof.runs + runs
        progress(proof.runs, max(total, proof.runs))
        if found:
            proof.counterexample, proof.too_large = found, 0
            return proof
    if not proof.workloads:
        what = f"{scenario.path}: the pool or the batch holds no request, however short"
        raise CannotCheck(what, "raise num_blocks or max_num_batched_tokens")
    if scenario.requests and (own := run(scenario, engine=engine).findings):
        proof.counterexample = Counterexample(own[0].kind, scenario.requests, is_own=True)
    return proof


def _fitting(scenario: Scenario, workloads: Iterator[Requests], proof: Proof) -> Iterator[Requests]:
    config, groups = scenario.config, resolve(scenario).groups
    for requests in workloads:
        longest = max(one.prompt_length + one.max_tokens for one in requests)
        row = 1 if config.chunked_prefill else min(longest, config.max_model_len) - 1
        fits = blocks_needed(groups, config, longest) < config.num_blocks
        if fits and row <= config.max_num_batched_tokens:
            yield requests
        else:
            proof.too_large += 1


def _exhaust(
    scenario: Scenario, engine: str, workloads: tuple[Requests, ...]
) -> tuple[int, int, Counterexample | None]:
    """Return the workloads and the runs made up to the first fault, and that fault.

    Each workload runs with every number of accepted drafts in every row, counted up from the last.
    """
    runs, draft_rows = 0, list[_DraftRow]()

    def watch(step: Step) -> None:
        rows = (row for row in step.rows if row.drafts and not row.admitted)
        draft_rows.extend(_DraftRow(row.request.index, row.accepted, row.drafts) for row in rows)

    for done, requests in enumerate(workloads, start=1):
        # Every such row yields a token, but for the last, which may be in flight at the end.
        padding = 1 + max(one.max_tokens for one in requests) if scenario.config.max_drafts else 0
        while True:
            scripted = replace(scenario, requests=_scripted(requests, draft_rows, padding))
            asked = draft_rows.copy()
            draft_rows.clear()
            runs += 1
            if found := watched_run(scripted, engine, watch).findings:
                return done, runs, Counterexample(found[0].kind, _scripted(requests, draft_rows, 0))
            draft_rows[: len(asked)] = asked  # A tree has more drafts than it can accept.
            while draft_rows and draft_rows[-1].accepted == draft_rows[-1].drafts:
                draft_rows.pop()
            if not draft_rows:
                break
            draft_rows[-1] = draft_rows[-1]._replace(accepted=draft_rows[-1].accepted + 1)
    return len(workloads), runs, None


def _scripted(requests: Requests, draft_rows: list[_DraftRow], padding: int) -> Requests:
    """After its given rows, a request has `padding` rows in which it accepts nothing."""
    scripts = (
        (*(row.accepted for row in draft_rows if row.request == index), *(0,) * padding)
        for index in range(len(requests))
    )
    return tuple(replace(r, accept=s or None) for r, s in zip(requests, scripts, strict=True))
