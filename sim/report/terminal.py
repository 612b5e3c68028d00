"""A result as a person reads it. Colour never carries meaning alone."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from io import StringIO
from itertools import chain
from textwrap import shorten
from typing import TYPE_CHECKING

from sim.findings import Finding
from sim.report import facts
from sim.report.console import plain_console, print_command, print_field, styled
from sim.report.kinds import EXPLANATIONS
from sim.report.words import reason_for
from sim.result import Diff, Result
from sim.status import Unchecked

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_MARK_STYLES = {"w": "green", "!": "bold red", "X": "bold red", "r": "yellow", "o": "yellow"}
_VERDICT_STYLES = {"confirmed": "bold", "clean": "green", "disagree": "bold red"}


def print_result(console: Console, result: Result, command: str | None) -> None:
    """`command` replays the run."""
    for finding in result.findings[: facts.FINDINGS_SHOWN]:
        print_finding(console, finding)
    if len(result.findings) > facts.FINDINGS_SHOWN:
        kinds = Counter(finding.kind for finding in result.findings[facts.FINDINGS_SHOWN :])
        more = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
        omitted = result.stats.findings_omitted
        beyond = f"; another {omitted:,} were only counted" if omitted else ""
        console.print(styled(f"more findings, which --json lists: {more}{beyond}"), end="\n\n")
    if result.status == "refused":
        refusal = styled("refused", "bold yellow", f": {reason_for(result)}")
        console.print(refusal, end="\n\n", soft_wrap=True)
    elif result.status == "clean":
        console.print(styled("clean", "bold green", f": {result.scenario} has no finding"))
        console.print()
    print_unchecked(console, result.unchecked, headline=result.status == "unchecked")
    print_cross_check(console, result)
    kinds_found = facts.kinds_found(result)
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
    for label, value in facts.setting(result):
        print_field(console, label, styled(value))
    print_field(console, "outcome", _outcome(result))


def print_unchecked(console: Console, entries: Sequence[Unchecked], headline: bool) -> None:
    """Print what was not looked at, with a `headline` if that is the verdict."""
    if headline:
        console.print(styled("unchecked", "bold yellow", f": {facts.IF_UNCHECKED}"), end="\n\n")
    for label, value in facts.unchecked(entries):
        print_field(console, label, styled(value))
    if entries:
        console.print()


def print_cross_check(console: Console, result: Result) -> None:
    verdict = result.cross_check.verdict if result.cross_check else ""
    for label, value in facts.kernels(result):
        lead = verdict if label == "kernels" else ""
        style = _VERDICT_STYLES.get(verdict, "yellow")
        print_field(console, label, styled(lead, style, value.removeprefix(lead)))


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


def _outcome(result: Result) -> Text:
    style = "bold" if result.as_expected else "bold red"
    return styled(result.outcome, style, facts.after_outcome(result))
