"""The page of `check` shows the run behind the verdict, and its requests under the first remedy."""

from contextlib import suppress
from dataclasses import replace

from sim.config.load import parse
from sim.errors import InputError
from sim.report.deployment import about, change
from sim.report.page.outline import Outline
from sim.report.page.subjects import run_side
from sim.report.page.watching import Side
from sim.search.check.deployment import Deployment
from sim.search.check.remedies import applied
from sim.search.check.stress import sized_for, with_pool
from sim.search.check.translate import translate
from sim.search.check.verdict import CheckResult
from sim.search.check.workloads import Workload
from sim.search.runner import Options, Watcher
from sim.search.space import Document
from sim.status import Status


def verdict_sides(verdict: CheckResult, deployment: Deployment, options: Options) -> list[Side]:
    result = replace(verdict.result, groups=verdict.result.groups or tuple(verdict.groups))
    side = Side("As given", result, Outline(), id, list(about(verdict)))
    if verdict.scenario is None:
        return [side]
    again = _run(deployment, verdict.scenario, Options(verdict.engine, progress=options.progress))
    side = replace(side, outline=again.outline, replay=again.replay)
    if not (verdict.remedies and (requests := verdict.scenario.get("requests"))):
        return [side]
    changed = applied(verdict.remedies[0], deployment)
    with changed.in_force():
        plan = changed.plan().answer.plan
    assert plan
    made = translate(plan)
    fixed = sized_for(made.document, Workload("", requests))
    # On the same pool, the same blocks are drawn on both sides. It may be too small for the remedy.
    for one in (verdict.scenario, fixed):
        with suppress(InputError):
            document = with_pool(fixed, one["config"]["num_blocks"])
            other = _run(changed, document, replace(options, engine=made.engine))
            if other.result.status == Status.CLEAN:
                return [side, replace(other, label="Fixed", settings=[change(verdict.remedies[0])])]
    return [side]


def describe(verdict: CheckResult, deployment: Deployment) -> str:
    flags, runs = deployment.shown_flags, verdict.stress.runs
    is_drawn = runs > 1 and verdict.scenario is not None
    drawn = f" One of the verdict's {runs:,} runs is drawn." if is_drawn else ""
    return f"Under vLLM {verdict.answer.version}, with {flags}.{drawn}"


def _run(deployment: Deployment, document: Document, options: Options) -> Side:
    """The page replays a side later, when it knows which steps it is to draw."""
    with deployment.in_force():
        side = run_side(parse(document), options)

    def replay(watcher: Watcher) -> None:
        with deployment.in_force():
            side.replay(watcher)

    return replace(side, replay=replay)
