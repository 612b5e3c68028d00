"""Judge a plan of SGLang's by runs of its scheduler on a stand-in model."""

from dataclasses import replace

from sim.cache import Memo
from sim.config.rules import BadValue
from sim.engines.real.child import fingerprint
from sim.engines.sglang.plan import ENCODER
from sim.engines.sglang.planning.plan import SglangPlan
from sim.engines.sglang.project import PROJECT
from sim.errors import CannotCheck
from sim.search.check.concluding import concluded
from sim.search.check.options import CheckOptions
from sim.search.check.sglang.stress import stress
from sim.search.check.sglang.translate import translate
from sim.search.check.shrinking import shrunk
from sim.search.check.stress import ON_A_GPU, Stress
from sim.search.check.verdict import CheckResult
from sim.search.runner import SGLANG
from sim.search.space import Document
from sim.status import NO_LOAD, Unchecked

MOST_TABLE_ENTRIES = 1 << 27
"""The request-to-token table has a slot for each position of each request that may run."""
_NOT_CHECKED = (
    "the attention backends and CUDA graphs",
    "the format of the cache, and its scales",
    "any rank but the first",
)


def judge(verdict: CheckResult, options: CheckOptions) -> CheckResult:
    plan = verdict.plan
    assert isinstance(plan, SglangPlan)
    gaps = [Unchecked(what, ON_A_GPU) for what in plan.unfollowed]
    try:
        if not plan.features.is_generative:
            raise CannotCheck("an embedding or reward model, which kvsan does not run", ON_A_GPU)
        if gaps and options.is_remedy:
            raise CannotCheck(gaps[0].what, ON_A_GPU)
        base = translate(plan)
        memo = Memo(base, plan.features, options.first, options.shrinks, fingerprint(PROJECT))
        if not (done := memo.get()):
            memo.put(done := _stress(base, plan, options))
        if done.result:
            verdict = concluded(verdict, done, base, _limits, options)
        else:
            gaps += done.unchecked
    except BadValue as error:
        gaps.append(Unchecked(f"this plan on a stand-in model: {error}", ON_A_GPU))
    except CannotCheck as error:
        gaps.append(error.unchecked)
    left_out = *verdict.result.not_checked, *_NOT_CHECKED, *[ENCODER] * plan.features.media
    result = replace(verdict.result, not_checked=tuple(dict.fromkeys(left_out)))
    return replace(verdict, result=result.with_unchecked(*gaps))


def _stress(base: Document, plan: SglangPlan, options: CheckOptions) -> Stress:
    done = stress(base, plan.features.media, options.first, options.progress)
    if done.has_failed and options.shrinks:
        done.document, done.result = shrunk(done.document, SGLANG)
    if not done.has_failed and "transfer" in base and not done.paths["load"]:
        done.unchecked[Unchecked(NO_LOAD.what, ON_A_GPU)] = None
    return done


def _limits(base: Document) -> Document:
    config = base["config"]
    return {
        "max_num_seqs": min(config["max_num_seqs"], MOST_TABLE_ENTRIES // config["max_model_len"])
    }
