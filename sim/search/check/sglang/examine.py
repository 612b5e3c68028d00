"""Plan one deployment of SGLang, and stress its plan on a stand-in model."""

from dataclasses import replace
from typing import Any

from sim.caches.groups import Kind
from sim.config.limits import MAX_BLOCKS
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.write import as_document
from sim.engines.real.process import EngineProcess
from sim.engines.sglang.planning.plan import SglangPlan
from sim.engines.sglang.project import PROJECT
from sim.errors import CannotCheck
from sim.result import Result
from sim.search.check.examine import CheckOptions, notes_on, replay, shrunk, with_the_trace
from sim.search.check.sglang.deployment import SglangDeployment
from sim.search.check.sglang.stress import stress
from sim.search.check.translate import ON_A_GPU
from sim.search.check.verdict import CheckResult
from sim.search.runner import SGLANG, Options, observed_run
from sim.search.space import Document
from sim.status import NO_LOAD, Status, Unchecked
from sim.trace.events import HOST

MOST_TABLE_ENTRIES = 1 << 27
"""The request-to-token table has a slot for each position of each request that may run."""
_NOT_CHECKED = (
    "the attention backends and CUDA graphs",
    "the format of the cache, and its scales",
    "any rank but the first",
)


def examine_sglang(deployment: SglangDeployment, options: CheckOptions) -> CheckResult:
    """Bad input raises `InputError`, and so does a deployment of which nothing can be checked."""
    with deployment.in_force(options.progress):
        if options.progress:
            options.progress("starting SGLang", 0, 1)
        planned = deployment.plan(meanwhile=lambda: EngineProcess.shared(PROJECT))
        answer = planned.answer
        name, engine = deployment.model or answer.model or "", f"{SGLANG} {answer.version}"
        result = Result(scenario=name, status=Status.CLEAN, expected=Status.CLEAN, engine=engine)
        verdict = CheckResult(result, answer, planned.models, engine=SGLANG)
        if answer.refusal:
            refused = replace(result, status=Status.REFUSED, refusal=answer.refusal)
            verdict = replace(
                verdict, result=replace(refused, not_checked=("everything after start-up",))
            )
        elif isinstance(answer.plan, SglangPlan):
            verdict = _started(verdict, answer.plan, options)
    notes = (*planned.notes, *notes_on(deployment, planned), *verdict.notes)
    return replace(verdict, result=verdict.result.with_unchecked(*planned.unchecked), notes=notes)


def translate(plan: SglangPlan) -> Document:
    """Return a scenario with the plan's pools and options, and no requests yet."""
    options, groups = dict(plan.config["engine_args"]), []
    for group in plan.groups:
        keys: dict[str, Any] = {"kind": group.kind.value, "block_size": group.block_size}
        groups.append(keys | ({"window": group.window} if group.kind == Kind.SLIDING else {}))
    if plan.window_tokens:
        options["swa_full_tokens_ratio"] = min(
            1, round(plan.window_tokens / plan.token_capacity, 4)
        )
    if plan.states:
        options["max_mamba_cache_size"] = plan.states
    own = {"groups": groups, "num_blocks": min(plan.num_blocks, MAX_BLOCKS), "engine_args": options}
    transfer = {"transfer": {"source": HOST, "latency": [1, 4]}} if plan.has_host_cache else {}
    return {"config": {**plan.config, **own}, **transfer}


def _started(verdict: CheckResult, plan: SglangPlan, options: CheckOptions) -> CheckResult:
    gaps = [Unchecked(what, ON_A_GPU) for what in plan.unfollowed]
    try:
        if not plan.features.is_generative:
            raise CannotCheck("an embedding or reward model, which kvsan does not run", ON_A_GPU)
        verdict = _stressed(verdict, plan, options)
    except BadValue as error:
        gaps.append(Unchecked(f"this plan on a stand-in model: {error}", ON_A_GPU))
    except CannotCheck as error:
        gaps.append(error.unchecked)
    result = replace(verdict.result, not_checked=(*verdict.result.not_checked, *_NOT_CHECKED))
    return replace(verdict, result=result.with_unchecked(*gaps))


def _stressed(verdict: CheckResult, plan: SglangPlan, options: CheckOptions) -> CheckResult:
    """A finding from the user's trace comes first."""
    done = stress(base := translate(plan), options.progress)
    document, result, gaps, notes = done.document, done.result, [*done.unchecked], []
    if result is None:
        return replace(verdict, result=verdict.result.with_unchecked(*gaps))
    if done.has_failed:
        document, result = shrunk(document, SGLANG)
    elif plan.has_host_cache and not done.paths["load"]:
        gaps.append(Unchecked(NO_LOAD.what, ON_A_GPU))
    if options.trace:
        config = base["config"]
        sequences = min(config["max_num_seqs"], MOST_TABLE_ENTRIES // config["max_model_len"])
        if sequences < config["max_num_seqs"]:
            notes.append(f"the trace runs with max_num_seqs = {sequences:,}, to fit this machine")
        replayed = with_the_trace(base, options, max_num_seqs=sequences)
        traced = replay(replayed, SGLANG, options)
        if traced.refusal:
            raise CannotCheck(f"the trace on a stand-in model: {traced.refusal}", ON_A_GPU)
        gaps += traced.unchecked
        done.paths.update(traced.paths)
        done.runs, done.exercised["the trace"] = done.runs + 1, None
        if traced.findings or not result.findings:
            document, result, done.workload = replayed, traced, "the trace"
    if "workload" not in document and options.kernels.get("cross_check"):
        result = observed_run(parse(document), None, Options(SGLANG, **options.kernels))
    left = ["other faults: it stopped at the first"] * bool(result.findings)
    result = replace(
        result,
        scenario=verdict.result.scenario,
        status=Status.FINDINGS if result.findings else Status.CLEAN,
        paths=dict(done.paths),
        not_checked=(*result.out_of_scope, *left),
        unchecked=(),
    ).with_unchecked(*gaps)
    kept = {key: value for key, value in as_document(parse(document)).items() if key != "expect"}
    return replace(verdict, result=result, scenario=kept, stress=done, notes=tuple(notes))
