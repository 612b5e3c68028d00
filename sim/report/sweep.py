"""This module gives a sweep's rows as a table, or as CSV."""

import csv
import json
from dataclasses import fields
from io import StringIO
from typing import Any

from rich.text import Text

from sim.report.console import BLANK, NOTE_WIDTH, Field, Report, printable, styled, table
from sim.report.terminal import style_of
from sim.result import Stats
from sim.search.sweep import Cell
from sim.status import Status, Unchecked

_RAN = (Status.CLEAN, Status.FINDINGS, Status.UNCHECKED)
_SHOWN = {
    "steps": "steps",
    "finished": "requests_finished",
    "preempted": "preemptions",
    "peak blocks": "peak_blocks_used",
    "hit rate": "prefix_hit_rate",
    "zeroed": "pages_zeroed",
    "ring slots": "ring_slots",
}


def sweep_report(rows: list[Cell]) -> Report:
    """A count that is 0 in every row gets no column."""
    shown = {head: name for head, name in _SHOWN.items() if any(r["stats"].get(name) for r in rows)}
    reasons: dict[str, int] = {}
    lines: list[list[str | Text]] = []
    notes = [_notes(row) for row in rows if row["status"] in _RAN]
    always = [note for note in next(iter(notes), []) if all(note in own for own in notes)]
    for row in rows:
        outcome, ran = row["outcome"], row["status"] in _RAN
        for note in _notes(row) if ran else [row["message"] or ""]:
            if note not in always:
                outcome += f" [{reasons.setdefault(note, len(reasons) + 1)}]"
        counts = (_count(row["stats"][name]) if ran else "" for name in shown.values())
        values = map(_text, row["settings"].values())
        lines.append([*values, styled(outcome, style_of(row["status"])), *counts])
    yield from table([*rows[0]["settings"], "outcome", *shown], lines)
    is_faulty = any(row["findings"] for row in rows)
    if reasons or always or is_faulty:
        yield BLANK
    if is_faulty:
        yield Field("note", "a faulty run is counted up to its first finding", NOTE_WIDTH)
    yield from (Field("note", f"in every run, {note}", NOTE_WIDTH) for note in always)
    yield from (Field(f"[{n}]", styled(reason), NOTE_WIDTH) for reason, n in reasons.items())


def as_csv(rows: list[Cell]) -> str:
    names, text = [field.name for field in fields(Stats)], StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        [*map(_inert, rows[0]["settings"]), "outcome", *names, "message", "not_checked"]
    )
    for row in rows:
        values = (_inert(v) if isinstance(v, str) else _text(v) for v in row["settings"].values())
        counts = (row["stats"].get(name, "") for name in names)
        words = map(_inert, (row["message"] or "", "; ".join(row["not_checked"])))
        writer.writerow([*values, row["outcome"], *counts, *words])
    return text.getvalue()


def _notes(row: Cell) -> list[str]:
    """Say what a run did not check, with advice for the part that was asked for."""
    asked = {entry["what"]: Unchecked(**entry) for entry in row["unchecked"]}
    return [f"not checked: {asked.get(what, what)}" for what in row["not_checked"]]


def _count(value: float) -> str:
    return f"{value:.1%}" if isinstance(value, float) else f"{value:,}"


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _inert(text: str) -> str:
    """Quote a text that a spreadsheet would take for a formula."""
    text = printable(text)
    return f"'{text}" if text[:1] in ("=", "+", "-", "@") else text
