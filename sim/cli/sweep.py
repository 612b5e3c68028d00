"""The `sweep` command runs a scenario at every point of a grid."""

import json
import os
from pathlib import Path
from typing import Any

import click

import sim
from sim.atomic import atomic_text
from sim.cli import shared
from sim.cli.outputs import require_outputs, write_errors, writing
from sim.cli.shared import option
from sim.engines.real.child import fingerprint
from sim.errors import CannotCheck
from sim.faults.plugins import loaded_plugins
from sim.report.console import as_plain_text, progress_bar
from sim.report.sweep import as_csv, sweep_report
from sim.search import sweep as sweeping
from sim.search.journal import Journal
from sim.search.runner import connector_of, engine_named
from sim.search.workers import open_workers

FORMATS = ("table", "csv", "json")


@click.command()
@click.argument("scenario")
@click.option(
    "--grid",
    "axes",
    multiple=True,
    required=True,
    metavar="KEY=VALUES",
    help="An axis, such as design.zeroing=never,always or seed=1..8. May be repeated.",
)
@shared.patch_options
@shared.workload_options
@click.option("--format", "form", type=click.Choice(FORMATS), help="By default, as --out ends.")
@option("--out FILE", "Write the rows here.")
@option(
    "--journal FILE",
    "Keep finished rows here. By default a hidden file does, until the sweep is done.",
)
@shared.search_options
def sweep(scenario: str, axes: tuple[str, ...], engine: str, as_json: bool, **options: Any) -> int:
    """Run SCENARIO at every point of a grid. After a crash, the same command goes on.

    Values have commas between them, 1..8 and 16..64..16 are ranges, and lists and tables go in one
    TOML list. A grid has at most 20,000 points. Values that do not go together give an error row,
    which counts as unchecked. The exit status is that of the worst row.

    Finished rows go to a journal, which holds until the scenario, its trace, a plugin or vLLM
    changes. With --journal it is kept, so that a wider grid runs only its new points.

    --json gives keys, resumed and rows. A row has its settings, outcome and message, and the
    status, groups, findings, stats, not_checked and unchecked of its run.
    """
    out, form, kept = options["out"], options["form"], options["journal"]
    overrides = shared.take_overrides(options)
    points = sweeping.load_points(scenario, overrides, sweeping.parse_grid(axes), engine)
    loaded = [point.scenario for point in points if point.scenario]
    inputs = {name for one in loaded for name in one.input_files}
    command = axes, overrides, engine, [name for name, _ in loaded_plugins()]
    place = _hidden_journal(scenario, out, command) if kept is None else Path(kept)
    require_outputs([out, place], inputs)
    expected = sweeping.expected_outcomes(scenario, overrides)
    project = engine_named(engine).project
    judged = [engine_named(engine).code().version, fingerprint(project) if project else "", engine]
    release = " ".join(filter(None, [sim.__version__, *judged, connector_of(engine)]))
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:
        journal = Journal(place)
        progress = shared.stage(bar, "runs")
        try:
            rows, resumed = sweeping.sweep(points, engine, release, workers, journal, progress)
        except KeyboardInterrupt:
            shared.note(f"{place} keeps {len(journal.cells):,} rows; the same command goes on")
            raise
    if all(row["status"] == sweeping.ERROR for row in rows):
        if kept is None:
            journal.remove()
        ran = next(row for point, row in zip(points, rows, strict=True) if point.scenario)
        raise CannotCheck("no point of the grid could run", ran["message"])
    head = {"version": shared.JSON_VERSION, "scenario": loaded[0].name, "resumed": resumed}
    whole = {**head, "keys": list(points[0].settings), "rows": rows}
    if resumed:
        shared.note(f"{resumed:,} of {len(rows):,} rows are from {place}")
    if out is not None:
        suffix = Path(out.removesuffix(".gz")).suffix.lower().lstrip(".")
        with writing(), atomic_text(Path(out)) as file:
            file.write(_text(whole, form or (suffix if suffix in FORMATS else "table")))
    if form and out is None and not as_json:
        print(_text(whole, form), end="")
    else:
        shared.report(as_json, whole, sweep_report(rows))
    if kept is None and not write_errors():
        journal.remove()
    return sweeping.exit_status(rows, expected)


def _hidden_journal(scenario: str, out: str | None, command: object) -> Path:
    """A sweep removes it at the end, so no other command may get the same one."""
    digests = sweeping.fingerprint(scenario, out), sweeping.fingerprint(scenario, out, command)
    stored, own = (Path(out or "").parent / f".kvsan-sweep-{one[:12]}.jsonl" for one in digests)
    return stored if os.path.exists(stored) else own  # 0.1.0 left the command out of the name.


def _text(whole: dict[str, Any], form: str) -> str:
    if form == "table":
        return as_plain_text(sweep_report(whole["rows"]))
    return as_csv(whole["rows"]) if form == "csv" else json.dumps(whole, indent=2) + "\n"
