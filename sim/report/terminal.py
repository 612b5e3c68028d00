"""This module prints a result on the terminal. Colour never carries meaning alone."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from io import StringIO
from itertools import chain
from textwrap import shorten
from typing import TYPE_CHECKING

from sim.findings import Finding, FindingKind
from sim.report import facts
from sim.report.console import plain_console, print_command, print_field, styled
from sim.report.kinds import EXPLANATIONS
from sim.report.words import outcome_style
from sim.result import Diff, Result, Verdict
from sim.status import Unchecked

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_MARK_STYLES = {"w": "green", "!": "bold red", "X": "bold red", "r": "yellow", "o": "yellow"}
_VERDICT_STYLES: dict[str, str] = {
    Verdict.CONFIRMED: "bold",
    Verdict.CLEAN: "green",
    Verdict.DISAGREE: "bold red",
}


def print_result(console: Console, result: Result, command: str | None) -> None:
    """Print the whole report of a run. `command` is the one that replays it."""
    for finding in result.findings[: facts.FINDINGS_SHOWN]:
        print_finding(console, finding)
    if len(result.findings) > facts.FINDINGS_SHOWN:
        kinds = Counter(finding.kind for finding in result.findings[facts.FINDINGS_SHOWN :])
        more = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        omitted = result.stats.findings_omitted
        beyond = f"; another {omitted:,} were only counted" if omitted else ""
        console.print(styled(f"more findings, which --json lists: {more}{beyond}"), end="\n\n")
    print_status(console, result, f"{result.scenario} has no finding")
    for kind in result.kinds:
        about = f"{kind}: " if len(result.kinds) > 1 else ""
        remedy = EXPLANATIONS[kind].remedy
        if kind == FindingKind.STALE_PAGE and result.engine != "builtin":
            remedy += " Here the engine itself must do the zeroing, as vLLM 0.33.0 does."
        print_field(console, "help", styled(about, "bold", remedy))
    if result.findings and command:
        print_command(console, "replay", command)
    if result.cross_check or result.findings:
        console.print()
    if result.diff:
        _print_diff(console, result.diff)
    print_facts(console, facts.setting(result))
    style = "bold" if result.as_expected else "bold red"
    print_field(console, "outcome", styled(result.outcome, style, facts.after_outcome(result)))


def print_unchecked(console: Console, entries: Sequence[Unchecked], headline: bool) -> None:
    """Print what was not looked at, with a `headline` if that is the verdict."""
    if headline:
        console.print(styled("unchecked", "bold yellow", f": {facts.IF_UNCHECKED}"), end="\n\n")
    print_facts(console, facts.unchecked(entries))
    if entries:
        console.print()


def print_status(console: Console, result: Result, if_clean: str) -> None:
    """Print a result's title if it has no finding, what went unchecked, and the cross-check."""
    if words := facts.headline(result, if_clean):
        title = styled(result.status, f"bold {outcome_style(result.status)}", f": {words}")
        console.print(title, end="\n\n", soft_wrap=True)
    print_unchecked(console, result.unchecked, headline=False)
    if check := result.cross_check:
        style = _VERDICT_STYLES.get(check.verdict, "yellow")
        detail = facts.after_verdict(check, result.stats.steps > 0)
        print_field(console, "kernels", styled(check.verdict, style, detail))
        print_facts(console, facts.scales(check))


def print_facts(console: Console, entries: Iterable[facts.Fact]) -> None:
    for label, value in entries:
        print_field(console, label, styled(value))


def plain_text(result: Result) -> str:
    text = StringIO()
    print_result(plain_console(text), result, command=None)
    return text.getvalue()


def print_finding(console: Console, finding: Finding) -> None:
    title = styled(f"error[{finding.kind}]", "bold red", f": {finding.message}", "bold")
    console.print(title, end="\n\n", soft_wrap=True)
    labels = [facts.when(event) for event in finding.history]
    width = max([12, *(len(label) + 2 for label in [*labels, f"block {finding.block}"])])
    for label, event in zip(labels, finding.history, strict=True):
        print_field(console, label, styled(event.message), width)
    if finding.history:
        console.print()
    if finding.slots:
        print_field(console, f"block {finding.block}", _slot_map(finding.slots), width)
        print_field(console, "", styled(facts.legend(finding.slots), "dim"), width)
        console.print()


def _print_diff(console: Console, diff: Diff) -> None:
    verdict = ("same", "green") if diff.step is None else ("different", "bold red")
    print_field(console, "diff", styled(*verdict, f": {facts.agreement(diff)}"))
    for difference in diff.differences:
        print_field(console, "", styled(difference.key, "bold"))
        for engine, value in (("builtin", difference.builtin), ("vllm", difference.vllm)):
            shown = shorten(json.dumps(value), 400, placeholder=" ... (--json has it all)")
            print_field(console, "", styled(f"  {engine:<9}{shown}"))
    console.print()


def _slot_map(slots: str) -> Text:
    runs = ((shown, _MARK_STYLES.get(mark, "dim")) for mark, shown in facts.slot_runs(slots))
    return styled("[", "", *chain.from_iterable(runs), "]")
