"""The `fuzz` command searches random cases for faults."""

from math import inf
from pathlib import Path
from typing import Any

import click
from click import IntRange

import sim
from sim.atomic import require_folder
from sim.cli import shared
from sim.cli.outputs import require_outputs, write_errors
from sim.cli.search_forms import SearchForms, search_form_options
from sim.cli.shared import option
from sim.report.console import progress_bar
from sim.report.facts import counted
from sim.report.fuzzing import fuzzing_junit, fuzzing_markdown, fuzzing_report
from sim.search.failures import known_failures
from sim.search.fuzz import Fuzzer
from sim.search.runner import engine_named
from sim.search.space import load_base, space_around
from sim.search.workers import open_workers
from sim.status import Exit

DEFAULT_SECONDS = 30


@click.command()
@click.argument("scenario", required=False)
@shared.patch_options
@option(
    "--seconds N",
    f"How long to search. The default is {DEFAULT_SECONDS}, unless --cases is given.",
    shared.SECONDS,
)
@option("--cases N", "Stop after N cases.", IntRange(1))
@option("--max-failures N", "Stop after N causes.", IntRange(1))
@option("--seed N", "Another seed gives other cases.", int, default=0)
@option(
    "--out DIR",
    "Where each failure goes, as a shrunk scenario.",
    default="kvsan-failures",
    show_default=True,
)
@option(
    "--known PATH",
    "A failing scenario, or a folder of them, whose cause is only counted. May be repeated.",
    multiple=True,
)
@shared.search_options
@search_form_options
def fuzz(scenario: str | None, engine: str, out: str, seed: int, **options: Any) -> int:
    """Search random cases for faults, and shrink each one found.

    SCENARIO keeps its groups, design and kernel, and --set keeps a key. All else varies.
    """
    overrides, cases = shared.take_overrides(options), options["cases"]
    if scenario is None and (overrides["fixed"] or overrides["variant"]):
        raise sim.InputError("--fixed and --variant need a SCENARIO")
    base = None if scenario is None else load_base(scenario, **overrides)
    space = space_around(base, overrides["settings"], engine)
    forms = SearchForms(options)
    require_folder(Path(out))
    require_outputs([forms.junit], [*(base.input_files if base else ()), *options["known"]])
    version, folder = engine_named(engine).code()
    name = f"{engine} {version}".strip()
    seconds = options["seconds"] or (inf if cases else DEFAULT_SECONDS)
    fuzzer = Fuzzer(space, seed, Path(out), known_failures(options["known"], engine, shared.note))
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:

        def progress() -> None:
            stage = f"{fuzzer.total.cases:,} cases, {counted(len(fuzzer.failures), 'failure')}"
            if bar and cases:
                bar(stage, fuzzer.total.cases, cases)
            elif bar:
                bar(f"{stage}; seconds", int(fuzzer.seconds), int(seconds))

        fuzzer.run(workers, seconds, cases, options["max_failures"], progress)
    write_errors().extend(fuzzer.write_errors)
    told = fuzzer, name, folder, workers.size, (program := shared.program_to_share())
    forms.report(
        {"engine": name, "vllm_path": folder, **fuzzer.to_json()},
        fuzzing_report(*told),
        lambda: fuzzing_markdown(*told),
        lambda: fuzzing_junit(fuzzer, program),
    )
    if fuzzer.interrupted:
        return Exit.INTERRUPTED
    return Exit.FAULT if fuzzer.failures else Exit.UNCHECKED if fuzzer.unchecked else Exit.OK
