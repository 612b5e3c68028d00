"""The verdict on a deployment, as an operator reads it."""

import shlex
from collections.abc import Iterator
from itertools import groupby

from rich.console import Console

from sim.check.remedies import Remedy
from sim.check.verdict import Verdict
from sim.core.result import GroupLayout
from sim.planning.plan import Plan
from sim.report.console import print_command, print_field, styled
from sim.report.terminal import describe_group, print_cross_check, print_finding, workload_summary
from sim.report.words import counted, in_bytes, reason_for

_POOLS = {
    "flag": "as the flags say",
    "estimate": "estimated from the weights' size",
    "minimum": "the least for one request: the weights leave no room on this GPU",
}


def print_verdict(console: Console, verdict: Verdict, traced: bool, replay: str | None) -> None:
    """`replay` runs the saved scenario."""
    result = verdict.result
    for finding in result.findings[:1]:
        print_finding(console, finding)
    if result.status == "refused":
        title = styled("refused", "bold yellow", f": {reason_for(result)}")
        console.print(title, end="\n\n", soft_wrap=True)
    elif not result.findings:
        title = styled("clean", "bold green", f": no finding in {counted(verdict.runs, 'run')}")
        console.print(title)
        _print_list(console, "but", list(verdict.caveats), later="and")
        console.print()
    print_cross_check(console, result)
    if result.status != "clean":
        changes = [*map(_change, verdict.remedies)] or ["no single flag or modelled version"]
        _print_list(console, "mended by", changes, later="or")
    if replay:
        print_command(console, "replay", replay)
    if result.status != "clean" or replay or result.cross_check:
        console.print()
    if verdict.plan:
        _print_plan(console, verdict.plan, result.groups)
    if verdict.runs:
        lines = workload_summary(result)
        for label, value in lines if traced else lines[-2:]:
            if value:
                print_field(console, label, styled(value))
    _print_list(console, "note", list(verdict.notes))
    _print_list(console, "not checked", list(result.not_checked))


def _print_plan(console: Console, plan: Plan, groups: tuple[GroupLayout, ...]) -> None:
    backends = ", ".join(dict.fromkeys(backend.name for backend in plan.backends))
    model = f"{plan.architecture} in {plan.dtype}; vLLM {plan.version} on {plan.device}; {backends}"
    print_field(console, "model", styled(model))
    _print_list(console, "groups", list(_groups(groups)))
    pool = f"{counted(plan.num_blocks, 'block')} of {in_bytes(plan.block_bytes)}"
    capacity = (
        f"{counted(plan.token_capacity, 'token')}: {plan.concurrency:,.1f} requests of "
        f"{plan.config['max_model_len']:,}"
    )
    print_field(console, "blocks", styled(f"{pool} on each GPU, {_POOLS[plan.pool_source]}"))
    print_field(console, "capacity", styled(capacity))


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


def _print_list(console: Console, label: str, entries: list[str], later: str = "") -> None:
    for number, entry in enumerate(entries):
        print_field(console, later if number else label, styled(entry))
