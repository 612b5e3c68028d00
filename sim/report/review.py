"""This module words a review for the terminal, for a pull request, and as JUnit cases."""

import json
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from sim.report import facts, markdown
from sim.report.console import BLANK, Report, as_plain_text, table, title, to_paste
from sim.report.facts import Fact, counted
from sim.report.junit import Case, Mark, junit_xml, unchecked_cases
from sim.report.terminal import error_title, finding_report, status_title, unchecked_report
from sim.search.review.behaviour import Behaviour
from sim.search.review.sides import BASE, CHANGE
from sim.search.review.sorting import Standing
from sim.search.review.verdict import SIDE_NAMES, Entry, Lines, Review
from sim.status import Status

TITLES = {Standing.NEW: "new", Standing.FIXED: "fixed", Standing.EXISTING: "already there"}
FILES_SHOWN, RANGES_SHOWN = 10, 12
_MEASURES = {
    "prefix_hit_rate": "prefix hit rate",
    "preemptions": "preemptions",
    "pages_zeroed": "pages zeroed",
    "token_capacity": "token capacity",
    "block_size": "block size",
}


def headline(review: Review) -> str:
    new, fixed, existing = (len(review.entries[one]) for one in Standing)
    rest = f"{fixed} fixed, {existing} already there"
    if new:
        return f"{counted(new, 'new fault')}; {rest}"
    if review.unchecked:
        return facts.IF_UNCHECKED
    reached, lines = review.line_counts
    part = f", which reached {reached:,} of {counted(lines, 'changed line')}" if lines else ""
    if review.deployment:
        return f"the change brings no new fault to this deployment; {rest}"
    return f"no new fault in {counted(review.tally.cases, 'case')}{part}; {rest}"


def review_report(review: Review) -> Report:
    """The verdict stands last, where a terminal leaves it in view, and new faults just above it."""
    for standing in reversed(Standing):
        if entries := review.entries[standing]:
            yield title(f"{TITLES[standing]} ({len(entries)})", "bold underline")
        for entry in entries:
            yield from _entry_report(entry, standing)
    if rows := behaviour_rows(review):
        yield from table(["behaviour", "", *SIDE_NAMES], rows)
        yield BLANK
    yield status_title(review.status, headline(review))
    yield from unchecked_report(review.unchecked)
    yield from summary(review)
    for number, line in enumerate(_spelled(review.not_reached)):
        yield to_paste("" if number else "not reached", line)


def review_markdown(review: Review) -> str:
    parts = [f"### kvsan review: {review.status}: {markdown.text(headline(review))}"]
    parts.append(markdown.bullets(facts.unchecked(review.unchecked)))
    for standing, entries in review.entries.items():
        told = [part for entry in entries for part in _entry_markdown(entry, standing)]
        heading = f"{TITLES[standing].capitalize()} ({len(entries)})"
        if told:
            is_open = standing == Standing.NEW
            parts += [f"#### {heading}", *told] if is_open else [markdown.folded(heading, *told)]
    if rows := behaviour_rows(review):
        cells = ([*map(markdown.text, row)] for row in rows)
        parts.append(markdown.table(["Behaviour", "", "Base", "Change"], cells))
    parts.append(markdown.bullets(one for one in summary(review) if one[1]))
    if missed := _spelled(review.not_reached):
        parts += ["Changed lines that no case reached:", markdown.fenced("text", *missed)]
    return markdown.document(*parts)


def review_junit(review: Review) -> str:
    marks = {Standing.NEW: Mark.FAILURE, Standing.FIXED: None, Standing.EXISTING: Mark.SKIPPED}
    cases = [
        Case(
            standing,
            entry.scenario.stem if entry.scenario else entry.finding.kind,
            marks[standing],
            f"{TITLES[standing]}: {entry.finding.kind}: {entry.finding.message}",
            as_plain_text(_entry_report(entry, standing)),
        )
        for standing, entries in review.entries.items()
        for entry in entries
    ]
    cases += unchecked_cases(review.unchecked)
    for lines in _spelled(review.not_reached):
        cases.append(Case("not-reached", lines, Mark.SKIPPED, "no case reached these lines"))
    if review.status == Status.CLEAN:
        cases.append(Case("verdict", "no new fault", details=as_plain_text(summary(review))))
    return junit_xml("kvsan.review", review.seconds, cases)


def behaviour_rows(review: Review) -> list[list[str]]:
    """Only what differs is shown. A model is named in its first row."""
    rows = []
    for model, group in groupby(review.behaviour, attrgetter("model")):
        own = [one for one in group if one.base != one.change]
        cells = [[_MEASURES[one.measure], *_figures(one)] for one in own if None not in one]
        if lost := next((one for one in own if None in one), None):
            ends = ("fails" if one is None else "runs" for one in (lost.base, lost.change))
            cells.append(["workload", *ends])
        rows += [["" if place else model, *row] for place, row in enumerate(cells)]
    return rows


def _figures(row: Behaviour) -> list[str]:
    base, change = row.base or 0, row.change or 0
    if row.measure == "prefix_hit_rate":
        return [f"{base:.1%}", f"{change:.1%}"]
    share = f" ({change / base - 1:+.0%})" if base and row.measure == "token_capacity" else ""
    return [_count(base), _count(change) + share]


