"""Plan one deployment and stress its plan."""

from collections.abc import Iterator
from dataclasses import replace

from sim.engines.planning.plan import Answer, PoolSource, Stage
from sim.engines.real.process import EngineProcess
from sim.engines.sglang.planning.plan import SglangPlan
from sim.result import Result
from sim.search.check.deployment import Deployment, Planned
from sim.search.check.options import CheckOptions
from sim.search.check.sglang import examine as sglang
from sim.search.check.verdict import CheckResult
from sim.search.check.vllm import examine as vllm
from sim.search.runner import SGLANG, VLLM
from sim.status import Status

_STARTED = {VLLM: vllm.judge, SGLANG: sglang.judge}


def examine(deployment: Deployment, options: CheckOptions) -> CheckResult:
    """Bad input raises `InputError`, and so does a deployment of which nothing can be checked."""
    with deployment.in_force(options.progress):
        if options.progress:
            options.progress(f"starting {deployment.project.title}", 0, 1)
        planned = deployment.plan(meanwhile=lambda: EngineProcess.shared(deployment.project))
        answer = planned.answer
        verdict = CheckResult(
            _blank(deployment, answer), answer, planned.models, engine=deployment.engine
        )
        if answer.refusal:
            after = ("everything after start-up",)
            refused = replace(
                verdict.result, status=Status.REFUSED, refusal=answer.refusal, not_checked=after
            )
            verdict = replace(verdict, result=refused)
        elif answer.plan:
            verdict = _STARTED[deployment.engine](verdict, options)
    notes = (*planned.notes, *_notes_on(deployment, planned), *verdict.notes)
    return replace(verdict, result=verdict.result.with_unchecked(*planned.unchecked), notes=notes)


def _blank(deployment: Deployment, answer: Answer) -> Result:
    name, engine = deployment.model or answer.model or "", f"{deployment.engine} {answer.version}"
    return Result(scenario=name, status=Status.CLEAN, expected=Status.CLEAN, engine=engine)


def _notes_on(deployment: Deployment, planned: Planned) -> Iterator[str]:
    answer, plan, measured = planned.answer, planned.answer.plan, deployment.measured
    if deployment.model and answer.model not in (None, deployment.model):
        yield f"the flags name the model {answer.model}, but {deployment.model} is judged"
    if answer.stage == Stage.FLAGS:
        for flag, name in deployment.misspelt(answer).items():
            yield f"for {flag.name}, did you mean {name}?"
    if not plan or answer.refusal:
        return
    if answer.lacks_remote_code:
        yield "config.json is read without the model's own class, which --trust-remote-code runs"
    if measured and measured.tokens and abs(plan.token_capacity / measured.tokens - 1) > 0.01:
        yield f"the log says {measured.tokens:,} tokens, so its model, flags or release may differ"
    if (
        plan.pool_source == PoolSource.ESTIMATE
        and plan.capacity_range[0] < plan.config["max_model_len"]
    ):
        outcome = "" if isinstance(plan, SglangPlan) else ", and vLLM would refuse"
        yield f"at the low end of that range the longest request does not fit{outcome}"
