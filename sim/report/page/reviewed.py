"""Run a review's faults once more on both sides, for its page."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sim.config.load import parse
from sim.errors import InputError
from sim.report import facts
from sim.report.page import watching
from sim.report.page.review import ReviewedFault, write_review_page
from sim.report.page.subjects import run_side
from sim.report.review import behaviour_rows, headline, reaches, summary
from sim.search.review.sides import BASE, Side, Sides
from sim.search.review.sorting import Standing
from sim.search.review.verdict import Entry, Review
from sim.search.runner import Options, Watcher
from sim.search.space import Document

MOST_RUNS = 6
"""So many faults can be stepped through, the new ones first. The others are only listed."""


def write_page_of(review: Review, sides: Sides | None, path: Path, command: str) -> None:
    entries = [(standing, one) for standing, found in review.entries.items() for one in found]
    rows, model = [], ""
    for own, measure, base, change in behaviour_rows(review):
        rows.append((f"{(model := own or model)}: {measure}", base, change))
    notes = [*facts.unchecked(review.unchecked), *summary(review)]
    write_review_page(
        path,
        base=review.names[0],
        change=review.names[1],
        status=review.status,
        headline=headline(review),
        faults=[
            _fault(standing, entry, sides if place < MOST_RUNS else None)
            for place, (standing, entry) in enumerate(entries)
        ],
        behaviour=rows,
        unreached=[
            (one.file + " (removed)" * (one.side == BASE), one.ranges) for one in review.not_reached
        ],
        notes=[(label, text) for label, text in notes if text],
        command=command,
    )


def _fault(standing: Standing, entry: Entry, sides: Sides | None) -> ReviewedFault:
    finding, runs = entry.finding, None
    if sides and entry.document:
        with suppress(InputError):  # One side lacks what the scenario needs.
            runs = _run(sides[0], entry.document), _run(sides[1], entry.document)
    return ReviewedFault(
        standing=standing.value,
        kind=finding.kind,
        message=finding.message,
        source=facts.blamed(finding),
        replay=entry.replay or "",
        reaches=reaches(entry),
        runs=runs,
    )


def _run(side: Side, case: Document) -> watching.Side:
    with side.in_force():
        run = run_side(parse(side.own(case)), Options(side.engine))

    def replay(watcher: Watcher) -> None:
        with side.in_force():
            run.replay(watcher)

    return replace(run, replay=replay)
