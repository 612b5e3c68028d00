"""The verdict on a deployment."""

import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from sim.check.deployment import Deployment
from sim.check.memory import memory_caveat
from sim.check.remedies import Remedy, find_remedies
from sim.check.stress import churn, stress
from sim.check.translate import translate
from sim.core.errors import Refusal
from sim.core.result import GroupLayout, Result
from sim.core.status import Status
from sim.inspection import Progress
from sim.planning.plan import Plan, PlannedGroup
from sim.runner import run
from sim.scenario.load import parse
from sim.scenario.write import as_document
from sim.search.causes import cause_of
from sim.search.reduce import Reducer
from sim.search.space import Document, Space
from sim.search.trial import Symptom

STRESS_WORK = 1_500_000
"""About a second."""
SHRINK_RUNS = 150

_PLAN_KEYS = (
    *("architecture", "version", "device", "dtype", "scale_source", "state_block_size"),
    *("num_blocks", "pool_source", "block_bytes", "blocks_per_request", "token_capacity"),
    *("concurrency", "weight_bytes", "config"),
)
_GROUP_KEYS = ("backend", "kv_heads", "head_size", "state_bytes", "compress_ratio", "draft_layers")
_ALWAYS_UNCHECKED = "the GPU kernels themselves, races between streams, and KV transfers"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    result: Result
    plan: Plan | None = None
    """None if no layout exists."""
    scenario: Document | None = None
    """It replays `result`."""
    runs: int = 0
    remedies: tuple[Remedy, ...] = ()
    notes: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    """Why a clean verdict may not be the whole answer."""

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
        words = {"notes": self.notes, "caveats": self.caveats}
        return whole | {"plan": about, "runs": self.runs, "remedies": remedies, **words}


def judge(
    deployment: Deployment,
    name: str,
    *,
    trace: str | None = None,
    limit: int | None = None,
    progress: Progress | None = None,
    **kernels: Any,
) -> Verdict:
    """`kernels` are `run`'s options for a cross-check. Raises `InputError`."""
    refused = Result(scenario=name, status=Status.REFUSED, expected="clean", engine="builtin")
    try:
        plan = deployment.plan()
    except Refusal as refusal:
        unchecked = (*deployment.flags.not_checked, "everything after start-up")
        result = replace(refused, refusal=str(refusal), not_checked=unchecked)
        return Verdict(result=result, remedies=tuple(find_remedies(deployment, None, [])))
    base, assumed = translate(plan)
    base["name"] = name
    try:
        if plan.refusal:
            raise Refusal(plan.refusal)
        verdict = _stressed(base, trace and os.path.abspath(trace), limit, progress, kernels)
    except Refusal as refusal:
        result = replace(refused, refusal=str(refusal), not_checked=("everything after start-up",))
        saved = None
        if not plan.refusal:  # It has requests, so that another design can be tried on it.
            saved = _tidy({**base, "requests": churn(parse(base).config)}, result)
        verdict = Verdict(result=result, scenario=saved)
    result, remedies = verdict.result, []
    if result.status != "clean":
        requests = (verdict.scenario or {}).get("requests", [])
        remedies = find_remedies(deployment, plan, requests)
    sized = result.groups or (None,) * len(plan.groups)
    result = replace(
        result,
        groups=tuple(_layout(*pair, plan) for pair in zip(plan.groups, sized, strict=True)),
        not_checked=(*plan.not_checked, *assumed, *result.not_checked),
    )
    return replace(
        verdict,
        result=result,
        plan=plan,
        remedies=tuple(remedies),
        notes=(*plan.notes, *verdict.notes),
        caveats=tuple(_caveats(deployment, plan)) if result.status == "clean" else (),
    )


def _caveats(deployment: Deployment, plan: Plan) -> Iterator[str]:
    if shortage := memory_caveat(deployment, plan):
        yield shortage
    yield from (entry for entry in deployment.flags.not_checked if "; " in entry)
    if plan.config["policy"] == "priority" and plan.config["prefix_caching"]:
        yield (
            "priorities with prefix caching have a known fault, which these runs did not meet: "
            "see the scenario preempted-prefix-hit"
        )


def _stressed(
    base: Document,
    trace: str | None,
    limit: int | None,
    progress: Progress | None,
    kernels: dict[str, Any],
) -> Verdict:
    replayed, result, notes = {**base, "workload": {"trace": trace, "limit": limit}}, None, []
    if trace and (result := run(parse(replayed), progress=progress, **kernels)).refusal:
        raise Refusal(result.refusal)
    done = stress(base, STRESS_WORK)
    document, paths = done.document, done.paths
    paths.update(result.paths if result else {})
    if result and (result.findings or not done.result.findings):
        document = replayed
    elif done.result.findings:
        notes += ["the trace alone does not meet this fault on the whole pool"] * bool(trace)
        document, result = _shrunk(document, done.result.findings[0].kind), None
    result = result or run(parse(document), progress=progress, **kernels)
    # A run's own advice names options that `check` does not have.
    unchecked = [entry for entry in result.not_checked if "--keep-going" not in entry]
    unchecked += ["other faults: it stopped at the first"] if result.findings else []
    result = replace(result, paths=dict(paths), not_checked=(*unchecked, _ALWAYS_UNCHECKED))
    runs = done.runs + bool(trace)
    return Verdict(result=result, scenario=_tidy(document, result), runs=runs, notes=tuple(notes))


def _shrunk(document: Document, kind: str) -> Document:
    """Only the requests and the pool may change: the rest is the user's deployment."""
    if not document.get("requests"):
        return document
    config = {f"config.{key}": None for key in document["config"] if key != "num_blocks"}
    space = Space({**config, "design": None, "kernel": None})
    cause = cause_of(parse(document), Symptom(kind), "builtin")
    return Reducer(document, cause, space, max_runs=SHRINK_RUNS).reduce()


def _tidy(document: Document, result: Result) -> Document:
    kind = result.findings[0].kind if result.findings else None
    expect = {"finding": kind, "refused": result.status == "refused"}
    return dict(as_document(parse({**document, "expect": expect})))


def _layout(planned: PlannedGroup, sized: GroupLayout | None, plan: Plan) -> GroupLayout:
    """A ring has the size that the design gave it, and 0 if the design refused."""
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
