"""This module words the verdict on a deployment, for the terminal, Markdown and the page."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from sim.engines.vllm.planning.plan import Plan
from sim.engines.vllm.planning.result import PoolSource
from sim.report import facts, markdown, terminal
from sim.report.console import BLANK, Report, listed, to_paste
from sim.report.facts import Fact, counted, in_bytes
from sim.result import GroupLayout
from sim.search.check.remedies import Remedy
from sim.search.check.verdict import CheckResult

_POOLS = {
    PoolSource.FLAG: "as the flags say",
    PoolSource.ESTIMATE: "estimated from the weights' size",
    PoolSource.MINIMUM: "assumed: the weights leave no room for any",
}
_NO_REMEDY = "no single flag or modelled version that gives a clean verdict"


def verdict_report(verdict: CheckResult, replay: str | None) -> Report:
    """`replay` is the command that runs the saved scenario."""
    result = verdict.result
    if result.findings:
        yield from terminal.finding_report(result.findings[0])
    yield from terminal.status_report(result, _if_clean(verdict))
    if verdict.is_faulty:
        yield from listed("fixed by", [*map(change, verdict.remedies)] or [_NO_REMEDY], later="or")
    if replay:
        yield to_paste("replay", replay)
    if verdict.is_faulty or replay or result.cross_check:
        yield BLANK
    for label, entries in groupby(about(verdict), key=lambda fact: fact[0]):
        yield from listed(label, (value for _, value in entries))


def verdict_markdown(verdict: CheckResult, command: str) -> str:
    return markdown.document(
        *markdown.outcome(verdict.result, 1, _if_clean(verdict)),
        markdown.bullets([*facts.kernels(verdict.result), *_advice(verdict)]),
        markdown.fenced("sh", command),
        markdown.folded("The deployment", markdown.bullets(about(verdict))),
    )


def headlines(verdict: CheckResult) -> Iterator[Fact]:
    """With no finding to tell, an operator asks a page first how much the deployment holds."""
    yield from (*facts.unchecked(verdict.result.unchecked), *_advice(verdict))
    if verdict.plan and not verdict.is_faulty:
        yield from (_model(verdict.plan), _capacity(verdict.plan))


def about(verdict: CheckResult) -> Iterator[Fact]:
    """Describe the plan and the runs. A label may come several times in a row."""
    result = verdict.result
    if plan := verdict.plan:
        yield _model(plan)
        yield from (_groups(group, len(list(alike))) for group, alike in groupby(result.groups))
        pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
        yield "blocks", f"{pool} on each GPU, {_POOLS[plan.pool_source]}"
        yield _capacity(plan)
    if verdict.runs:
        yield from facts.workload(result) if "workload" in (verdict.scenario or {}) else ()
        yield from facts.paths(result.paths)
    yield from (("note", note) for note in verdict.notes)
    yield from (("not checked", entry) for entry in result.out_of_scope)


def change(remedy: Remedy) -> str:
    """Describe a remedy as the change that the user would make."""
    if remedy.vllm_version:
        return f"vLLM {remedy.vllm_version}"
    words = f"leaving out {remedy.drop}" if remedy.drop else shlex.join(remedy.add)
    return words + (f" (blocks then hold {remedy.block_size} tokens)" if remedy.block_size else "")


def _if_clean(verdict: CheckResult) -> str:
    return f"no finding in {counted(verdict.runs, 'run')}"


def _advice(verdict: CheckResult) -> Iterator[Fact]:
    if verdict.is_faulty:
        yield "fixed by", "; or ".join(map(change, verdict.remedies)) or _NO_REMEDY


def _model(plan: Plan) -> Fact:
    backends = ", ".join(dict.fromkeys(backend.name for backend in plan.backends))
    engine = f"vLLM {plan.release} on {plan.device}; {backends}"
    return "model", f"{plan.architecture} in {plan.dtype}; {engine}"


def _capacity(plan: Plan) -> Fact:
    if plan.pool_source == PoolSource.MINIMUM:
        return "capacity", "none, by the estimate: the model does not fit"
    requests = f"{plan.concurrency:,.1f} requests of {plan.config['max_model_len']:,}"
    return "capacity", f"{counted(plan.token_capacity, 'token')}: {requests}"


def _groups(group: GroupLayout, times: int) -> Fact:
    words = facts.describe_group(group) if group.block_size else f"ring {group.dtype}, not sized"
    reach = group.window or group.chunk
    words += f", {'window' if group.window else 'chunk'} {reach:,}" if reach else ""
    words += f", page {in_bytes(group.page_bytes)}" if group.page_bytes else ""
    return "groups", f"{times} x {words}" if times > 1 else words