def _count(figure: float) -> str:
    """A real pool's size is an estimate, so it gets three digits."""
    return f"{float(f'{figure:.3g}') if figure > 1e5 else figure:,.0f}"


def _entry_report(entry: Entry, standing: Standing) -> Report:
    finding, is_new = entry.finding, standing == Standing.NEW
    if is_new:
        yield from finding_report(finding)
    else:
        yield error_title(finding.kind, finding.message)
        if source := facts.blamed(finding):
            yield to_paste("source", source)
    yield from _about(entry, standing)
    yield from (to_paste(label, line) for label, line in _to_run(entry, standing))
    for other in entry.other_symptoms:
        yield "also as", f"{other.finding.kind}: {other.finding.message}"
        yield to_paste("", other.replay or "")
    yield BLANK


def _entry_markdown(entry: Entry, standing: Standing) -> Iterator[str]:
    if standing == Standing.NEW:
        yield from markdown.finding(entry.finding, "#####")
    else:
        yield f"`{entry.finding.kind}` {markdown.text(entry.finding.message)}"
        if source := facts.blamed(entry.finding):
            yield f"**Source:** {markdown.code(source)}"
    others = [
        ("also as", f"{one.finding.kind}: {one.finding.message}") for one in entry.other_symptoms
    ]
    yield markdown.bullets([*_about(entry, standing), *others])
    if entry.replay:
        yield markdown.fenced("sh", entry.replay)
    if entry.test_text:
        yield markdown.folded(
            "A regression test", markdown.fenced("python", *entry.test_text.splitlines())
        )
    elif entry.scenario:
        yield markdown.scenario_file(str(entry.scenario))


def _about(entry: Entry, standing: Standing) -> Iterator[Fact]:
    if entry.document:
        size = [counted(len(entry.document["requests"]), "request"), *entry.features]
        yield "shrunk to" if entry.is_shrunk else "not shrunk", ", ".join(size)
        yield "seen", f"in {counted(entry.cases, 'case')}, first after {entry.first_seconds:.0f} s"
    if lines := reaches(entry):
        yield "reaches", lines
    if standing != Standing.EXISTING and entry.other_outcome != Status.CLEAN:
        side = SIDE_NAMES[BASE if standing == Standing.NEW else CHANGE]
        yield "note", f"on the {side}, this is {entry.other_outcome}"


def reaches(entry: Entry) -> str:
    """Name the changed lines that a fault's scenario runs, if they are few enough to be a clue."""
    added = {one.file for one in entry.reaches if one.side == CHANGE}
    shown = [one for one in entry.reaches if one.side == CHANGE or one.file not in added]
    return "; ".join(_spelled(shown)) if len(shown) <= 4 else ""


def _to_run(entry: Entry, standing: Standing) -> Iterator[Fact]:
    yield ("replay", entry.replay) if entry.replay else ("not saved", json.dumps(entry.document))
    if entry.other_side and standing != Standing.EXISTING and entry.other_outcome == Status.CLEAN:
        yield "clean with", entry.other_side
    if entry.test:
        yield "test", str(entry.test)


def summary(review: Review) -> Iterator[Fact]:
    tally, diff, (reached, lines) = review.tally, review.diff, review.line_counts
    yield from zip(SIDE_NAMES, review.names, strict=True)
    yield "deployment", review.deployment or ""
    if tally.cases:
        workers = f"{review.seconds:.0f} s on {counted(review.jobs, 'worker')}; seed {review.seed}"
        yield (
            "cases",
            f"{tally.cases:,} on each side, {tally.differing:,} with a difference; {workers}",
        )
    if review.behaviour and not behaviour_rows(review):
        yield (
            "behaviour",
            f"the same on {'chats' if review.deployment else 'the standard workload'}",
        )
    for name, reasons in zip(SIDE_NAMES, tally.refused, strict=True):
        for reason, _ in reasons.most_common(1):
            yield "refuses", f"the {name} alone, {counted(reasons.total(), 'case')}: {reason}"
    if diff:
        parts = [f"{counted(lines, 'line')} of KV code, {reached:,} of them reached"] * bool(lines)
        parts += [counted(len(diff.kernels), "file") + " of kernels"] * bool(diff.kernels)
        parts += [counted(len(diff.other_files), "other file")] * bool(diff.other_files)
        yield "changed", "; ".join(parts) or "no code: both sides are the same"
    yield from (("note", note) for note in review.notes)


def _spelled(files: list[Lines]) -> list[str]:
    lines = []
    for side, file, ranges in files[:FILES_SHOWN]:
        shown = [str(a) if a == b else f"{a}-{b}" for a, b in ranges[:RANGES_SHOWN]]
        numbers = ":" + ",".join(shown + ["..."] * (len(ranges) > RANGES_SHOWN)) if ranges else ""
        lines.append(f"{file}{numbers}{' (removed)' if side == BASE else ''}")
    more = len(files) - FILES_SHOWN
    return lines + [f"and {more:,} more, which --json lists"] * (more > 0)
