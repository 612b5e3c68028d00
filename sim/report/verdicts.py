"""The table of many cross-checks, and which verdict each of them is due."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sim.core.result import CrossCheck, Result
from sim.report.console import printable

_COLUMNS = ("scenario", "variant", "design", "outcome", "verdict", "reads", "replayed", "as due")


@dataclass(frozen=True)
class Case:
    result: Result
    variant: str | None
    fixed: bool

    @property
    def check(self) -> CrossCheck:
        assert self.result.cross_check
        return self.result.cross_check

    @property
    def due(self) -> str:
        """The verdict that bears out what the sanitizer said."""
        kinds = {finding.kind for finding in self.result.findings}
        if self.result.status == "clean":
            return "clean"
        has_two_owners = any(f.kind != "stall" and f.request for f in self.result.findings)
        if not (kinds - {"stall", "pool-accounting"} or has_two_owners):
            return "not-applicable"
        # vLLM's attention masks at the load. Only a stand-in for it can meet stale bytes.
        if self.check.verdict == "latent":
            kinds -= {"wild-write"}  # What it left may lie in masked slots alone.
        masked = self.check.kernels != "kvsan" and kinds == {"stale-page"}
        return "latent" if masked and not self.stood_in else "confirmed"

    @property
    def stood_in(self) -> bool:
        """It is confirmed, and kvsan's kernels did some of the work of vLLM's."""
        return bool(self.check.unsupported) and self.check.verdict == "confirmed"

    @property
    def miss(self) -> str | None:
        """A variant expects no outcome in particular, but a fix must leave no finding in it."""
        result = self.result
        if not result.as_expected and (self.variant is None or (self.fixed and result.findings)):
            return f"the scenario expects a {result.expected} outcome"
        return None if self.check.verdict == self.due else f"{self.due} is due"

    def to_json(self) -> dict[str, Any]:
        return {
            "scenario": self.result.scenario,
            "variant": self.variant,
            "fixed": self.fixed,
            "outcome": self.result.outcome,
            "due": self.due,
            "as_due": not self.miss,
            "cross_check": self.result.to_json()["cross_check"],
        }


def markdown(setting: Mapping[str, str], cases: Sequence[Case]) -> str:
    """Padded, so that it reads as well in a terminal."""
    lines = [[printable(cell).replace("|", r"\|") for cell in _cells(case)] for case in cases]
    widths = [max(map(len, column)) for column in zip(_COLUMNS, *lines, strict=True)]
    table = [
        "| " + " | ".join(map(str.ljust, line, widths)) + " |"
        for line in (_COLUMNS, ["-" * width for width in widths], *lines)
    ]
    head = (
        "Device: {hardware}. Kernels: {kernels}.\n"
        "Python {python}, torch {torch}, Triton {triton}, kvsan {kvsan}.\n"
    ).format_map(setting)
    notes = [
        f"- {', '.join(filter(None, _cells(case)[:3]))}: {case.check.message}"
        for case in cases
        if case.miss or case.check.verdict == "latent" or case.stood_in
    ]
    reasons = dict.fromkeys(why for case in cases for why in case.check.unsupported)
    notes += [f"- kvsan's kernels stood in where {why}" for why in reasons]
    return "\n".join([head, *table, *([""] if notes else []), *map(printable, notes), ""])


def _cells(case: Case) -> list[str]:
    check = case.check
    return [
        case.result.scenario,
        case.variant or "",
        "fixed" if case.fixed else "as written",
        case.result.outcome,
        check.verdict,
        f"{check.reads:,}",
        "whole" if check.whole_run else "slices" if check.reads else "nothing",
        f"NO: {case.miss}" if case.miss else "yes",
    ]
