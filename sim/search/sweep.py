"""Run a scenario at every point of a grid."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from hashlib import blake2b
from itertools import product
from math import prod
from typing import Any

from sim.config.load import load
from sim.config.overrides import parse_setting
from sim.config.schema import Scenario
from sim.errors import InputError, excerpt
from sim.faults.plugins import loaded_plugins
from sim.search.designs import require_followed
from sim.search.journal import Journal
from sim.search.runner import run
from sim.search.workers import Workers, in_order
from sim.status import Exit, exit_of_variation, worst
from sim.textfile import require_rereadable
from sim.workload.reading import USUAL_ARRIVAL_RATE

Cell = dict[str, Any]
Grid = dict[str, list[Any]]

MAX_CELLS = 20_000
_RANGE = re.compile(r"(-?\d{1,18})\.\.(-?\d{1,18})(?:\.\.(\d{1,18}))?")

ERROR = "error"
"""This is the status of a point that could not run."""
_LISTS = ("groups", "findings", "not_checked", "unchecked")


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]
    scenario: Scenario | None
    error: str = ""
    """It says why these values do not go together."""


def parse_grid(axes: Iterable[str]) -> Grid:
    """Values are a TOML list, or have commas between them; A..B and A..B..STEP include B."""
    grid: dict[str, list[Sequence[Any]]] = {}
    for axis in axes:
        key, equals, values = (part.strip() for part in axis.partition("="))
        if not (key and equals and values):
            raise _bad(axis, "write KEY=VALUES, as in config.speculative.k=1..8")
        if key in grid:
            raise _bad(axis, "this key is already in the grid")
        grid[key] = _axis_values(axis, values)
    cells = prod(sum(map(len, parts)) for parts in grid.values())
    if cells > MAX_CELLS:
        raise InputError(f"--grid: that is {cells:,} runs; the limit is {MAX_CELLS:,}")
    return {key: [value for part in parts for value in part] for key, parts in grid.items()}


def _axis_values(axis: str, values: str) -> list[Sequence[Any]]:
    if values[0] in "[{":
        listed = parse_setting(f"list={values}")[1]
        if not (isinstance(listed, list) and listed):
            raise _bad(axis, "lists and tables go in one TOML list, as in [{k = 1}, {k = 2}]")
        return [listed]
    parts: list[Sequence[Any]] = []
    for word in (word.strip() for word in values.split(",")):
        if match := _RANGE.fullmatch(word):
            first, last, stride = int(match[1]), int(match[2]), int(match[3] or 1)
            if last < first or not stride:
                raise _bad(axis, f"the range {word} is empty")
            parts.append(range(first, last + 1, stride))
        elif word:
            parts.append([parse_setting(f"value={word}")[1]])
        else:
            raise _bad(axis, "a value is missing between its commas")
    return parts


def _bad(axis: str, cause: str) -> InputError:
    return InputError(f"--grid {excerpt(axis)}: {cause}")


def load_points(source: str, overrides: Mapping[str, Any], grid: Grid, engine: str) -> list[Point]:
    """A value that is bad at every point is bad input. One that is bad at some gives error rows."""
    points: list[Point] = []
    working: set[tuple[str, int]] = set()
    for places in product(*(range(len(values)) for values in grid.values())):
        settings = {key: grid[key][place] for key, place in zip(grid, places, strict=True)}
        try:
            scenario = load(source, **{**overrides, "settings": overrides["settings"] | settings})
        except InputError as error:
            points.append(Point(settings, None, str(error)))
            continue
        require_followed(scenario.settings, engine)
        points.append(Point(settings, _with_absolute_trace(scenario)))
        working.update(zip(grid, places, strict=True))
    if not working:
        raise InputError(points[0].error)
    for key, values in grid.items():
        for value in (value for place, value in enumerate(values) if (key, place) not in working):
            cause = next(point.error for point in points if point.settings[key] is value)
            raise InputError(f"--grid {key}={excerpt(value)}: {cause}")
    return points


def sweep(
    points: list[Point],
    engine: str,
    release: str,
    workers: Workers,
    journal: Journal,
    progress: Callable[[int, int], None],
) -> tuple[list[Cell], int]:
    """Return the rows, and how many the journal had. `release` names the code that runs."""
    digests = [_digest(point.scenario, release) if point.scenario else "" for point in points]
    resumed = sum(digest in journal.cells for digest in digests)
    due = {
        digest: point.scenario
        for digest, point in zip(digests, points, strict=True)
        if point.scenario and digest not in journal.cells
    }
    cells = in_order(workers, _run_cell, ((scenario, engine) for scenario in due.values()))
    for done, (digest, cell) in enumerate(zip(due, cells, strict=True), start=1):
        journal.add(digest, cell)
        progress(len(points) - len(due) + done, len(points))
    rows = [
        {"settings": point.settings, **(journal.cells[digest] if digest else _error(point.error))}
        for digest, point in zip(digests, points, strict=True)
    ]
    return rows, resumed


def expected_outcomes(source: str, overrides: Mapping[str, Any]) -> set[str]:
    """Return what the scenario's author expects of it, before the grid changes anything."""
    with suppress(InputError):  # The overrides may be valid only together with the grid's values.
        return load(source, **overrides).expect.outcomes
    return set()


