"""The page of `check` shows the run behind the verdict, and its requests under the first remedy."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sim.config.load import parse
from sim.engines.planning.plan import Plan, PoolSource
from sim.errors import InputError
from sim.report.deployment import about, change, of_the_plan
from sim.report.facts import counted
from sim.report.page.outline import Outline
from sim.report.page.subjects import run_side
from sim.report.page.watching import Side
from sim.search.check.deployment import Deployment
from sim.search.check.remedies import applied
from sim.search.check.rerunning import scenario_for
from sim.search.check.verdict import CheckResult, Remedy
from sim.search.check.vllm.stress import with_pool
from sim.search.runner import Options, Watcher
from sim.search.space import Document
from sim.status import Status


def verdict_sides(verdict: CheckResult, deployment: Deployment, options: Options) -> list[Side]:
    result = replace(verdict.result, groups=verdict.result.groups or tuple(verdict.groups))
    side = Side("As given", result, Outline(), id, list(about(verdict)))
    if verdict.scenario is None or verdict.plan is None:
        return [side]
    again = _run(deployment, verdict.scenario, Options(verdict.engine, progress=options.progress))
    side = _on_its_pool(replace(side, outline=again.outline, replay=again.replay), verdict.plan)
    if not (verdict.remedies and (requests := verdict.scenario.get("requests"))):
        return [side]
    remedy = verdict.remedies[0]
    with (changed := applied(remedy, deployment)).in_force():
        answer = changed.plan().answer
        plan = answer.plan
        assert plan
        fixed, engine = scenario_for(plan, requests)
    # On the same pool, the same blocks are drawn on both sides. It may be too small for the remedy.
    for one in (verdict.scenario, fixed):
        with suppress(InputError):
            document = with_pool(fixed, one["config"]["num_blocks"])
            other = _run(changed, document, replace(options, engine=engine))
            if other.result.status == Status.CLEAN:
                facts = list(of_the_plan(replace(verdict, answer=answer)))
                other = replace(other, label="With the remedy", settings=[change(remedy)])
                caveat = " ".join(caveats(remedy, plan, side, other)) or None
                return [side, _on_its_pool(replace(other, facts=facts, caveat=caveat), plan)]
    return [side]


def caveats(remedy: Remedy, plan: Plan, given: Side, remedied: Side) -> Iterator[str]:
    """Yield each reason why the remedy's clean run does not settle the matter."""
    if remedy.leaves:
        yield f"Under this remedy, a prompt of one token still meets a {remedy.leaves}."
    least, length = plan.capacity_range[0], plan.config["max_model_len"]
    if least < length:
        room = f"the cache may hold only {least:,} tokens, and one request may have {length:,}"
        yield f"This remedy may not fit the GPU: {room}."
    if (needed := _blocks(remedied)) > (had := _blocks(given)):
        yield f"These requests do not fit {counted(had, 'block')} now, so they ran on {needed:,}."
    stats = remedied.result.stats
    if unfit := stats.requests_too_long:
        yield f"Under this remedy, {unfit:,} of these requests did not fit the model's length."


def _on_its_pool(side: Side, plan: Plan) -> Side:
    """Tell the pool that is drawn from the deployment's own, if they differ."""
    if not side.outline.pools or (drawn := _blocks(side)) == plan.num_blocks - 1:
        return side
    roughly = "about " * (plan.pool_source == PoolSource.ESTIMATE)
    own = f"The deployment's own pool has {roughly}{plan.num_blocks - 1:,}"
    return replace(side, test_pool=f"This run has a test pool of {counted(drawn, 'block')}. {own}.")


def _blocks(side: Side) -> int:
    """Count the blocks that a request can get, which the null block is not among."""
    return side.outline.pools[side.outline.own_pool].num_blocks - 1 if side.outline.pools else 0


def describe(verdict: CheckResult, deployment: Deployment) -> str:
    flags, runs = deployment.shown_flags, verdict.stress.runs
    is_drawn = runs > 1 and verdict.scenario is not None
    drawn = f" One of the verdict's {runs:,} runs is drawn." if is_drawn else ""
    return f"Under {verdict.title} {verdict.answer.version}, with {flags}.{drawn}"


def _run(deployment: Deployment, document: Document, options: Options) -> Side:
    """The page replays a side later, when it knows which steps it is to draw."""
    with deployment.in_force():
        side = run_side(parse(document), options)

    def replay(watcher: Watcher) -> None:
        with deployment.in_force():
            side.replay(watcher)

    return replace(side, replay=replay)
