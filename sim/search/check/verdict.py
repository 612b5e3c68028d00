"""This module judges a deployment: it plans it, stresses the plan and collects the remedies."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from sim.config.load import parse
from sim.config.write import as_document
from sim.engines.vllm.planning.plan import Plan, PlannedGroup
from sim.errors import CannotCheck, InputError, Refusal
from sim.result import GroupLayout, Result
from sim.search.causes import cause_of
from sim.search.check import known_faults
from sim.search.check.deployment import Deployment, doubt_about_gpu, doubt_about_memory, refusal_of
from sim.search.check.remedies import Remedy, find_remedies
from sim.search.check.stress import churn, stress
from sim.search.check.translate import translate
from sim.search.runner import Progress, run
from sim.search.space import Document, Space
from sim.search.trial import Symptom
from sim.status import Status, Unchecked
from sim.textfile import STDIN

STRESS_WORK = 1_500_000
"""This much work takes about a second."""
SHRINK_RUNS = 150

_PLAN_KEYS = (
    *("architecture", "version", "device", "dtype", "scale_source", "state_block_size"),
    *("num_blocks", "pool_source", "block_bytes", "blocks_per_request", "token_capacity"),
    *("concurrency", "weight_bytes", "config"),
)
_GROUP_KEYS = ("backend", "kv_heads", "head_size", "state_bytes", "compress_ratio", "draft_layers")
_ALWAYS_UNCHECKED = "the GPU kernels themselves, and races between streams"


class ReplayError(InputError):
    """The user's trace could not be replayed."""


@dataclass(frozen=True)
class CheckResult:
    """This is the verdict on a deployment, with its plan and its remedies."""

    result: Result
    plan: Plan | None = None
    """It is None if no layout exists."""
    scenario: Document | None = None
    """It replays `result`. There is none for what the planner alone knows."""
    runs: int = 0
    remedies: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_faulty(self) -> bool:
        return self.result.status in (Status.FINDINGS, Status.REFUSED)

    def to_json(self) -> dict[str, Any]:
        whole, plan = self.result.to_json(), self.plan
        for entry, group in zip(whole["groups"], plan.groups if plan else (), strict=True):
            entry |= {name: getattr(group, name) for name in _GROUP_KEYS}
        about = plan and {
            **{name: getattr(plan, name) for name in _PLAN_KEYS},
            "backends": [backend.name for backend in plan.backends],
            "footprint": asdict(plan.footprint),
        }
        remedies = [asdict(remedy) for remedy in self.remedies]
        words = {"notes": self.notes, "caveats": [*map(str, self.result.unchecked)]}
        return whole | {"plan": about, "runs": self.runs, "remedies": remedies, **words}


@dataclass(frozen=True)
class CheckOptions:
    """These say what a deployment is tried on, beside the fixed and the random workloads."""

    name: str
    trace: str | None = None
    limit: int | None = None
    progress: Progress | None = None
    kernels: Mapping[str, Any] = field(default_factory=dict)
    """These are `run`'s options for a cross-check."""
    requests: list[Document] = field(default_factory=list)


def judge(deployment: Deployment, options: CheckOptions) -> CheckResult:
    """Judge a deployment, and look for remedies if it is faulty. Bad input raises `InputError`."""
    verdict = _examine(deployment, options)
    if not verdict.is_faulty:
        return verdict
    scenario = verdict.scenario or {}
    again = replace(options, kernels={}, requests=scenario.get("requests", []))
    if options.trace == STDIN:  # A pipe can be read only once.
        if "workload" in scenario:
            return verdict
        again = replace(again, trace=None, limit=None)
    outcomes: dict[str, bool] = {}

    def is_clean(changed: Deployment) -> bool:
        plan = changed.plan()
        if refusal_of(plan) is not None or _doubts(plan):
            return False
        if any(known_faults.known_findings(plan, changed.flags)):
            return False
        base = translate(plan).document
        if repr(base) not in outcomes:
            tried = _stressed(base, plan, again, shrink=False)
            outcomes[repr(base)] = tried.result.status == Status.CLEAN
        return outcomes[repr(base)]

    return replace(verdict, remedies=tuple(find_remedies(deployment, verdict.plan, is_clean)))


def refused(name: str, refusal: str) -> CheckResult:
    result = Result(scenario=name, status=Status.REFUSED, expected=Status.CLEAN, engine="builtin")
    return CheckResult(replace(result, refusal=refusal, not_checked=("everything after start-up",)))


def _unchecked(name: str, *entries: Unchecked) -> CheckResult:
    result = Result(scenario=name, status=Status.CLEAN, expected=Status.CLEAN, engine="builtin")
    return CheckResult(result.with_unchecked(*entries))


