"""Plan one deployment and stress its plan."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sim.cache import Memo
from sim.config.backends import known_bad
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.config.write import as_document
from sim.engines.real.child import fingerprint
from sim.engines.sglang.planning.plan import SglangPlan
from sim.engines.vllm.plan import MOST_BYTES
from sim.engines.vllm.planning.plan import Answer, Plan, PoolSource, Stage
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotCheck, InputError, Refusal
from sim.findings import Finding, FindingKind
from sim.result import Result
from sim.search.causes import cause_of
from sim.search.check.deployment import Deployment, Planned
from sim.search.check.stress import Stress, sized_for, stress
from sim.search.check.translate import ON_A_GPU, Translation, backend_name, differences, translate
from sim.search.check.verdict import CheckResult
from sim.search.check.workloads import Workload, churn
from sim.search.runner import VLLM, Options, Progress, observed_run
from sim.search.runner.real_worker import block_bytes, out_of_reach, traits_of_engine, vllm_process
from sim.search.runner.trust import doubts_about_vllm
from sim.search.space import Document, Space
from sim.search.trial import Symptom
from sim.status import NO_LOAD, Status, Unchecked

SHRINK_RUNS = 24
MOST_TABLE_ENTRIES = 1 << 28
"""The worker keeps a token for each position of each request that may run."""
_KERNELS = "the GPU kernels themselves"


class ReplayError(InputError):
    """The user's trace could not be replayed."""


@dataclass(frozen=True)
class CheckOptions:
    """These say what a deployment is tried on, beside its own workloads."""

    trace: str | None = None
    limit: int | None = None
    progress: Progress | None = None
    kernels: Mapping[str, Any] = field(default_factory=dict)
    """These are `run`'s options for a cross-check."""
    first: tuple[Workload, ...] = ()
    shrinks: bool = True
    is_remedy: bool = False
    """Only a whole verdict is of use, so it ends at the first thing that is unchecked."""


def examine(deployment: Deployment, options: CheckOptions) -> CheckResult:
    """Bad input raises `InputError`, and so does a deployment of which nothing can be checked."""
    with deployment.in_force(options.progress):
        if options.progress:
            options.progress("starting vLLM", 0, 1)
        planned = deployment.plan(meanwhile=vllm_process)
        answer, plan = planned.answer, planned.answer.plan
        verdict = CheckResult(_blank(deployment, answer), answer, planned.models)
        if answer.refusal:
            after = ("everything after start-up",)
            refused = replace(
                verdict.result, status=Status.REFUSED, refusal=answer.refusal, not_checked=after
            )
            verdict = replace(verdict, result=refused)
        elif plan:
            verdict = _with_faults_of_the_layers(_started(verdict, plan, options), plan)
    notes = (*planned.notes, *notes_on(deployment, planned), *verdict.notes)
    return replace(verdict, result=verdict.result.with_unchecked(*planned.unchecked), notes=notes)


def _blank(deployment: Deployment, answer: Answer) -> Result:
    name, engine = deployment.model or answer.model or "", f"{VLLM} {answer.version}"
    return Result(scenario=name, status=Status.CLEAN, expected=Status.CLEAN, engine=engine)


def _started(verdict: CheckResult, plan: Plan, options: CheckOptions) -> CheckResult:
    if not (plan.groups and plan.features.is_generative):
        what = "a pooling or an encoder-decoder model, whose worker kvsan does not run"
        return replace(verdict, result=verdict.result.with_unchecked(Unchecked(what, ON_A_GPU)))
    made = translate(plan)
    try:
        if made.unchecked and options.is_remedy:
            raise CannotCheck(made.unchecked[0].what, ON_A_GPU)
        verdict = _stressed(verdict, made, plan, options)
    except (Refusal, BadValue) as error:  # It is about the stand-in model, and not the real one.
        made.unchecked.append(Unchecked(f"this plan on a stand-in model: {error}", ON_A_GPU))
    except CannotCheck as error:
        made.unchecked.append(error.unchecked)
    result = verdict.result
    result = replace(result, not_checked=(*made.not_checked, *result.not_checked, _KERNELS))
    return replace(verdict, result=result.with_unchecked(*made.unchecked), engine=made.engine)


