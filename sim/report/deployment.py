"""This module words the verdict on a deployment, for the terminal, Markdown and the page."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from sim.config.devices import DEVICES
from sim.engines.planning.plan import Plan, PoolSource
from sim.engines.sglang.planning.plan import SglangPlan
from sim.report import facts, markdown, terminal
from sim.report.console import BLANK, Report, listed, to_paste
from sim.report.facts import Fact, counted, in_bytes
from sim.result import GroupLayout
from sim.search.check.verdict import CheckResult, Remedy
from sim.search.check.vllm.translate import backend_name

_POOLS = {PoolSource.FLAG: "as the flags say", PoolSource.LOG: "by the log"}
_SCALES = {
    "checkpoint": "the checkpoint's own",
    "calibrated": "calibrated on the first batch",
    "default": "1.0, as none comes from the checkpoint",
}
_NO_REMEDY = "no single flag or later release that kvsan tried"


def verdict_report(verdict: CheckResult, replay: str | None) -> Report:
    """`replay` is the command that runs the saved scenario."""
    result = verdict.result
    if result.findings:
        yield from terminal.finding_report(result.findings[0])
    yield from terminal.status_report(result, _if_clean(verdict))
    if result.refusal and verdict.answer.source:
        yield "source", verdict.answer.source
    if verdict.is_faulty and verdict.remedies is not None:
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
    """A page draws the first remedy. With no fault, an operator asks first how much fits."""
    if verdict.is_faulty and verdict.remedies is not None:
        first, *others = [*map(change, verdict.remedies)] or [_NO_REMEDY]
        yield "remedy", first
        yield from [("other remedies", "; or ".join(others))] * bool(others)
    if verdict.plan and not verdict.is_faulty:
        yield from (_model(verdict.plan, verdict.title), _capacity(verdict.plan))


def of_the_plan(verdict: CheckResult) -> Iterator[Fact]:
    if plan := verdict.plan:
        yield _model(plan, verdict.title)
        yield from (_groups(group, len(list(alike))) for group, alike in groupby(verdict.groups))
        yield from (_memory(plan), _capacity(plan))
        if plan.has_static_scales and plan.knows_tensor_names and not plan.unloaded:
            yield "scales", _SCALES[plan.scale_source]
    else:
        answer = verdict.answer
        yield "release", f"{verdict.title} {answer.version}"
        if answer.weight_bytes:
            card = f"{in_bytes(DEVICES[answer.gpu].memory_bytes)} of each {answer.gpu}"
            yield "memory", f"the weights take {in_bytes(answer.weight_bytes)} of the {card}"


def about(verdict: CheckResult) -> Iterator[Fact]:
    """Describe the plan and the runs. A label may come several times in a row."""
    result = verdict.result
    yield from of_the_plan(verdict)
    if verdict.stress.runs:
        yield from facts.workload(result) if "workload" in (verdict.scenario or {}) else ()
        yield "exercised", "; ".join(verdict.stress.exercised)
        yield from facts.paths(result.paths) if not verdict.is_faulty else ()
    yield from (("note", note) for note in verdict.notes)
    if result.out_of_scope:
        yield "not checked", "; ".join(result.out_of_scope)


def change(remedy: Remedy) -> str:
    """Describe a remedy as the change that the user would make."""
    words = f"leaving out {remedy.drop}" if remedy.drop else shlex.join(remedy.add)
    words = f"vLLM {remedy.vllm_version}" if remedy.vllm_version else words
    words = f"SGLang {remedy.sglang_version}" if remedy.sglang_version else words
    words += f" (blocks then hold {remedy.block_size} tokens)" if remedy.block_size else ""
    return words + (
        f" (a prompt of one token then meets a {remedy.leaves})" if remedy.leaves else ""
    )


def _if_clean(verdict: CheckResult) -> str:
    runs = counted(verdict.stress.runs, "run")
    return f"no finding in {runs} of {verdict.title}'s scheduler and worker"


def _advice(verdict: CheckResult) -> Iterator[Fact]:
    if verdict.is_faulty and verdict.remedies is not None:
        yield "fixed by", "; or ".join(map(change, verdict.remedies)) or _NO_REMEDY


def _model(plan: Plan, title: str) -> Fact:
    backends = ", ".join(dict.fromkeys(backend_name(one.backend or "") for one in plan.groups))
    engine = f"{title} {plan.version} on {plan.device}; {backends}"
    return "model", f"{plan.architecture} in {plan.dtype}; {engine}"


def _memory(plan: Plan) -> Fact:
    weights = f"{in_bytes(plan.weight_bytes)} of weights on each GPU"
    if plan.pool_source in _POOLS:
        pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
        return "memory", f"{weights}, and {pool}, {_POOLS[plan.pool_source]}"
    least, most = (size / 2**30 for size in plan.memory_range)
    return "memory", f"{weights}, and {least:.1f} to {most:.1f} GiB of cache (--log makes it exact)"


def _capacity(plan: Plan) -> Fact:
    length = plan.config["max_model_len"]
    if plan.pool_source in _POOLS:
        tokens, requests = f"{plan.token_capacity:,}", f"{plan.concurrency:,.1f}"
    else:
        tokens = " to ".join(f"{int(float(f'{one:.3g}')):,}" for one in plan.capacity_range)
        requests = " to ".join(f"{one / length:,.1f}" for one in plan.capacity_range)
    words = f"{tokens} tokens: {requests} requests of {length:,}"
    if isinstance(plan, SglangPlan):
        words += f"; {plan.window_tokens:,} tokens in windows" * bool(plan.window_tokens)
        words += f"; {counted(plan.states, 'Mamba state')}" * bool(plan.states)
    return "capacity", words


def _groups(group: GroupLayout, times: int) -> Fact:
    words, reach = facts.describe_group(group), group.window or group.chunk
    words += f", {'window' if group.window else 'chunk'} {reach:,}" if reach else ""
    words += f", page {in_bytes(group.page_bytes)}" if group.page_bytes else ""
    return "groups", f"{times} x {words}" if times > 1 else words
