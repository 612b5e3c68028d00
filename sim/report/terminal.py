"""This module words a result for the terminal. Colour never carries meaning alone."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from textwrap import shorten

from rich.text import Text

from sim.findings import Finding, FindingKind
from sim.report import facts
from sim.report.console import (
    BLANK,
    LABEL_WIDTH,
    Field,
    Report,
    as_plain_text,
    styled,
    title,
    to_paste,
)
from sim.result import Diff, Result, Verdict
from sim.status import Status, Unchecked

_MARK_STYLES = {"w": "green", "!": "bold red", "X": "bold red", "r": "yellow", "o": "yellow"}
_VERDICT_STYLES = {Verdict.CONFIRMED: "bold", Verdict.CLEAN: "green", Verdict.DISAGREE: "bold red"}


def plain_text(result: Result) -> str:
    return as_plain_text(result_report(result, command=None))


def result_report(result: Result, command: str | None) -> Report:
    """This is the whole report of a run. `command` is the one that replays it."""
    for finding in result.findings[: facts.FINDINGS_SHOWN]:
        yield from finding_report(finding)
    if kinds := Counter(finding.kind for finding in result.findings[facts.FINDINGS_SHOWN :]):
        more = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        omitted = result.stats.findings_omitted
        beyond = f"; another {omitted:,} were only counted" if omitted else ""
        yield title(f"more findings, which --json lists: {more}{beyond}")
    yield from status_report(result, f"{result.scenario} has no finding")
    for kind in result.kinds:
        remedy = facts.EXPLANATIONS[kind]["remedy"]
        if kind == FindingKind.STALE_PAGE and result.engine != "builtin":
            remedy += " Here the engine itself must do the zeroing, as vLLM does from 0.27.0 on."
        yield "help", styled(f"{kind}: " if len(result.kinds) > 1 else "", "bold", remedy)
    if result.findings and command:
        yield to_paste("replay", command)
    if result.cross_check or result.findings:
        yield BLANK
    if result.diff:
        yield from _diff_report(result.diff)
    yield from facts.setting(result)
    style = "bold" if result.as_expected else "bold red"
    yield "outcome", styled(result.outcome, style, facts.after_outcome(result))


def status_report(result: Result, if_clean: str) -> Report:
    """Give a result's title if it has no finding, what went unchecked, and the cross-check."""
    if words := facts.headline(result, if_clean):
        yield status_title(result.status, words)
    yield from unchecked_report(result.unchecked)
    if check := result.cross_check:
        detail = facts.after_verdict(check, result.stats.steps > 0)
        style = _VERDICT_STYLES.get(Verdict(check.verdict), "yellow")
        yield "kernels", styled(check.verdict, style, detail)
        yield from facts.scales(check)
    yield from facts.stale_pages(result)


def unchecked_report(entries: Sequence[Unchecked]) -> Report:
    return [*facts.unchecked(entries), BLANK] if entries else []


def finding_report(finding: Finding) -> Report:
    yield error_title(finding.kind, finding.message)
    block = f"block {finding.block}"
    width = max(LABEL_WIDTH, *(len(one) + 2 for one in (block, *map(facts.when, finding.history))))
    if finding.history:
        yield from (Field(facts.when(event), event.message, width) for event in finding.history)
        yield BLANK
    if slots := finding.slots:
        runs = ((shown, _MARK_STYLES.get(mark, "dim")) for mark, shown in facts.slot_runs(slots))
        yield Field(block, styled("[", "", *chain.from_iterable(runs), "]"), width)
        yield Field("", styled(facts.legend(slots), "dim"), width)
        yield BLANK
    if source := facts.blamed(finding):
        yield styled(f"  {'source':<{width}}", "bold", source)  # Unwrapped, it can be followed.
    if finding.address:
        yield from (Field(*fact, width) for fact in facts.address(finding.address))
    if source or finding.address:
        yield BLANK


def error_title(kind: str, message: str) -> Text:
    return title(f"error[{kind}]", "bold red", f": {message}", "bold")


def status_title(status: Status, words: str) -> Text:
    return title(status, f"bold {style_of(status)}", f": {words}")


def style_of(status: str) -> str:
    if status in (Status.REFUSED, Status.UNCHECKED):
        return "yellow"
    return "green" if status == Status.CLEAN else "bold red"


def _diff_report(diff: Diff) -> Report:
    verdict = ("same", "green") if diff.step is None else ("different", "bold red")
    yield "diff", styled(*verdict, f": {facts.agreement(diff)}")
    for difference in diff.differences:
        yield "", styled(difference.key, "bold")
        for engine, value in (("builtin", difference.builtin), ("vllm", difference.vllm)):
            shown = shorten(json.dumps(value), 400, placeholder=" ... (--json has it all)")
            yield "", f"  {engine:<9}{shown}"
    yield BLANK