def exit_status(rows: list[Cell], expected: set[str]) -> Exit:
    """A point that could not run was not looked at."""
    exits = []
    for row in rows:
        kinds = [finding["kind"] for finding in row["findings"]] or [row["status"]]
        judged = exit_of_variation(kinds, expected, bool(row["unchecked"]))
        exits.append(Exit.UNCHECKED if row["status"] == ERROR else judged)
    return worst(exits)


def fingerprint(*things: object) -> str:
    return blake2b(repr(things).encode(), digest_size=12).hexdigest()


def _run_cell(job: tuple[Scenario, str]) -> Cell:
    scenario, engine = job
    try:
        result = run(scenario, engine=engine)
    except InputError as error:
        return _error(str(error))
    whole = result.to_json()
    message = result.findings[0].message if result.findings else result.refusal
    kept = {name: whole[name] for name in ("status", "stats", *_LISTS)}
    return {"outcome": result.outcome, "message": message, **kept}


def _error(message: str) -> Cell:
    empty: Cell = {"stats": {}} | {name: [] for name in _LISTS}
    return {"outcome": ERROR, "message": message, "status": ERROR, **empty}


def _digest(scenario: Scenario, release: str) -> str:
    """Without a trace or a key added since 0.1.0, it is the digest in that version's journals."""
    workload, trace = scenario.workload, None
    with suppress(OSError):
        stat = os.stat(workload.trace or "")
        trace = stat.st_size, stat.st_mtime_ns, workload.arrival_rate, workload.tokens_per_media
    workload = replace(workload, arrival_rate=workload.arrival_rate or USUAL_ARRIVAL_RATE)
    known_by = replace(scenario, workload=workload), trace, release, loaded_plugins()
    return fingerprint(*known_by, *_later_keys(scenario))


def _later_keys(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the keys that are set, and that the repr leaves out."""
    if isinstance(node, tuple):
        for index, entry in enumerate(node):
            yield from _later_keys(entry, f"{path}.{index}")
    for key in fields(node) if is_dataclass(node) else ():
        value = getattr(node, key.name)
        if key.repr:
            yield from _later_keys(value, f"{path}.{key.name}")
        elif key.compare and value != key.default:
            yield f"{path}.{key.name}", value


def _with_absolute_trace(scenario: Scenario) -> Scenario:
    """A cluster's workers start in another folder."""
    if not (trace := scenario.workload.trace):
        return scenario
    require_rereadable(trace)
    return replace(scenario, workload=replace(scenario.workload, trace=os.path.abspath(trace)))
