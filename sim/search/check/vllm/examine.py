"""Judge a plan of vLLM's by runs of its scheduler and worker on a stand-in model."""

from dataclasses import replace

from sim.cache import Memo
from sim.config.load import parse
from sim.config.rules import BadValue
from sim.engines.real.child import fingerprint
from sim.engines.vllm.plan import MOST_BYTES
from sim.engines.vllm.planning.plan import VllmPlan
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotCheck, Refusal
from sim.search.check.concluding import concluded
from sim.search.check.options import CheckOptions
from sim.search.check.shrinking import shrunk
from sim.search.check.stress import ON_A_GPU, Stress
from sim.search.check.verdict import CheckResult
from sim.search.check.vllm.layers import with_faults_of_the_layers
from sim.search.check.vllm.stress import sized_for, stress
from sim.search.check.vllm.translate import Translation, differences, translate
from sim.search.check.workloads import Workload, churn
from sim.search.runner import VLLM
from sim.search.runner.real_worker import block_bytes, out_of_reach, traits_of_engine
from sim.search.runner.trust import doubts_about_vllm
from sim.search.space import Document
from sim.status import NO_LOAD, Unchecked

MOST_TABLE_ENTRIES = 1 << 28
"""The worker keeps a token for each position of each request that may run."""
_KERNELS = "the GPU kernels themselves"


def judge(verdict: CheckResult, options: CheckOptions) -> CheckResult:
    plan = verdict.plan
    assert isinstance(plan, VllmPlan)
    return with_faults_of_the_layers(_started(verdict, plan, options), plan)


def _started(verdict: CheckResult, plan: VllmPlan, options: CheckOptions) -> CheckResult:
    if not (plan.groups and plan.features.is_generative):
        what = "a pooling or an encoder-decoder model, whose worker kvsan does not run"
        return replace(verdict, result=verdict.result.with_unchecked(Unchecked(what, ON_A_GPU)))
    made = translate(plan)
    verdict = replace(verdict, engine=made.engine)
    try:
        if made.unchecked and options.is_remedy:
            raise CannotCheck(made.unchecked[0].what, ON_A_GPU)
        done, gaps = _remembered_stress(made, plan, options)
        made.unchecked += gaps
        verdict = concluded(verdict, done, made.document, _limits, options)
    except (Refusal, BadValue) as error:  # It is about the stand-in model, and not the real one.
        made.unchecked.append(Unchecked(f"this plan on a stand-in model: {error}", ON_A_GPU))
    except CannotCheck as error:
        made.unchecked.append(error.unchecked)
    result = verdict.result
    result = replace(result, not_checked=(*made.not_checked, *result.not_checked, _KERNELS))
    return replace(verdict, result=result.with_unchecked(*made.unchecked))


def _remembered_stress(
    made: Translation, plan: VllmPlan, options: CheckOptions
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


def _stress(
    made: Translation, plan: VllmPlan, options: CheckOptions
) -> tuple[Stress, list[Unchecked]]:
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
    return done, gaps


def _limits(base: Document) -> Document:
    config = base["config"]
    sequences = min(config["max_num_seqs"], MOST_TABLE_ENTRIES // config["max_model_len"])
    blocks = min(config["num_blocks"], MOST_BYTES // block_bytes(parse(base)))
    return {"max_num_seqs": sequences, "num_blocks": blocks}
