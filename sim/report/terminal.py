"""A result as a person reads it. Colour never carries meaning alone."""

import json
from collections import Counter
from io import StringIO
from itertools import groupby
from math import inf
from textwrap import shorten

from rich.console import Console
from rich.text import Text

from sim.core.findings import Event, Finding
from sim.core.result import CrossCheck, Diff, GroupLayout, Result, ScaleError
from sim.report.console import plain_console, print_command, print_field, styled
from sim.report.kinds import EXPLANATIONS
from sim.report.words import counted, in_bytes, reason_for

FINDINGS_SHOWN = 5
MAP_WIDTH = 64

_LEGEND = {
    "w": ("written", "green"),
    "!": ("stale, may be NaN", "bold red"),
    "X": ("the faulty slot", "bold red"),
    "r": ("rejected draft", "yellow"),
    "o": ("other content", "yellow"),
    ".": ("zeros", "dim"),
}
_DEVICES = {"interpreter": "the Triton interpreter (no GPU used)", "cuda": "the GPU"}
_VERDICT_STYLES = {"confirmed": "bold", "clean": "green", "disagree": "bold red"}


def print_result(console: Console, result: Result, command: str | None) -> None:
    """`command` replays the run."""
    for finding in result.findings[:FINDINGS_SHOWN]:
        print_finding(console, finding)
    if len(result.findings) > FINDINGS_SHOWN:
        kinds = Counter(finding.kind for finding in result.findings[FINDINGS_SHOWN:])
        more = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        omitted = result.stats.findings_omitted
        beyond = f"; another {omitted:,} were only counted" if omitted else ""
        console.print(styled(f"more findings, which --json lists: {more}{beyond}"), end="\n\n")
    if result.status == "refused":
        refusal = styled("refused", "bold yellow", f": {reason_for(result)}")
        console.print(refusal, end="\n\n", soft_wrap=True)
    elif not result.findings:
        console.print(styled("clean", "bold green", f": {result.scenario} has no finding"))
        console.print()
    print_cross_check(console, result)
    kinds_found = list(dict.fromkeys(finding.kind for finding in result.findings))
    for kind in kinds_found:
        about = f"{kind}: " if len(kinds_found) > 1 else ""
        remedy = EXPLANATIONS[kind].remedy
        if kind == "stale-page" and result.engine != "builtin":
            remedy += " Here the engine itself must do the zeroing, as vLLM 0.33.0 does."
        print_field(console, "help", styled(about, "bold", remedy))
    if result.findings and command:
        print_command(console, "replay", command)
    if result.cross_check or result.findings:
        console.print()
    if result.diff:
        _print_diff(console, result.diff)
    for label, value in _summary(result):
        print_field(console, label, styled(value))
    print_field(console, "outcome", _outcome(result))


def print_cross_check(console: Console, result: Result) -> None:
    if result.cross_check:
        print_field(console, "kernels", _cross_check(result.cross_check, result.stats.steps > 0))
        if errors := result.cross_check.scale_errors:
            print_field(console, "scales", styled(_scale_error(errors)))


def plain_text(result: Result) -> str:
    text = StringIO()
    print_result(plain_console(text), result, command=None)
    return text.getvalue()


def print_finding(console: Console, finding: Finding) -> None:
    title = styled(f"error[{finding.kind}]", "bold red", f": {finding.message}", "bold")
    console.print(title, end="\n\n", soft_wrap=True)
    labels = [_steps(event) for event in finding.history]
    width = max([12, *(len(label) + 2 for label in [*labels, f"block {finding.block}"])])
    for label, event in zip(labels, finding.history, strict=True):
        print_field(console, label, styled(event.message), width)
    if finding.history:
        console.print()
    if finding.slots:
        print_field(console, f"block {finding.block}", _slot_map(finding.slots), width)
        legend = (f"{mark} {_LEGEND[mark][0]}" for mark in _LEGEND if mark in finding.slots)
        print_field(console, "", styled("   ".join(legend), "dim"), width)
        console.print()


def _print_diff(console: Console, diff: Diff) -> None:
    engines = f"the built-in engine and vLLM {diff.vllm}"
    if diff.step is None:
        agree = f": {engines} agree on all {counted(diff.same_steps, 'step')}"
        print_field(console, "diff", styled("same", "green", agree))
    else:
        first = f": {engines} part at step {diff.step}"
        print_field(console, "diff", styled("different", "bold red", first))
    for difference in diff.differences:
        print_field(console, "", styled(difference.key, "bold"))
        for engine, value in (("builtin", difference.builtin), ("vllm", difference.vllm)):
            shown = shorten(json.dumps(value), 400, placeholder=" ... (--json has it all)")
            print_field(console, "", styled(f"  {engine:<9}{shown}"))
    console.print()


def _steps(event: Event) -> str:
    several = event.last_step > event.step
    return f"steps {event.step}-{event.last_step}" if several else f"step {event.step}"