def _stressed(
    verdict: CheckResult, made: Translation, plan: Plan, options: CheckOptions
) -> CheckResult:
    """A finding from the user's trace comes first."""
    done, gaps = _remembered_stress(made, plan, options)
    made.unchecked += gaps
    document, result, notes = done.document, done.result, []
    assert result
    if options.trace and (options.shrinks or not result.findings):
        replayed = with_the_trace(made.document, options, **_limits(made.document))
        traced = replay(replayed, made.engine, options)
        made.unchecked += traced.unchecked
        notes += [
            f"the trace runs with {key} = {size:,}, since more would not fit this machine"
            for key in ("max_num_seqs", "num_blocks")
            if (size := replayed["config"][key]) < made.document["config"][key]
        ]
        done.paths.update(traced.paths)
        done.runs, done.exercised = done.runs + 1, done.exercised | {"the trace": None}
        if traced.findings or not result.findings:
            document, result, done.workload = replayed, traced, "the trace"
        else:
            notes.append("the trace alone does not meet this fault on the whole pool")
    if "workload" not in document and options.kernels.get("cross_check"):
        result = observed_run(parse(document), None, _options(made.engine, options))
    left = ["other faults: it stopped at the first"] * bool(result.findings)
    result = replace(
        result,
        scenario=verdict.result.scenario,
        engine=verdict.result.engine,
        status=Status.FINDINGS if result.findings else Status.CLEAN,
        paths=dict(done.paths),
        not_checked=(*result.out_of_scope, *left),
        unchecked=(),
    )
    kept = {key: value for key, value in as_document(parse(document)).items() if key != "expect"}
    return replace(verdict, result=result, scenario=kept, stress=done, notes=tuple(notes))


def _remembered_stress(
    made: Translation, plan: Plan, options: CheckOptions
) -> tuple[Stress, list[Unchecked]]:
    """Plans that differ only in the size of an ample pool share their outcome."""
    config = made.document["config"]
    everything = Workload("", [{"prompt": [[1, config["max_model_len"]]], "max_tokens": 1}] * 2)
    ample = min(config["num_blocks"], sized_for(made.document, everything)["config"]["num_blocks"])
    document = {**made.document, "config": config | {"num_blocks": ample}}
    about = document, made.features, plan.traits, options.first, options.shrinks
    memo = Memo(*about, fingerprint(PROJECT))
    if not (outcome := memo.get()):
        memo.put(outcome := _stress(replace(made, document=document), plan, options))
    done, gaps = outcome
    return done, gaps


def _stress(made: Translation, plan: Plan, options: CheckOptions) -> tuple[Stress, list[Unchecked]]:
    if doubts := doubts_about_vllm(VLLM):
        raise CannotCheck(doubts[0].what, doubts[0].advice)
    usual = parse(sized_for(made.document, Workload("", churn(parse(made.document).config))))
    if beyond := out_of_reach(usual, made.engine):
        raise CannotCheck(f"vLLM's worker, which kvsan cannot run with {beyond[0]}", ON_A_GPU)
    ours = traits_of_engine(usual, made.engine)
    gaps = list(differences(plan.traits, ours, plan)) if plan.traits and ours else []
    if gaps and options.is_remedy:
        raise CannotCheck(gaps[0].what, gaps[0].advice)
    done = stress(made, options.first, options.progress)
    assert done.result
    if done.has_failed and gaps:  # The fault may be the stand-in's alone.
        seen = f"a {done.result.findings[0].kind} on a stand-in that is not quite this engine"
        raise CannotCheck(f"{gaps[0].what}, and {seen}", ON_A_GPU)
    is_sharded = done.document["config"].get("decode_context_parallel_size", 1) > 1
    if done.has_failed and is_sharded and "backend" not in made.document["kernel"]:
        what = "context parallelism: FlashAttention stands in for this backend, and goes wrong"
        raise CannotCheck(what, "use a later release, or test that part on a GPU")
    if done.has_failed and options.shrinks:
        done.document, done.result = shrunk(done.document, made.engine)
    if not done.has_failed and done.paths.get("load") == 0:
        gaps.append(Unchecked(NO_LOAD.what, ON_A_GPU))
    return done, [*gaps, *done.unchecked]


