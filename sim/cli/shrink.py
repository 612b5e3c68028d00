"""The `shrink` command reduces a failing run to a few requests."""

from pathlib import Path
from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.outputs import require_outputs, writing
from sim.report.console import open_console, progress_bar
from sim.report.words import counted
from sim.status import Exit, exit_of_variation


@click.command()
@click.argument("scenario")
@shared.patch_options
@shared.workload_options
@click.option("--out", metavar="FILE", help="The scenario to write. By default NAME-shrunk.toml.")
@click.option("--export-trace", metavar="FILE", help="Also write a trace for `vllm bench serve`.")
@click.option(
    "--seconds",
    type=shared.SECONDS,
    default=300,
    show_default=True,
    metavar="N",
    help="After this, write the smallest so far.",
)
@shared.engine_option
@shared.set_option
@shared.plugin_option
@shared.json_option
def shrink(scenario: str, engine: str, seconds: float, as_json: bool, **options: Any) -> int:
    """Reduce a failing SCENARIO or trace to a few requests with the same finding."""
    from sim.config.load import parse
    from sim.report.fuzzing import print_shrunk
    from sim.search import shrink as shrinking
    from sim.search.export import export_trace
    from sim.search.failures import describe_failure, write_failure

    out, trace = options.pop("out"), options.pop("export_trace")
    loaded = sim.load(scenario, **options)
    path = Path(f"{Path(scenario).stem}-shrunk.toml" if out is None else out)
    require_outputs([path, trace], loaded.input_files)
    with progress_bar() as bar:

        def progress(runs: int, requests: int) -> None:
            if bar:
                bar(f"{counted(requests, 'request')} left; runs", runs, runs)

        shrunk = shrinking.shrink(loaded, engine, seconds, progress)
    failure, export = describe_failure(path, shrunk.document, shrunk.symptom, engine), None
    with writing():
        write_failure(failure, engine)
    if trace and not failure.requests:
        shared.note("it fails at start-up, so there are no requests to export")
    elif trace:
        with writing():
            export = export_trace(Path(trace), parse(shrunk.document), loaded.workload.step_ms)
    expected = loaded.expect.outcomes if engine == "builtin" else ()
    status = exit_of_variation([shrunk.symptom.kind], expected, unchecked=False)
    status = Exit.INTERRUPTED if shrunk.interrupted else status
    if as_json:
        kept = ("kind", "scenario", "document", "message", "remedy", "requests")
        about = {name: value for name, value in failure.to_json().items() if name in kept}
        about |= shrunk.sizes | {"runs": shrunk.runs, "complete": shrunk.complete}
        about["export"] = {"trace": trace, **export._asdict()} if export else None
        shared.print_json({"version": shared.JSON_VERSION, **about})
    else:
        print_shrunk(open_console(), shrunk, failure, export, engine, shared.program_to_share())
    return status