def _slot_map(slots: str) -> Text:
    parts: list[str] = []
    for mark, run in groupby(slots):
        count = len(list(run))
        short = len(slots) <= MAP_WIDTH
        parts += mark * count if short else f" {count}x{mark} ", _LEGEND[mark][1]
    return styled("[", "", *parts, "]")


def _cross_check(check: CrossCheck, started: bool) -> Text:
    style = _VERDICT_STYLES.get(check.verdict, "yellow")
    if check.verdict == "not-applicable":
        return styled(check.verdict, style, f": {check.message}")
    scope = "the whole run" if check.whole_run else "slices of the run"
    scope = scope if started else "a trial request"
    launches = counted(check.launches, "launch")
    whose = "" if check.kernels == "kvsan" else f" with the kernels of {check.kernels}"
    detail = f" on {_DEVICES[check.device]}{whose}: {check.message} ({scope}, {launches})"
    if check.unsupported:
        detail += f". kvsan's kernels stood in where {'; '.join(check.unsupported)}"
    blame = ". This is a defect in kvsan; please report it" if check.verdict == "disagree" else ""
    return styled(check.verdict, style, detail + blame)


def _scale_error(errors: tuple[ScaleError, ...]) -> str:
    """Of the layer to which scales matter most."""

    def weight(error: ScaleError) -> float:
        return max(inf if share is None else share for share in (error.as_run, error.uncalibrated))

    worst = max(errors, key=weight)
    as_run, uncalibrated, calibrated = (
        "NaN" if share is None else f"{share:.1%}"
        for share in (worst.as_run, worst.uncalibrated, worst.calibrated)
    )
    return (
        f"against unrounded keys and values, layer {worst.layer} of group {worst.group} is off by "
        f"{as_run} as run; by {uncalibrated} without calibration, and {calibrated} with it"
    )


def _summary(result: Result) -> list[tuple[str, str]]:
    role = "engine" if result.engine.startswith("vllm") else "compared"
    version = result.diff.vllm if result.diff else result.engine.removeprefix("vllm ")
    vllm = f"vLLM {version} in {result.vllm_path}" if result.vllm_path else ""
    lines = [(role, vllm), ("groups", "; ".join(map(describe_group, result.groups)))]
    lines += workload_summary(result) if result.stats.steps else []
    lines.append(("not checked", "; ".join(result.not_checked)))
    return [(label, value) for label, value in lines if value]


def workload_summary(result: Result) -> list[tuple[str, str]]:
    """It ends with the paths reached, and those not reached."""
    stats = result.stats
    reached = [f"{name} {count:,}" for name, count in result.paths.items() if count]
    ends = [
        (stats.requests_aborted, "aborted"),
        (stats.requests_cut_short, "cut short at max_model_len"),
        (stats.requests_too_long + stats.requests_empty, "skipped"),
    ]
    requests = f"{stats.requests_finished:,} of {stats.requests_total:,} finished"
    requests += "".join(f", {count:,} {what}" for count, what in ends if count)
    work = f"{counted(stats.steps, 'step')}, {counted(stats.tokens_scheduled, 'token')}"
    if stats.drafts_proposed:
        work += f", {stats.drafts_rejected:,} of {stats.drafts_proposed:,} drafts rejected"
    peak, mean = stats.peak_blocks_used, stats.mean_blocks_used
    pool = (
        f"peak {peak:,} of {stats.pool_blocks:,} blocks ({peak / stats.pool_blocks:.0%}), "
        f"mean {mean / stats.pool_blocks:.0%}; {counted(stats.preemptions, 'preemption')}; "
        f"{counted(stats.pages_zeroed, 'page')} zeroed"
    )
    pool += f" ({in_bytes(stats.bytes_zeroed)})" if stats.pages_zeroed else ""
    hits = f"{stats.prefix_hit_rate:.1%} of {counted(stats.prompt_tokens, 'prompt token')}"
    return [
        ("requests", requests),
        ("work", f"{work}; {counted(stats.slots_read, 'slot read')} checked"),
        ("pool", pool),
        ("hit rate", hits if "prefix-hit" in result.paths else "0% (prefix caching is off)"),
        ("reached", ", ".join(reached) or "no dangerous path"),
        ("not reached", ", ".join(name for name, count in result.paths.items() if not count)),
    ]


def describe_group(group: GroupLayout) -> str:
    if group.kind == "ring":
        return f"ring {group.dtype}, {counted(group.block_size, 'slot')}"
    split = group.kernel_block_size != group.block_size
    kernel = f" (kernel {group.kernel_block_size})" if split else ""
    kind = f"{group.kind} MLA" if group.mla else group.kind
    indexer = f" with an indexer in {group.indexer_dtype}" if group.indexer_dtype else ""
    layers = f", {group.layers} layers" if group.layers > 1 else ""
    return f"{kind} {group.dtype}{indexer}, block {group.block_size}{kernel}{layers}"


def _outcome(result: Result) -> Text:
    found = result.outcome
    if result.diff and result.diff.step is not None:
        return styled(found, "bold", ", and the engines differ", "bold red")
    if result.as_expected:
        return styled(found, "bold", ", as expected")
    return styled(found, "bold red", f", but {result.expected} was expected")
