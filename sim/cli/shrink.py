"""`shrink`."""

from pathlib import Path
from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.outputs import require_outputs, writing
from sim.report.console import open_console, print_command, print_field, progress_bar, styled
from sim.report.terminal import print_finding
from sim.report.words import counted
from sim.result import Result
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
    from sim.report.fuzzing import print_replay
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
    sizes = _size(shrunk.before), _size(shrunk.after) | {"requests": failure.requests}
    if as_json:
        kept = ("kind", "scenario", "document", "message", "remedy", "requests")
        about = {name: value for name, value in failure.to_json().items() if name in kept}
        about |= {"before": sizes[0], "after": sizes[1]}
        about |= {"runs": shrunk.runs, "complete": shrunk.complete}
        about["export"] = {"trace": trace, **export._asdict()} if export else None
        shared.print_json({"version": shared.JSON_VERSION, **about})
        return status
    console = open_console()
    if shrunk.after:
        print_finding(console, shrunk.after.findings[0])
    else:
        console.print(styled("error[crash]", "bold red", f": {failure.message}"), end="\n\n")
    before, after = (", ".join(counted(n, what[:-1]) for what, n in s.items()) for s in sizes)
    change = f"from {before} to {after}" if before else f"to {after}"
    unfinished = "" if shrunk.complete else "; it was stopped before the end"
    print_field(
        console, "shrunk", styled(f"{change}, in {counted(shrunk.runs, 'run')}{unfinished}")
    )
    if failure.remedy:
        print_field(console, "mended by", styled(failure.mended_by))
    print_replay(console, failure, engine, shared.program_to_share())
    if export:
        print_command(console, "on vLLM", export.command)
        pool = shrunk.document["config"]["num_blocks"]
        note = f"the server needs the scenario's settings, and --num-gpu-blocks-override {pool}"
        print_field(console, "note", styled(note))
        if export.lost:
            lost = f"a trace cannot hold {', '.join(export.lost)}, so it may not show the fault"
            print_field(console, "left out", styled(lost))
    return status


def _size(result: Result | None) -> dict[str, int]:
    return {"requests": result.stats.requests_total, "steps": result.stats.steps} if result else {}
