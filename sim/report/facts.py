"""The terminal's own words as plain labels and values, for Markdown and for the page."""

import json
from collections.abc import Callable, Iterator
from textwrap import shorten

from sim.check.verdict import Verdict
from sim.core.findings import Event
from sim.core.result import Result
from sim.report import comparison, terminal
from sim.report import deployment as operator
from sim.report.words import counted, in_bytes

Fact = tuple[str, str]

DEVICES = terminal._DEVICES


def kinds_found(result: Result) -> list[str]:
    return list(dict.fromkeys(finding.kind for finding in result.findings))


def when(event: Event) -> str:
    return terminal._steps(event)


def slot_map(slots: str) -> tuple[str, str]:
    """The marks, and their legend."""
    legend = (f"{mark} {words}" for mark, (words, _) in terminal._LEGEND.items() if mark in slots)
    return terminal._slot_map(slots).plain, "   ".join(legend)


def kernels(result: Result) -> Iterator[Fact]:
    if check := result.cross_check:
        yield "kernels", terminal._cross_check(check, result.stats.steps > 0).plain
        if check.scale_errors:
            yield "scales", terminal._scale_error(check.scale_errors)


def summary(result: Result) -> Iterator[Fact]:
    yield from terminal._summary(result)
    if diff := result.diff:
        same = f"agree on all {counted(diff.same_steps, 'step')}"
        verdict = same if diff.step is None else f"part at step {diff.step}"
        yield "diff", f"the built-in engine and vLLM {diff.vllm} {verdict}"
    yield "outcome", terminal._outcome(result).plain


def in_brief(value: object) -> str:
    return shorten(json.dumps(value), 200, placeholder=" ...")


def cost_of(key: str) -> tuple[str, Callable[[Result], str]]:
    """What a policy for this key costs: in words, and how to read it off a result."""
    return comparison._COSTS.get(key, ("what was zeroed", comparison._zeroing))


def changes(verdict: Verdict) -> list[str]:
    """One for each remedy."""
    return [*map(operator._change, verdict.remedies)]


def advice(verdict: Verdict) -> Iterator[Fact]:
    yield from (("but", caveat) for caveat in verdict.caveats)
    if verdict.result.status != "clean":
        yield "mended by", "; or ".join(changes(verdict)) or "no single flag or modelled version"


def deployment(verdict: Verdict) -> Iterator[Fact]:
    result = verdict.result
    if plan := verdict.plan:
        backends = ", ".join(dict.fromkeys(backend.name for backend in plan.backends))
        engine = f"vLLM {plan.version} on {plan.device}; {backends}"
        yield "model", f"{plan.architecture} in {plan.dtype}; {engine}"
        yield "groups", "; ".join(operator._groups(result.groups))
        pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
        yield "blocks", f"{pool} on each GPU, {operator._POOLS[plan.pool_source]}"
        requests = f"{plan.concurrency:,.1f} requests of {plan.config['max_model_len']:,}"
        yield "capacity", f"{counted(plan.token_capacity, 'token')}: {requests}"
    if verdict.runs:
        lines = terminal.workload_summary(result)
        traced = "workload" in (verdict.scenario or {})
        yield from (line for line in (lines if traced else lines[-2:]) if line[1])
    yield from (("note", note) for note in verdict.notes)
    yield from (("not checked", entry) for entry in result.not_checked)
