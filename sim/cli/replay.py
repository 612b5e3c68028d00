"""`run` and `audit`."""

from typing import Any

import click

import sim
from sim.cli.outputs import require_outputs, write_errors
from sim.cli.pages import Pages, page_options
from sim.cli.shared import (
    checking_options,
    engine_option,
    format_option,
    note,
    patch_options,
    print_json,
    report,
    typed_command,
    wants_markdown,
    workload_options,
)
from sim.errors import WriteError
from sim.report.console import open_console, progress_bar
from sim.result import Result
from sim.search.runner import ENGINES, Options, audit_in_its_place


@click.command()
@click.argument("scenario")
@patch_options
@workload_options
@engine_option
@click.option(
    "--diff",
    type=click.Choice(ENGINES[1:]),
    help="Also show the first step at which the two engines differ.",
)
@click.option("--record", metavar="FILE", help="Write the steps to FILE.json, or FILE.jsonl.")
@click.option("--events", metavar="FILE", help="Write the event stream to FILE.jsonl, for audit.")
@click.option(
    "--compare",
    "key",
    metavar="design.KEY",
    help="Run under every policy for this key, and print one table of outcomes and costs.",
)
@checking_options
@format_option
@page_options
def run(scenario: str, key: str | None, as_json: bool, **options: Any) -> int:
    """Run SCENARIO, a bundled name or a TOML or JSON file, under the sanitizer."""
    for_loading = ("fixed", "variant", "settings", "trace", "limit", "seed")
    overrides = {name: options.pop(name) for name in for_loading}
    markdown = wants_markdown(options, as_json)
    pages = Pages.asked_in(options)
    if key is not None and pages:
        raise sim.InputError("--compare makes many runs; leave out --html and --perfetto")
    if key is not None:
        return _compare(scenario, key, overrides, options, as_json, markdown)
    loaded = sim.load(scenario, **overrides)
    require_outputs([options["record"], options["events"]], loaded.input_files)
    with progress_bar() as progress:
        try:
            if pages:
                result = pages.of_run(loaded, scenario, overrides, options | {"progress": progress})
            else:
                result = sim.run(loaded, progress=progress, **options)
        except WriteError as error:
            if not isinstance(error.result, Result):
                raise
            result = error.result
            write_errors().append(str(error))
    if (options["record"] or options["events"]) and result.status == "refused":
        note("a refused run has no steps, so nothing was recorded")
    if not _may_fix_it(overrides) and (
        audited := audit_in_its_place(loaded, result, Options(**options))
    ):
        note("scheduled afresh, these requests run clean; what follows is about the recorded steps")
        result = audited
        if pages:
            pages.of_audit(scenario, options | {"settings": None})
    status = report(result, as_json, markdown, loaded.path)
    if pages and not (as_json or markdown):
        pages.announce()
    return status


@click.command()
@click.argument("recording")
@checking_options
@format_option
@page_options
def audit(recording: str, as_json: bool, **options: Any) -> int:
    """Check RECORDING, which holds any engine's steps or events, without scheduling anything."""
    markdown = wants_markdown(options, as_json)
    pages = Pages.asked_in(options)
    with progress_bar() as progress:
        if pages:
            result = pages.of_audit(recording, {**options, "progress": progress})
        else:
            result = sim.audit(recording, progress=progress, **options)
    status = report(result, as_json, markdown)
    if pages and not (as_json or markdown):
        pages.announce()
    return status


def _may_fix_it(overrides: dict[str, Any]) -> bool:
    """Say whether the options change the engine, and not merely which requests it is given."""
    parts = {key.partition(".")[0] for key in overrides["settings"]}
    changed = overrides["fixed"] or overrides["variant"] or overrides["trace"]
    return bool(changed or parts & {"design", "config", "kernel", "worker"})


def _compare(
    scenario: str,
    key: str,
    overrides: dict[str, Any],
    options: dict[str, Any],
    as_json: bool,
    markdown: bool,
) -> int:
    from sim.search.comparison import compare

    if options["record"] or options["events"] or options["diff"] or options["engine"] != "builtin":
        raise sim.InputError(
            "--compare makes many runs on the built-in engine; leave out --record, --events, "
            "--diff and --engine"
        )
    kernels = {name: options[name] for name in ("cross_check", "device", "kernels")}
    with progress_bar() as progress:
        comparison = compare(scenario, key, overrides, progress=progress, **kernels)
    if as_json:
        print_json(comparison.to_json())
    elif markdown:
        from sim.report.markdown import comparison_markdown

        print(comparison_markdown(comparison, typed_command()))
    else:
        from sim.report.comparison import print_comparison  # rich's tables are slow to import.

        print_comparison(open_console(), comparison)
    return comparison.exit_status
