"""Add the faults that vLLM's start-up shows in a model's layers and kernels."""

from collections.abc import Iterator
from dataclasses import replace

from sim.config.backends import known_bad
from sim.engines.planning.plan import Plan
from sim.findings import Finding, FindingKind
from sim.search.check.stress import ON_A_GPU
from sim.search.check.verdict import CheckResult
from sim.search.check.vllm.translate import backend_name
from sim.status import Status, Unchecked


def with_faults_of_the_layers(verdict: CheckResult, plan: Plan) -> CheckResult:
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
