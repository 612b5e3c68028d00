"""The page of `check` shows the run behind the verdict, and its requests under the first remedy."""

import shlex
from dataclasses import replace

from sim.config.load import parse
from sim.report.deployment import about, change
from sim.report.page.outline import Outline
from sim.report.page.subjects import run_side
from sim.report.page.watching import Side
from sim.search.check.deployment import Deployment
from sim.search.check.translate import translate
from sim.search.check.verdict import CheckResult
from sim.search.runner import Options
from sim.status import Status


def verdict_sides(verdict: CheckResult, deployment: Deployment, options: Options) -> list[Side]:
    side = Side("As given", verdict.result, Outline(), id, list(about(verdict)))
    if verdict.scenario is not None and verdict.result.status != Status.REFUSED:
        again = run_side(parse(verdict.scenario), Options(progress=options.progress))
        side = replace(side, outline=again.outline, replay=again.replay)
    if verdict.scenario is None or not verdict.remedies:
        return [side]
    fixed = translate(verdict.remedies[0].applied(deployment).plan()).document
    workload = {key: verdict.scenario.get(key) for key in ("requests", "workload")}
    fixed |= {key: value for key, value in workload.items() if value}
    # On the same pool, the same blocks are drawn on both sides. It may be too small for the remedy.
    for blocks in (verdict.scenario["config"]["num_blocks"], fixed["config"]["num_blocks"]):
        document = {**fixed, "config": {**fixed["config"], "num_blocks": blocks}}
        other = run_side(parse(document), options)
        if other.result.status == Status.CLEAN:
            return [side, replace(other, label="Fixed", settings=[change(verdict.remedies[0])])]
    return [side]


def describe(verdict: CheckResult, deployment: Deployment) -> str:
    flags = shlex.join(deployment.flags.argv) or "no flags"
    is_drawn = verdict.runs > 1 and verdict.scenario is not None
    drawn = f" One of the verdict's {verdict.runs:,} runs is drawn." if is_drawn else ""
    return f"Under vLLM {deployment.version}, with {flags}.{drawn}"
