"""These functions describe a result as labels and values, for the terminal, Markdown and HTML."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from math import inf
from textwrap import shorten

from sim.caches.groups import Kind
from sim.findings import HistoryEntry
from sim.report.words import counted, in_bytes, reason_for
from sim.result import CrossCheck, Diff, GroupLayout, Result, ScaleError, Verdict
from sim.status import Status, Unchecked

Fact = tuple[str, str]

FINDINGS_SHOWN = 5
MAP_WIDTH = 64
IF_UNCHECKED = "no verdict, since part of what was asked for could not be looked at"

DEVICES = {"interpreter": "the Triton interpreter (no GPU used)", "cuda": "the GPU"}
_LEGEND = {
    "w": "written",
    "!": "stale, may be NaN",
    "X": "the faulty slot",
    "r": "rejected draft",
    "o": "other content",
    ".": "zeros",
}


def headline(result: Result, if_clean: str) -> str | None:
    """Return the words that follow the status in a report's title. Findings have their own."""
    words = {
        Status.CLEAN: if_clean,
        Status.REFUSED: reason_for(result),
        Status.UNCHECKED: IF_UNCHECKED,
    }
    return words.get(result.status)


def unchecked(entries: Iterable[Unchecked]) -> Iterator[Fact]:
    """Yield what was asked for and not looked at, each followed by what to do about it."""
    for advice, alike in groupby(entries, key=lambda entry: entry.advice):
        yield from (("unchecked", entry.what) for entry in alike)
        yield "help", advice


def when(event: HistoryEntry) -> str:
    several = event.last_step > event.step
    return f"steps {event.step}-{event.last_step}" if several else f"step {event.step}"


def slot_runs(slots: str) -> Iterator[tuple[str, str]]:
    """Yield the mark of each run of equal marks, and the text that shows that run."""
    for mark, run in groupby(slots):
        count = len(list(run))
        yield mark, mark * count if len(slots) <= MAP_WIDTH else f" {count}x{mark} "


def legend(slots: str) -> str:
    return "   ".join(f"{mark} {words}" for mark, words in _LEGEND.items() if mark in slots)


def kernels(result: Result) -> Iterator[Fact]:
    if check := result.cross_check:
        yield "kernels", check.verdict + after_verdict(check, result.stats.steps > 0)
        yield from scales(check)


def summary(result: Result) -> Iterator[Fact]:
    yield from setting(result)
    if result.diff:
        yield "diff", agreement(result.diff)
    yield "outcome", result.outcome + after_outcome(result)


def agreement(diff: Diff) -> str:
    same = f"agree on all {counted(diff.same_steps, 'step')}"
    verdict = same if diff.step is None else f"part at step {diff.step}"
    return f"the built-in engine and vLLM {diff.vllm} {verdict}"


def after_outcome(result: Result) -> str:
    if result.engines_differ:
        return ", and the engines differ"
    if result.status == Status.UNCHECKED:
        return ""
    return ", as expected" if result.as_expected else f", but {result.expected} was expected"


def vllm_version(result: Result) -> str:
    return result.diff.vllm if result.diff else result.engine_version


def setting(result: Result) -> list[Fact]:
    role = "engine" if result.engine_version else "compared"
    vllm = f"vLLM {vllm_version(result)} in {result.vllm_path}" if result.vllm_path else ""
    lines = [(role, vllm), ("groups", "; ".join(map(describe_group, result.groups)))]
    lines += [*workload(result), *paths(result)] if result.stats.steps else []
    rest = f"steps after {result.stopped_at}: --keep-going runs them"
    left = [rest] * (result.stopped_at is not None) + result.out_of_scope
    lines.append(("not checked", "; ".join(left)))
    return [(label, value) for label, value in lines if value]


def workload(result: Result) -> list[Fact]:
    stats = result.stats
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
        ("loaded", counted(stats.tokens_loaded, "token") if "load" in result.paths else ""),
    ]


def paths(result: Result) -> Iterator[Fact]:
    """Say which dangerous paths the run reached, and which it did not."""
    reached = [f"{name} {count:,}" for name, count in result.paths.items() if count]
    yield "reached", ", ".join(reached) or "no dangerous path"
    yield "not reached", ", ".join(name for name, count in result.paths.items() if not count)


def describe_group(group: GroupLayout) -> str:
    if group.kind == Kind.RING:
        return f"ring {group.dtype}, {counted(group.block_size, 'slot')}"
    split = group.kernel_block_size != group.block_size
    kernel = f" (kernel {group.kernel_block_size})" if split else ""
    kind = f"{group.kind} MLA" if group.mla else group.kind
    indexer = f" with an indexer in {group.indexer_dtype}" if group.indexer_dtype else ""
    layers = f", {group.layers} layers" if group.layers > 1 else ""
    return f"{kind} {group.dtype}{indexer}, block {group.block_size}{kernel}{layers}"


def in_brief(value: object) -> str:
    return shorten(json.dumps(value), 200, placeholder=" ...")


def after_verdict(check: CrossCheck, started: bool) -> str:
    """Return the words that follow a cross-check's verdict. `started` says that a step ran."""
    if check.verdict == Verdict.NOT_APPLICABLE:
        return f": {check.message}"
    scope = "the whole run" if check.whole_run else "slices of the run"
    scope = scope if started else "a trial request"
    launches = counted(check.launches, "launch")
    whose = "" if check.kernels == "kvsan" else f" with the kernels of {check.kernels}"
    detail = f" on {DEVICES[check.device]}{whose}: {check.message} ({scope}, {launches})"
    if check.unsupported:
        detail += f". kvsan's kernels stood in where {'; '.join(check.unsupported)}"
    if check.verdict == Verdict.DISAGREE:
        detail += ". This is a defect in kvsan; please report it"
    return detail


def scales(check: CrossCheck) -> list[Fact]:
    """Describe the error of the layer to which scales matter most."""
    if not check.scale_errors:
        return []

    def weight(error: ScaleError) -> float:
        return max(inf if share is None else share for share in (error.as_run, error.uncalibrated))

    worst = max(check.scale_errors, key=weight)
    as_run, uncalibrated, calibrated = (
        "NaN" if share is None else f"{share:.1%}"
        for share in (worst.as_run, worst.uncalibrated, worst.calibrated)
    )
    words = (
        f"against unrounded keys and values, layer {worst.layer} of group {worst.group} is off by "
        f"{as_run} as run; by {uncalibrated} without calibration, and {calibrated} with it"
    )
    return [("scales", words)]
