"""The `fuzz` command searches random cases for faults."""

from math import inf
from pathlib import Path
from typing import Any

import click

import sim
from sim.atomic import require_folder
from sim.cli import shared
from sim.cli.outputs import write_errors
from sim.engines.vllm.install import vllm_folder
from sim.report.console import open_console, print_command, progress_bar
from sim.report.words import counted
from sim.search.runner import trusted_vllm
from sim.status import Exit

DEFAULT_SECONDS = 30


@click.command()
@click.argument("scenario", required=False)
@shared.patch_options
@click.option(
    "--seconds",
    type=shared.SECONDS,
    metavar="N",
    help=f"How long to search. The default is {DEFAULT_SECONDS}, unless --cases is given.",
)
@click.option("--cases", type=click.IntRange(1), metavar="N", help="Stop after N cases.")
@click.option("--max-failures", type=click.IntRange(1), metavar="N", help="Stop after N causes.")
@click.option("--seed", type=int, default=0, metavar="N", help="Another seed gives other cases.")
@click.option(
    "--out",
    default="kvsan-failures",
    metavar="DIR",
    show_default=True,
    help="Where each failure goes, as a shrunk scenario.",
)
@click.option(
    "--known",
    multiple=True,
    metavar="PATH",
    help="A failing scenario, or a folder of them, whose cause is only counted. May be repeated.",
)
@shared.engine_option
@shared.set_option
@shared.plugin_option
@shared.worker_options
@shared.json_option
def fuzz(scenario: str | None, engine: str, out: str, as_json: bool, **options: Any) -> int:
    """Search random cases for faults, and shrink each one found.

    SCENARIO keeps its groups, design and kernel, and --set keeps a key. All else varies.
    """
    from sim.report.fuzzing import print_fuzzing
    from sim.search.failures import known_failures
    from sim.search.fuzz import Fuzzer
    from sim.search.space import load_base, space_around
    from sim.search.workers import open_workers

    overrides = {name: options[name] for name in ("fixed", "variant", "settings")}
    if scenario is None and (options["fixed"] or options["variant"]):
        raise sim.InputError("--fixed and --variant need a SCENARIO")
    base = None if scenario is None else load_base(scenario, **overrides)
    space = space_around(base, options["settings"], engine)
    require_folder(Path(out))
    name = f"vllm {trusted_vllm()}" if engine == "vllm" else engine
    folder = vllm_folder() if engine == "vllm" else None
    cases = options["cases"]
    seconds = options["seconds"] or (inf if cases else DEFAULT_SECONDS)
    known = known_failures(options["known"], engine, shared.note)
    fuzzer = Fuzzer(space, options["seed"], Path(out), known)
    with open_workers(options["jobs"], options["cluster"]) as workers, progress_bar() as bar:

        def progress() -> None:
            stage = f"{fuzzer.total.cases:,} cases, {counted(len(fuzzer.failures), 'failure')}"
            if bar and cases:
                bar(stage, fuzzer.total.cases, cases)
            elif bar:
                bar(f"{stage}; seconds", int(fuzzer.seconds), int(seconds))

        fuzzer.run(workers, seconds, cases, options["max_failures"], progress)
    write_errors().extend(fuzzer.write_errors)
    if as_json:
        head = {"version": shared.JSON_VERSION, "engine": name, "vllm_path": folder}
        shared.print_json(head | fuzzer.to_json())
    else:
        console = open_console()
        print_fuzzing(console, fuzzer, name, workers.size, shared.program_to_share())
        if folder:
            print_command(console, "vLLM from", folder)
    if fuzzer.interrupted:
        return Exit.INTERRUPTED
    return Exit.FAULT if fuzzer.failures else Exit.UNCHECKED if fuzzer.unchecked else Exit.OK
