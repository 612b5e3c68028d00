"""The verdict on a deployment in words, as plain labels and values."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from sim.engines.vllm.planning.plan import Plan
from sim.report.facts import Fact, describe_group, workload_summary
from sim.report.words import counted, in_bytes
from sim.result import GroupLayout
from sim.search.check.remedies import Remedy
from sim.search.check.verdict import Verdict
from sim.status import Status

_POOLS = {
    "flag": "as the flags say",
    "estimate": "estimated from the weights' size",
    "minimum": "assumed: the weights leave no room for any",
}
NO_REMEDY = "no single flag or modelled version that gives a clean verdict"


def changes(verdict: Verdict) -> list[str]:
    """One for each remedy."""
    return [*map(_change, verdict.remedies)]


def if_clean(verdict: Verdict) -> str:
    return f"no finding in {counted(verdict.runs, 'run')}"


def is_faulty(verdict: Verdict) -> bool:
    return verdict.result.status in (Status.FINDINGS, Status.REFUSED)


def advice(verdict: Verdict) -> Iterator[Fact]:
    if is_faulty(verdict):
        yield "mended by", "; or ".join(changes(verdict)) or NO_REMEDY


def deployment(verdict: Verdict) -> Iterator[Fact]:
    """A label may come several times in a row."""
    result = verdict.result
    if plan := verdict.plan:
        backends = ", ".join(dict.fromkeys(backend.name for backend in plan.backends))
        engine = f"vLLM {plan.release} on {plan.device}; {backends}"
        yield "model", f"{plan.architecture} in {plan.dtype}; {engine}"
        yield from (("groups", words) for words in _groups(result.groups))
        pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
        yield "blocks", f"{pool} on each GPU, {_POOLS[plan.pool_source]}"
        yield "capacity", _capacity(plan)
    if verdict.runs:
        lines = workload_summary(result)
        traced = "workload" in (verdict.scenario or {})
        yield from (line for line in (lines if traced else lines[-2:]) if line[1])
    yield from (("note", note) for note in verdict.notes)
    yield from (("not checked", entry) for entry in result.out_of_scope)


def _capacity(plan: Plan) -> str:
    if plan.pool_source == "minimum":
        return "none, by the estimate: the model does not fit"
    requests = f"{plan.concurrency:,.1f} requests of {plan.config['max_model_len']:,}"
    return f"{counted(plan.token_capacity, 'token')}: {requests}"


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
