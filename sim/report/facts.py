"""These functions put a result into labels and words, for the terminal, Markdown and the page."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from math import inf
from pathlib import Path

from sim.caches.groups import Kind
from sim.findings import Address, Finding, FindingKind, HistoryEntry, Place
from sim.result import CrossCheck, Diff, GroupLayout, Result, ScaleError, Verdict
from sim.search.runner import BUILTIN, VLLM, engine_named
from sim.status import Status, Unchecked

Fact = tuple[str, str]

FINDINGS_SHOWN = 5
MAP_WIDTH = 64
IF_UNCHECKED = "no verdict, since part of what was asked for could not be looked at"
DEVICES = {"interpreter": "the Triton interpreter (no GPU used)", "cuda": "the GPU"}
EXPLANATIONS = tomllib.loads(Path(__file__).with_name("kinds.toml").read_text("utf-8"))
"""Each kind of finding has a meaning, a cause and a remedy."""

_STALE_PAGES = (
    "a stale page is latent on vLLM's own Triton attention, which masks at the load; "
    "it harms only a kernel that loads unwritten slots"
)
_LEGEND = {
    "w": "written",
    "!": "stale, may be NaN",
    "X": "the faulty slot",
    "r": "rejected draft",
    "o": "other content",
    ".": "zeros",
}


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{plural}"


def in_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} TiB"


def refusal(result: Result) -> str | None:
    if result.status != Status.REFUSED:
        return None
    return result.refusal or "with an empty message, so the user is told nothing"


def headline(result: Result, if_clean: str) -> str | None:
    """Return the words that follow the status in a report's title. Findings have their own."""
    words = {Status.CLEAN: if_clean, Status.UNCHECKED: IF_UNCHECKED}
    return words.get(result.status) or refusal(result)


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


def summary(result: Result) -> list[Fact]:
    diff = [("diff", agreement(result.diff))] if result.diff else []
    return [*setting(result), *diff, ("outcome", result.outcome + after_outcome(result))]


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


def title_of(engine: str) -> str:
    """Name the project of an engine, as a result has it. The built-in one is compared with vLLM."""
    name = engine.partition(" ")[0]
    return engine_named(VLLM if name == BUILTIN else name).title


def vllm_version(result: Result) -> str:
    return result.diff.vllm if result.diff else result.engine_version


def setting(result: Result) -> Iterator[Fact]:
    if result.vllm_path:
        role = "engine" if result.engine_version else "compared"
        yield role, f"{title_of(result.engine)} {vllm_version(result)} in {result.vllm_path}"
    if result.groups:
        yield "groups", "; ".join(map(describe_group, result.groups))
    if result.stats.steps:
        yield from (*workload(result), *paths(result.paths))
    rest = f"steps after {result.stopped_at}: --keep-going runs them"
    if left := [rest] * (result.stopped_at is not None) + result.out_of_scope:
        yield "not checked", "; ".join(left)


def workload(result: Result) -> Iterator[Fact]:
    stats = result.stats
    ends = {
        "aborted": stats.requests_aborted,
        "cut short at max_model_len": stats.requests_cut_short,
        "skipped": stats.requests_too_long + stats.requests_empty,
    }
    others = "".join(f", {count:,} {what}" for what, count in ends.items() if count)
    yield "requests", f"{stats.requests_finished:,} of {stats.requests_total:,} finished{others}"
    work = f"{counted(stats.steps, 'step')}, {counted(stats.tokens_scheduled, 'token')}"
    if stats.drafts_proposed:
        work += f", {stats.drafts_rejected:,} of {stats.drafts_proposed:,} drafts rejected"
    yield "work", f"{work}; {counted(stats.slots_read, 'slot read')} checked"
    peak, mean, blocks = stats.peak_blocks_used, stats.mean_blocks_used, stats.pool_blocks
    use = f"peak {peak:,} of {blocks:,} blocks ({peak / blocks:.0%}), mean {mean / blocks:.0%}"
    zeroed = f"{counted(stats.pages_zeroed, 'page')} zeroed"
    zeroed += f" ({in_bytes(stats.bytes_zeroed)})" if stats.pages_zeroed else ""
    yield "pool", f"{use}; {counted(stats.preemptions, 'preemption')}; {zeroed}"
    hits = f"{stats.prefix_hit_rate:.1%} of {counted(stats.prompt_tokens, 'prompt token')}"
    if "prefix-hit" in result.paths:
        yield "hit rate", hits
    elif result.engine != "events":  # Such a file does not say whether there is a prefix cache.
        yield "hit rate", "0% (prefix caching is off)"
    if "load" in result.paths:
        yield "loaded", counted(stats.tokens_loaded, "token")


