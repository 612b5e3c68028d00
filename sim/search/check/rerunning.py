"""Run other requests under a plan, as a review does, and a page that shows a remedy."""

from sim.engines.planning.plan import Plan
from sim.engines.sglang.planning.plan import SglangPlan
from sim.search.check.sglang import stress as sglang_stress
from sim.search.check.sglang.translate import translate as sglang_translate
from sim.search.check.vllm.stress import sized_for
from sim.search.check.vllm.translate import translate
from sim.search.check.workloads import Workload
from sim.search.runner import SGLANG
from sim.search.space import Document


def document_of(plan: Plan) -> Document:
    """Return a scenario without requests. Call this while the plan's deployment is in force."""
    return sglang_translate(plan) if isinstance(plan, SglangPlan) else translate(plan).document


def scenario_for(plan: Plan, requests: list[Document]) -> tuple[Document, str]:
    """Return it with its engine. Call this while the plan's deployment is in force."""
    if isinstance(plan, SglangPlan):
        return sglang_stress.sized_for(sglang_translate(plan), requests), SGLANG
    made = translate(plan)
    return sized_for(made.document, Workload("", requests)), made.engine
