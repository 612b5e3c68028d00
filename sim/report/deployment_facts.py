"""These functions describe the verdict on a deployment as plain labels and values."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from sim.engines.vllm.planning.plan import Plan
from sim.engines.vllm.planning.result import PoolSource
from sim.report.facts import Fact, describe_group, paths, workload
from sim.report.words import counted, in_bytes
from sim.result import GroupLayout
from sim.search.check.remedies import Remedy
from sim.search.check.verdict import CheckResult

_POOLS = {
    PoolSource.FLAG: "as the flags say",
    PoolSource.ESTIMATE: "estimated from the weights' size",
    PoolSource.MINIMUM: "assumed: the weights leave no room for any",
}
NO_REMEDY = "no single flag or modelled version that gives a clean verdict"


def changes(verdict: CheckResult) -> list[str]:
    """Describe each remedy as the change that the user would make."""
    return [*map(_change, verdict.remedies)]


def if_clean(verdict: CheckResult) -> str:
    return f"no finding in {counted(verdict.runs, 'run')}"


def advice(verdict: CheckResult) -> Iterator[Fact]:
    if verdict.is_faulty:
        yield "fixed by", "; or ".join(changes(verdict)) or NO_REMEDY


def deployment(verdict: CheckResult) -> Iterator[Fact]:
    """Describe the plan and the runs. A label may come several times in a row."""
    result = verdict.result
    if plan := verdict.plan:
        yield model(plan)
        yield from (("groups", words) for words in _groups(result.groups))
        pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
        yield "blocks", f"{pool} on each GPU, {_POOLS[plan.pool_source]}"
        yield capacity(plan)
    if verdict.runs:
        of_trace = workload(result) if "workload" in (verdict.scenario or {}) else []
        yield from ((label, value) for label, value in (*of_trace, *paths(result)) if value)
    yield from (("note", note) for note in verdict.notes)
    yield from (("not checked", entry) for entry in result.out_of_scope)


def model(plan: Plan) -> Fact:
    backends = ", ".join(dict.fromkeys(backend.name for backend in plan.backends))
    engine = f"vLLM {plan.release} on {plan.device}; {backends}"
    return "model", f"{plan.architecture} in {plan.dtype}; {engine}"


def capacity(plan: Plan) -> Fact:
    if plan.pool_source == PoolSource.MINIMUM:
        return "capacity", "none, by the estimate: the model does not fit"
    requests = f"{plan.concurrency:,.1f} requests of {plan.config['max_model_len']:,}"
    return "capacity", f"{counted(plan.token_capacity, 'token')}: {requests}"


def _groups(groups: tuple[GroupLayout, ...]) -> Iterator[str]:
    for group, alike in groupby(groups):
        times = len(list(alike))
        words = describe_group(group) if group.block_size else f"ring {group.dtype}, not sized"
        reach = group.window or group.chunk
        words += f", {'window' if group.window else 'chunk'} {reach:,}" if reach else ""
        words += f", page {in_bytes(group.page_bytes)}" if group.page_bytes else ""
        yield f"{times} x {words}" if times > 1 else words


def _change(remedy: Remedy) -> str:
    if remedy.vllm_version:
        return f"vLLM {remedy.vllm_version}"
    words = f"leaving out {remedy.drop}" if remedy.drop else shlex.join(remedy.add)
    return words + (f" (blocks then hold {remedy.block_size} tokens)" if remedy.block_size else "")
