"""Ask both sides about one deployment, as `check` does."""

import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from sim.engines.planning.command_line import without_secrets
from sim.findings import Finding
from sim.search.check.deployment import Deployment
from sim.search.check.examine import examine
from sim.search.check.options import CheckOptions
from sim.search.check.rerunning import document_of
from sim.search.check.verdict import block_size_of
from sim.search.review.sides import BASE, CHANGE, Side, Sides
from sim.search.review.sorting import Standing
from sim.search.review.verdict import Entry
from sim.search.runner import VLLM
from sim.search.space import Document, Space
from sim.status import Status, Unchecked

_TABLES = "config", "kernel", "worker"
_LIMITS = "num_blocks", "max_model_len", "max_num_seqs"
"""A case lowers these to what its requests need."""


class Examined(NamedTuple):
    """This is one side's verdict on the deployment."""

    at_start_up: list[Finding]
    """A refusal is among these, as a finding of the kind `refused`."""
    failing: Document | None
    unchecked: tuple[Unchecked, ...]
    notes: tuple[str, ...]
    engine: str
    planned: Document | None = None
    """It is the deployment as a scenario without requests, if all of that can be run."""
    block_size: int | None = None
    token_capacity: int | None = None


def examine_side(job: tuple[Side, Deployment]) -> Examined:
    side, deployment = job
    with side.in_force():
        verdict = examine(deployment, CheckOptions(shrinks=False))
        result, plan = verdict.result, verdict.plan
        planned = document_of(plan) if plan and verdict.scenario else None
    found = [one for one in result.findings if one.step is None]
    if result.refusal:
        found = [Finding(kind=Status.REFUSED, message=result.refusal, source=verdict.answer.source)]
    failing = verdict.scenario if len(result.findings) > len(found) else None
    examined = Examined(found, failing, result.unchecked, verdict.notes, verdict.engine)
    if result.refusal or not plan:
        return examined
    sizes = {"block_size": block_size_of(plan), "token_capacity": plan.token_capacity}
    return examined._replace(planned=planned, **sizes)  # type: ignore[arg-type]


def as_planned(sides: Sides, examined: list[Examined]) -> Sides:
    """Give each side the keys in which its plan differs from the other's."""
    old, new = plans = [_flat(one.planned) for one in examined]
    keys = [key for key in old | new if old and new and old.get(key) != new.get(key)]
    base, change = (
        replace(side, engine=examined[CHANGE].engine, planned={key: plan.get(key) for key in keys})
        for side, plan in zip(sides, plans, strict=True)
    )
    return base, change


def _flat(planned: Document | None) -> dict[str, Any]:
    return {
        f"{table}.{key}": value
        for table in _TABLES
        for key, value in (planned or {}).get(table, {}).items()
        if key not in _LIMITS
    }


def space_of(planned: Document, engine: str) -> Space:
    """A shrunk case is still the user's deployment."""
    kept = [key for key in _flat(planned) if key.startswith("config.")]
    return Space(dict.fromkeys((*kept, "kernel", "worker", "transfer")), engine)


def faults_at_start_up(
    sides: Sides, examined: list[Examined], deployment: Deployment, program: str
) -> Iterator[tuple[Standing, Entry]]:
    kinds = [{finding.kind for finding in one.at_start_up} for one in examined]
    commands = [_check_command(side, deployment, program) for side in sides]
    for side in (CHANGE, BASE):
        for finding in examined[side].at_start_up:
            is_shared = finding.kind in kinds[1 - side]
            other = finding.kind if is_shared else next(iter(kinds[1 - side]), Status.CLEAN)
            entry = Entry(finding, commands[side], commands[1 - side], other)
            if side == CHANGE:
                yield Standing.EXISTING if is_shared else Standing.NEW, entry
            elif not is_shared and examined[CHANGE].token_capacity is not None:
                yield Standing.FIXED, entry


def _check_command(side: Side, deployment: Deployment, program: str) -> str:
    with side.in_force():
        options = side.real.project.releases.arguments()
    options += ["--gpu", deployment.gpu] if deployment.gpu else []
    options += ["--trust-remote-code"] * deployment.trusts_remote_code
    variables = [f"{name}={text}" for name, text in deployment.variables.items()]
    names_the_server = variables or not deployment.model or deployment.engine != VLLM
    words = [*variables, deployment.engine, "serve"] if names_the_server else []
    words += [*filter(None, [deployment.model]), *deployment.command.words]
    return without_secrets(f"{program} {shlex.join(['check', *options, '--', *words])}")