def _examine(deployment: Deployment, options: CheckOptions) -> CheckResult:
    try:
        plan = deployment.plan()
    except CannotCheck as error:
        if deployment.refusal:
            return refused(options.name, deployment.refusal)
        gaps = (gap.entry for gap in deployment.flags.gaps)
        return _unchecked(options.name, error.unchecked, *gaps)
    except Refusal as refusal:
        return _not_started(deployment, options, deployment.refusal or str(refusal))
    translation = translate(plan)
    base = {**translation.document, "name": options.name}
    if (reason := refusal_of(plan)) is not None:
        verdict = _not_started(deployment, options, reason)
        by_design = plan.refusal is None and not plan.shortage
        if verdict.result.status == Status.REFUSED and by_design:
            # The scenario gets requests, so that another design can be tried on it.
            saved = _tidy({**base, "requests": churn(parse(base).config)})
            verdict = replace(verdict, scenario=saved)
    else:
        verdict = _with_known_faults(_stressed(base, plan, options), deployment, plan)
    result = verdict.result
    sized = result.groups or (None,) * len(plan.groups)
    result = replace(
        result,
        groups=tuple(_layout(*pair, plan) for pair in zip(plan.groups, sized, strict=True)),
        not_checked=(*plan.not_checked, *translation.not_checked, *result.not_checked),
    )
    return replace(verdict, result=result, plan=plan, notes=(*plan.notes, *verdict.notes))


def _not_started(deployment: Deployment, options: CheckOptions, refusal: str) -> CheckResult:
    if doubt := doubt_about_gpu(deployment, refusal):
        return _unchecked(options.name, doubt)
    return refused(options.name, refusal)


def _with_known_faults(verdict: CheckResult, deployment: Deployment, plan: Plan) -> CheckResult:
    result = verdict.result
    known = tuple(known_faults.known_findings(plan, deployment.flags))
    if known and not result.findings:
        note = "this follows from the release and the flags; none of the runs here met it"
        result = replace(result, status=Status.FINDINGS, findings=known, cross_check=None)
        verdict = replace(verdict, scenario=None, notes=(*verdict.notes, note))
    return replace(verdict, result=result.with_unchecked(*_doubts(plan)))


def _doubts(plan: Plan) -> list[Unchecked]:
    """List what was asked for and no run of this plan looks at."""
    return [*plan.unchecked, *doubt_about_memory(plan), *translate(plan).unchecked]


def _stressed(
    base: Document, plan: Plan, options: CheckOptions, shrink: bool = True
) -> CheckResult:
    """Stress `base` and replay the user's trace on it. A finding from the trace comes first."""
    own_pool = known_faults.forgets_null_block(plan)
    done = stress(base, STRESS_WORK, [options.requests] if options.requests else [], own_pool)
    if done.result.findings and not shrink:
        return CheckResult(done.result)
    path = options.trace and os.path.abspath(options.trace)
    replayed = {**base, "workload": {"trace": path, "limit": options.limit}}
    traced = _replay(replayed, options) if path else None
    document, notes = done.document, []
    if traced and (traced.findings or not done.result.findings):
        document, result = replayed, traced
    else:
        if done.result.findings:
            notes += ["the trace alone does not meet this fault on the whole pool"] * bool(traced)
            document = _shrunk(document, done.result.findings[0].kind)
        result = run(parse(document), progress=options.progress, **options.kernels)
    done.paths.update(traced.paths if traced else {})
    left = ["other faults: it stopped at the first"] * bool(result.findings)
    left = [*result.not_checked, *left, _ALWAYS_UNCHECKED]
    result = replace(result, paths=dict(done.paths), not_checked=tuple(left))
    result = result.with_unchecked(*(traced.unchecked if traced else ()))
    runs = done.runs + bool(traced)
    return CheckResult(result, scenario=_tidy(document), runs=runs, notes=tuple(notes))


def _replay(document: Document, options: CheckOptions) -> Result:
    try:
        return run(parse(document), progress=options.progress, **options.kernels)
    except CannotCheck:
        raise
    except InputError as error:
        raise ReplayError(str(error)) from None


def _shrunk(document: Document, kind: str) -> Document:
    """Shrink the requests and the pool. The rest is the user's deployment, and stays."""
    if not document.get("requests"):
        return document
    from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

    config = {f"config.{key}": None for key in document["config"] if key != "num_blocks"}
    space = Space({**config, "design": None, "kernel": None})
    cause = cause_of(parse(document), Symptom(kind), "builtin")
    return Shrinker(document, cause, space, max_runs=SHRINK_RUNS).shrink()


def _tidy(document: Document) -> Document:
    """Prepare a scenario for saving. It expects nothing, so it fails while the fault is there."""
    return {key: value for key, value in as_document(parse(document)).items() if key != "expect"}


def _layout(planned: PlannedGroup, sized: GroupLayout | None, plan: Plan) -> GroupLayout:
    """Describe a group. A ring has the size that the design gave it, or 0 if it refused."""
    size = planned.block_size or (sized.block_size if sized else 0)
    return GroupLayout(
        kind=planned.kind,
        block_size=size,
        dtype=planned.dtype,
        layers=planned.layers,
        kernel_block_size=planned.kernel_block_size or size,
        window=planned.window,
        chunk=planned.chunk,
        mla=planned.mla,
        indexer_dtype=plan.indexer_dtype if planned.indexer else None,
        page_bytes=planned.page_bytes and planned.page_bytes // planned.layers,
    )
