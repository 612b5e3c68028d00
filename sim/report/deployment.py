"""This module prints the verdict on a deployment on the terminal."""

from itertools import groupby

from rich.console import Console

from sim.report.console import print_command, print_field, styled
from sim.report.deployment_facts import NO_REMEDY, changes, deployment, if_clean
from sim.report.terminal import print_finding, print_status
from sim.search.check.verdict import CheckResult


def print_verdict(console: Console, verdict: CheckResult, replay: str | None) -> None:
    """Print the whole report of a check. `replay` is the command that runs the saved scenario."""
    result = verdict.result
    for finding in result.findings[:1]:
        print_finding(console, finding)
    print_status(console, result, if_clean(verdict))
    if verdict.is_faulty:
        _print_list(console, "fixed by", changes(verdict) or [NO_REMEDY], later="or")
    if replay:
        print_command(console, "replay", replay)
    if verdict.is_faulty or replay or result.cross_check:
        console.print()
    for label, entries in groupby(deployment(verdict), key=lambda fact: fact[0]):
        _print_list(console, label, [value for _, value in entries])


def _print_list(console: Console, label: str, entries: list[str], later: str = "") -> None:
    for number, entry in enumerate(entries):
        print_field(console, later if number else label, styled(entry))
