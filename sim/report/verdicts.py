"""This module tabulates many cross-checks, each beside the verdict that it should have got."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from sim.findings import FindingKind
from sim.replay.gaps import is_beyond_kernels
from sim.report.console import printable
from sim.report.facts import is_engines, is_kvsans, stale_pages
from sim.result import CrossCheck, Result, Verdict
from sim.status import Exit, Status, exit_of_variation

_COLUMNS = (
    *("scenario", "variant", "design", "outcome"),
    *("verdict", "kernels", "reads", "replayed", "as due"),
)


@dataclass(frozen=True)
class Case:
    """This is one row of the table: a variant of a scenario, as written or with its fix."""

    result: Result
    variant: str | None
    fixed: bool
    stated: frozenset[str]
    """These are the outcomes that the author expects of the scenario as it is written."""

    @property
    def check(self) -> CrossCheck:
        assert self.result.cross_check
        return self.result.cross_check

    @property
    def due(self) -> Verdict:
        """This is the verdict that would bear out what the sanitizer said."""
        if not self.result.findings:
            return Verdict.CLEAN if self.check.reads else Verdict.NOT_APPLICABLE
        kinds = {one.kind for one in self.result.findings if not is_beyond_kernels(one)}
        if not kinds:
            return Verdict.NOT_APPLICABLE
        if self.check.verdict == Verdict.LATENT:
            kinds -= {FindingKind.WILD_WRITE}  # What it left may lie in masked slots alone.
        # vLLM's attention masks at the load. Only a stand-in for it can meet stale bytes.
        masked = self.check.kernels != "kvsan" and kinds == {FindingKind.STALE_PAGE}
        return Verdict.LATENT if masked and not self.stood_in else Verdict.CONFIRMED

    @property
    def stood_in(self) -> bool:
        """vLLM's kernels were asked for, but it is kvsan's that confirmed the fault."""
        return self.check.confirmed_on == "kvsan" != self.check.kernels

    @property
    def miss(self) -> str | None:
        """This says how the row falls short, if it does."""
        if not self._ends_as_expected:
            return f"the scenario expects a {self.result.expected} outcome"
        return None if self.check.verdict == self.due else f"{self.due} is due"

    @property
    def exit_status(self) -> Exit:
        if self.check.verdict == Verdict.DISAGREE:
            return Exit.DISAGREE
        if self.miss:
            return Exit.FAULT
        return Exit.UNCHECKED if self.result.unchecked else Exit.OK

    @property
    def _ends_as_expected(self) -> bool:
        """A variant may escape its scenario's fault, and a fix may refuse a variant."""
        result = self.result
        if self.variant is None:
            return result.as_expected or result.status == Status.UNCHECKED
        allowed = [Status.REFUSED] if self.fixed else [*self.stated, result.expected]
        return exit_of_variation(result.outcomes, allowed, unchecked=False) == Exit.OK

    def to_json(self) -> dict[str, Any]:
        return {
            "scenario": self.result.scenario,
            "variant": self.variant,
            "fixed": self.fixed,
            "outcome": self.result.outcome,
            "due": self.due,
            "as_due": self.exit_status == Exit.OK,
            "unchecked": [asdict(entry) for entry in self.result.unchecked],
            "cross_check": self.result.to_json()["cross_check"],
        }


def markdown(setting: Mapping[str, str], cases: Sequence[Case]) -> str:
    """Return the table in Markdown, padded so that it reads as well in a terminal."""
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
        f"- {_name(case)}: {case.check.message}"
        for case in cases
        if case.miss or case.check.verdict == Verdict.LATENT
    ]
    notes += [
        f"- {_name(case)}: unchecked: {entry}" for case in cases for entry in case.result.unchecked
    ]
    reasons = dict.fromkeys(why for case in cases for why in case.check.unsupported)
    notes += [f"- kvsan's kernels stood in where {why}" for why in reasons]
    notes += dict.fromkeys(f"- {note}" for case in cases for _, note in stale_pages(case.result))
    return "\n".join([head, *table, *([""] if notes else []), *map(printable, notes), ""])


def _name(case: Case) -> str:
    return ", ".join(filter(None, _cells(case)[:3]))


def _whose(case: Case) -> str:
    """Name the kernels on which the row's verdict rests."""
    if case.check.verdict == Verdict.NOT_APPLICABLE:
        return ""
    if is_kvsans(case.check):
        return "kvsan's"
    return "vLLM's" if is_engines(case.check) else "a mix"


def _cells(case: Case) -> list[str]:
    check = case.check
    return [
        case.result.scenario,
        case.variant or "",
        "fixed" if case.fixed else "as written",
        case.result.outcome,
        check.verdict,
        _whose(case),
        f"{check.reads:,}",
        "whole" if check.whole_run else "slices" if check.reads else "nothing",
        f"NO: {case.miss}" if case.miss else "unchecked" if case.result.unchecked else "yes",
    ]
