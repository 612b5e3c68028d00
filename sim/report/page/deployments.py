"""The page of `check` shows the run behind the verdict, and its requests under the first remedy."""

import shlex
from dataclasses import replace

from sim.config.load import parse
from sim.report import deployment_facts, facts
from sim.report.page.document import Side
from sim.report.page.outline import Outline
from sim.report.page.subjects import KERNEL_OPTIONS, Options, run_side
from sim.search.check.deployment import Deployment
from sim.search.check.translate import translate
from sim.search.check.verdict import CheckResult
from sim.status import Status


def verdict_sides(verdict: CheckResult, deployment: Deployment, options: Options) -> list[Side]:
    about = list(deployment_facts.deployment(verdict))
    if verdict.scenario is None or verdict.result.status == Status.REFUSED:
        side = Side(label="", result=verdict.result, outline=Outline(), replay=id, facts=about)
    else:
        side = run_side(parse(verdict.scenario), {"progress": options["progress"]})
    side = replace(side, label="As given", result=verdict.result, facts=about)
    if verdict.scenario is None or not verdict.remedies:
        return [side]
    fixed = translate(verdict.remedies[0].applied(deployment).plan()).document
    workload = {key: verdict.scenario.get(key) for key in ("requests", "workload")}
    fixed |= {key: value for key, value in workload.items() if value}
    kept = {name: options[name] for name in KERNEL_OPTIONS if name in options}
    # On the same pool, the same blocks are drawn on both sides. It may be too small for the remedy.
    for blocks in (verdict.scenario["config"]["num_blocks"], fixed["config"]["num_blocks"]):
        document = {**fixed, "config": {**fixed["config"], "num_blocks": blocks}}
        other = run_side(parse(document), kept)
        if other.result.status == Status.CLEAN:
            settings = deployment_facts.changes(verdict)[:1]
            return [side, replace(other, label="Fixed", settings=settings)]
    return [side]


def describe(verdict: CheckResult, deployment: Deployment) -> str:
    flags = shlex.join(deployment.flags.argv) or "no flags"
    is_drawn = verdict.runs > 1 and verdict.scenario is not None
    drawn = f" One of the verdict's {verdict.runs:,} runs is drawn." if is_drawn else ""
    return f"Under vLLM {deployment.version}, with {flags}.{drawn}"


def headlines(verdict: CheckResult) -> list[facts.Fact]:
    """With no finding to tell, an operator asks first how much the deployment holds."""
    entries = [*facts.unchecked(verdict.result.unchecked), *deployment_facts.advice(verdict)]
    if (plan := verdict.plan) and not verdict.is_faulty:
        entries += deployment_facts.model(plan), deployment_facts.capacity(plan)
    return entries