def shrunk(document: Document, engine: str) -> tuple[Document, Result]:
    """Shrink the requests and the pool. The rest is the user's deployment, and stays."""
    from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

    result = observed_run(parse(document), None, Options(engine))
    if not result.findings:
        raise CannotCheck("a finding that did not show again on a new worker", ON_A_GPU)
    kept = [f"config.{key}" for key in document["config"] if key != "num_blocks"]
    space = Space(dict.fromkeys((*kept, "kernel", "worker", "transfer")), engine)
    first = result.findings[0]
    cause = cause_of(parse(document), Symptom(first.kind, first.source or ""), engine)
    smaller = Shrinker(document, cause, space, max_runs=SHRINK_RUNS).shrink()
    return smaller, observed_run(parse(smaller), None, Options(engine))


def _limits(base: Document) -> Document:
    config = base["config"]
    sequences = min(config["max_num_seqs"], MOST_TABLE_ENTRIES // config["max_model_len"])
    blocks = min(config["num_blocks"], MOST_BYTES // block_bytes(parse(base)))
    return {"max_num_seqs": sequences, "num_blocks": blocks}


def with_the_trace(base: Document, options: CheckOptions, **limits: int) -> Document:
    workload = {"trace": os.path.abspath(options.trace or ""), "limit": options.limit}
    return {**base, "config": base["config"] | limits, "workload": workload}


def replay(document: Document, engine: str, options: CheckOptions) -> Result:
    try:
        return observed_run(parse(document), None, _options(engine, options))
    except CannotCheck:
        raise
    except InputError as error:
        raise ReplayError(str(error)) from None


def _options(engine: str, options: CheckOptions) -> Options:
    return Options(engine, progress=options.progress, **options.kernels)


def _with_faults_of_the_layers(verdict: CheckResult, plan: Plan) -> CheckResult:
    """These need no run. They come first, since every request meets them."""
    result = verdict.result.with_unchecked(*(Unchecked(one, ON_A_GPU) for one in plan.unloaded))
    if plan.has_static_scales:
        unseen = ["whether the model's real values fit its scales"]
        if not plan.knows_tensor_names:
            unseen.append("the checkpoint's scales: no index of its tensors lies beside the config")
        result = replace(result, not_checked=(*unseen, *result.not_checked))
    found = [Finding(kind=FindingKind(one.kind), message=one.message) for one in plan.layer_faults]
    if not (found := [*found, *_faults_of_kernels(plan)]):
        return replace(verdict, result=result)
    result = replace(result, status=Status.FINDINGS, findings=(*found, *result.findings))
    scenario = verdict.scenario if verdict.result.findings else None
    return replace(
        verdict, result=result, scenario=scenario, stress=replace(verdict.stress, workload="")
    )


def _faults_of_kernels(plan: Plan) -> Iterator[Finding]:
    for group in dict.fromkeys(plan.groups):
        for bad in known_bad(backend_name(group.backend or ""), plan.device, group.head_size):
            if group.kernel_block_size in bad.block_sizes and plan.version in bad.vllm_versions:
                lead = f"the kernel gets pages of {group.kernel_block_size}"
                message = f"{lead}, and {bad.reason}; {bad.fix}"
                yield Finding(kind=FindingKind.BLOCK_SIZE_MISMATCH, message=message)


def notes_on(deployment: Deployment, planned: Planned) -> Iterator[str]:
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
