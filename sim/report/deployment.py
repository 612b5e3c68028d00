"""The verdict on a deployment, as an operator reads it."""

from itertools import groupby

from rich.console import Console

from sim.report.console import print_command, print_field, styled
from sim.report.deployment_facts import NO_REMEDY, changes, deployment, if_clean, is_faulty
from sim.report.terminal import print_cross_check, print_finding, print_unchecked
from sim.report.words import reason_for
from sim.search.check.verdict import Verdict
from sim.status import Status


def print_verdict(console: Console, verdict: Verdict, replay: str | None) -> None:
    """`replay` runs the saved scenario."""
    result = verdict.result
    for finding in result.findings[:1]:
        print_finding(console, finding)
    if result.status == Status.REFUSED:
        title = styled("refused", "bold yellow", f": {reason_for(result)}")
        console.print(title, end="\n\n", soft_wrap=True)
    elif result.status == Status.CLEAN:
        console.print(styled("clean", "bold green", f": {if_clean(verdict)}"), end="\n\n")
    print_unchecked(console, result.unchecked, headline=result.status == Status.UNCHECKED)
    print_cross_check(console, result)
    if is_faulty(verdict):
        _print_list(console, "mended by", changes(verdict) or [NO_REMEDY], later="or")
    if replay:
        print_command(console, "replay", replay)
    if is_faulty(verdict) or replay or result.cross_check:
        console.print()
    for label, entries in groupby(deployment(verdict), key=lambda fact: fact[0]):
        _print_list(console, label, [value for _, value in entries])


def _print_list(console: Console, label: str, entries: list[str], later: str = "") -> None:
    for number, entry in enumerate(entries):
        print_field(console, later if number else label, styled(entry))