def paths(counts: Mapping[str, int]) -> Iterator[Fact]:
    """Say which dangerous paths were reached, and which were not."""
    reached = [f"{name} {count:,}" for name, count in counts.items() if count]
    yield "reached", ", ".join(reached) or "no dangerous path"
    if missed := [name for name, count in counts.items() if not count]:
        yield "not reached", ", ".join(missed)


def describe_group(group: GroupLayout) -> str:
    if group.kind == Kind.RING:
        return f"ring {group.dtype}, {counted(group.block_size, 'slot')}"
    split = group.kernel_block_size != group.block_size
    kernel = f" (kernel {group.kernel_block_size})" if split else ""
    kind = f"{group.kind} MLA" if group.mla else group.kind
    indexer = f" with an indexer in {group.indexer_dtype}" if group.indexer_dtype else ""
    layers = f", {group.layers} layers" if group.layers > 1 else ""
    return f"{kind} {group.dtype}{indexer}, block {group.block_size}{kernel}{layers}"


def kernels(result: Result) -> Iterator[Fact]:
    if check := result.cross_check:
        yield "kernels", check.verdict + after_verdict(check, result.stats.steps > 0)
        yield from scales(check)
    yield from stale_pages(result)


def stale_pages(result: Result) -> Iterator[Fact]:
    """Say where a stale page does no harm, unless vLLM's kernels have just shown that."""
    check = result.cross_check
    is_shown = check and check.verdict == Verdict.LATENT and is_engines(check)
    if FindingKind.STALE_PAGE in result.kinds and not is_shown:
        yield "note", _STALE_PAGES


def is_kvsans(check: CrossCheck) -> bool:
    """Say whether the verdict rests on kvsan's kernels, and not on the engine's own."""
    return (check.confirmed_on or check.kernels) == "kvsan"


def is_engines(check: CrossCheck) -> bool:
    """Say whether the verdict rests on the engine's own kernels, with no stand-in for them."""
    return not is_kvsans(check) and bool(check.confirmed_on or not check.unsupported)


def whose_kernels(check: CrossCheck) -> str:
    if is_kvsans(check):
        return "kvsan's kernels"
    engines = f"{check.kernels.replace('vllm', 'vLLM')}'s own Triton kernels"
    return engines if is_engines(check) else f"a mix of kvsan's and {engines}"


def after_verdict(check: CrossCheck, started: bool) -> str:
    """Return the words that follow a cross-check's verdict. `started` says that a step ran."""
    if check.verdict == Verdict.NOT_APPLICABLE:
        return f": {check.message}"
    scope = "the whole run" if check.whole_run else "slices of the run"
    scope = scope if started else "a trial request"
    launches = counted(check.launches, "launch")
    meaning = "the fault is there, but no output changed; " * (check.verdict == Verdict.LATENT)
    where = f"{whose_kernels(check)}, run on {DEVICES[check.device]}"
    detail = f" on {where}: {meaning}{check.message} ({scope}, {launches})"
    if check.unsupported:
        detail += f". kvsan's kernels stood in where {'; '.join(check.unsupported)}"
    if check.verdict == Verdict.DISAGREE:
        detail += ". This is a defect in kvsan; please report it"
    return detail


def scales(check: CrossCheck) -> Iterator[Fact]:
    """Describe the error of the layer to which scales matter most."""

    def weight(error: ScaleError) -> float:
        return max(inf if share is None else share for share in (error.as_run, error.uncalibrated))

    if worst := max(check.scale_errors, key=weight, default=None):
        shares = worst.as_run, worst.uncalibrated, worst.calibrated
        as_run, without, calibrated = ("NaN" if one is None else f"{one:.1%}" for one in shares)
        layer = f"against unrounded keys and values, layer {worst.layer} of group {worst.group}"
        others = f"by {without} without calibration, and {calibrated} with it"
        yield "scales", f"{layer} is off by {as_run} as run; {others}"


def blamed(finding: Finding) -> str | None:
    """Return the engine's line behind a finding. The message of a crash names it already."""
    return None if finding.kind == FindingKind.CRASH else finding.source


def address(where: Address) -> list[Fact]:
    """Set the address that the engine computed beside the right one."""
    subject = f"position {where.position}"
    subject = f"state after {where.position + 1} tokens" if where.is_state else subject
    computed = _place(where.computed, where.is_state) or "no address"
    computed += f", for the {where.access} of {where.request}'s {subject} in step {where.step}"
    if where.right is None:
        right = "none: its block table has no block for that position"
    elif where.right == where.computed:
        return [("address", f"{computed}; its block table says the same")]
    else:
        why = "which holds that state" if where.is_state else "by its block table"
        right = f"{_place(where.right, where.is_state)}, {why}"
    return [("computed", computed), ("right", right)]


def _place(place: Place | None, is_state: bool) -> str:
    if place is None:
        return ""
    block = f"block {place.block}" if place.block else "the null block"
    return block if is_state else f"{block}, slot {place.slot}"
