"""The `sweep` command runs a scenario at every point of a grid."""

import json
from io import StringIO
from pathlib import Path
from typing import Any

import click

import sim
from sim.atomic import atomic_text
from sim.cli import shared
from sim.cli.outputs import require_outputs, write_errors, writing
from sim.engines.vllm.install import vllm_fingerprint
from sim.errors import CannotCheck
from sim.report.console import open_console, plain_console, progress_bar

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
@click.option("--out", metavar="FILE", help="Write the rows here.")
@click.option(
    "--journal",
    metavar="FILE",
    help="Keep finished rows here. By default a hidden file does, until the sweep is done.",
)
@shared.engine_option
@shared.set_option
@shared.plugin_option
@shared.worker_options
@shared.json_option
def sweep(scenario: str, axes: tuple[str, ...], engine: str, as_json: bool, **options: Any) -> int:
    """Run SCENARIO at every point of a grid. After a crash, the same command goes on."""
    from sim.search import sweep as sweeping
    from sim.search.grid import parse_grid
    from sim.search.journal import Journal
    from sim.search.workers import open_workers

    out, form, kept = (options.pop(name) for name in ("out", "form", "journal"))
    jobs, cluster = options.pop("jobs"), options.pop("cluster")
    points = sweeping.load_points(scenario, options, parse_grid(axes))
    loaded = [point.scenario for point in points if point.scenario]
    inputs = {name for one in loaded for name in one.input_files}
    hidden = f".kvsan-sweep-{sweeping.fingerprint(scenario, out)[:12]}.jsonl"
    place = Path(out or "").parent / hidden if kept is None else Path(kept)
    require_outputs([out, place], inputs)
    expected = sweeping.expected_outcomes(scenario, options)
    release = f"{sim.__version__} {vllm_fingerprint() if engine == 'vllm' else engine}"
    with open_workers(jobs, cluster) as workers, progress_bar() as bar:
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
    if as_json:
        shared.print_json(whole)
    elif form and out is None:
        print(_text(whole, form), end="")
    else:
        from sim.report.sweep import print_sweep

        print_sweep(open_console(), rows)
    if kept is None and not write_errors():
        journal.remove()
    return sweeping.exit_status(rows, expected)


def _text(whole: dict[str, Any], form: str) -> str:
    from sim.report.sweep import as_csv, print_sweep

    if form != "table":
        return as_csv(whole["rows"]) if form == "csv" else json.dumps(whole, indent=2) + "\n"
    print_sweep(plain_console(text := StringIO()), whole["rows"])
    return text.getvalue()
