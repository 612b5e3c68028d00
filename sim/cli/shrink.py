"""The `shrink` command reduces a failing run to a few requests."""

import os
from itertools import chain, count
from pathlib import Path
from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.outputs import require_outputs, writing
from sim.cli.shared import option
from sim.config.load import parse
from sim.report.console import progress_bar
from sim.report.facts import counted
from sim.report.fuzzing import shrinking_report
from sim.search import shrink as shrinking
from sim.search.export import export_trace
from sim.search.failures import describe_failure, write_failure
from sim.status import Exit, exit_of_variation


@click.command()
@click.argument("scenario")
@shared.patch_options
@shared.workload_options
@option("--out FILE", "The scenario to write. By default NAME-shrunk.toml, numbered if it exists.")
@option("--export-trace FILE", "Also write a trace for `vllm bench serve`.")
@option(
    "--seconds N",
    "After this, write the smallest so far.",
    shared.SECONDS,
    default=300,
    show_default=True,
)
@shared.engine_option
@shared.set_option
@shared.plugin_option
@shared.json_option
def shrink(scenario: str, out: str | None, engine: str, seconds: float, **options: Any) -> int:
    """Reduce a failing SCENARIO or trace to a few requests with the same finding.

    It takes away requests and keys, and lowers lengths, the pool and the scheduler's settings.
    Groups, design and kernel stay. A change is kept if the run has the same kind of finding and the
    same fix, and grows no longer than 12 steps or than it was. Given the time to finish, a scenario
    always shrinks to the same file. It exits as the scenario's own run would, and a run that does
    not fail is bad input.

    An exported trace keeps lengths, times of arrival and shared prefixes, but no priorities,
    aborts, adapters, salts, media or acceptance of drafts. A live server's steps do not keep to
    those times exactly.

    --json gives kind, message, scenario, remedy, requests, the sizes before and after, runs,
    complete and export.
    """
    loaded, trace = sim.load(scenario, **shared.take_overrides(options)), options["export_trace"]
    require_outputs([_target(scenario, out), trace], loaded.input_files)
    with progress_bar() as bar:

        def progress(runs: int, requests: int) -> None:
            shared.stage(bar, f"{counted(requests, 'request')} left; runs")(runs, runs)

        shrunk = shrinking.shrink(loaded, engine, seconds, progress)
    path = _target(scenario, out)  # Another shrink may have taken the default name by now.
    failure, export = describe_failure(path, shrunk.document, shrunk.symptom, engine), None
    with writing():
        write_failure(failure, engine)
    if trace and not failure.requests:
        shared.note("it fails at start-up, so there are no requests to export")
    elif trace:
        with writing():
            export = export_trace(Path(trace), parse(shrunk.document), loaded.workload.step_ms)
    kept = ("kind", "scenario", "document", "message", "remedy", "requests")
    about = {name: value for name, value in failure.to_json().items() if name in kept}
    about |= shrunk.sizes | {"runs": shrunk.runs, "complete": shrunk.complete}
    about["export"] = {"trace": trace, **export._asdict()} if export else None
    report = shrinking_report(shrunk, failure, export, engine, shared.program_to_share())
    shared.report(options["as_json"], about, report)
    if shrunk.interrupted:
        return Exit.INTERRUPTED
    expected = loaded.expect.outcomes if engine == "builtin" else ()
    return exit_of_variation([shrunk.symptom.kind], expected, unchecked=False)


def _target(scenario: str, out: str | None) -> Path:
    """Only a file that the user names is replaced. The default is a name that no file has."""
    if out is not None:
        return Path(out)
    endings = chain([""], (f"-{number}" for number in count(2)))
    paths = (Path(f"{Path(scenario).stem}-shrunk{ending}.toml") for ending in endings)
    return next(path for path in paths if not os.path.lexists(path))
