"""The `run` and `audit` commands judge one run."""

from pathlib import Path
from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.forms import Forms, command_to_share, form_options
from sim.cli.outputs import write_errors
from sim.cli.shared import option
from sim.errors import WriteError
from sim.report.console import progress_bar
from sim.result import Result
from sim.search.runner import DIFFS, Options, audit_in_its_place
from sim.status import Status

_RAN_CLEAN = "scheduled afresh, these requests run clean; what follows is about the recorded steps"
_checking_options = shared.together(
    shared.set_option,
    shared.plugin_option,
    option("--keep-going", "Go on after the first faulty step."),
    shared.cross_check_option,
    shared.device_option,
    shared.kernels_option,
    shared.json_option,
    form_options,
)


@click.command()
@click.argument("scenario")
@shared.patch_options
@shared.workload_options
@shared.engine_option
@click.option(
    "--diff",
    type=click.Choice(DIFFS),
    help="Also show the first step at which the two engines differ.",
)
@option("--record FILE", "Write the steps to FILE.json, or FILE.jsonl.")
@option("--events FILE", "Write the event stream to FILE.jsonl, for audit.")
@option(
    "--compare design.KEY",
    "Run under every policy for this key, and print one table of outcomes and costs.",
)
@_checking_options
def run(scenario: str, compare: str | None, **options: Any) -> int:
    """Run SCENARIO, a bundled name or a TOML or JSON file, under the sanitizer."""
    overrides, forms = shared.take_overrides(options), Forms(options)
    if compare is not None:
        return _compare(scenario, compare, overrides, options, forms)
    loaded = sim.load(scenario, **overrides)
    forms.prepare(loaded.input_files, options["record"], options["events"])
    try:
        with progress_bar() as progress:
            if forms.draws:
                from sim.report.page.subjects import run_side, with_other_design

                chosen = Options(progress=progress, **options)
                own = run_side(loaded, chosen)
                sides = (
                    with_other_design(own, loaded, scenario, overrides, chosen)
                    if forms.html
                    else []
                )
                forms.draw(own, sides, loaded.description)
                result = own.result
            else:
                result = sim.run(loaded, progress=progress, **options)
    except WriteError as error:
        if not isinstance(error.result, Result):
            raise
        result = error.result
        write_errors().append(str(error))
    if (options["record"] or options["events"]) and result.status is Status.REFUSED:
        shared.note("a refused run has no steps, so nothing was recorded")
    if not _may_fix_it(overrides) and (
        audited := audit_in_its_place(loaded, result, Options(**options))
    ):
        shared.note(_RAN_CLEAN)
        result = _draw_audit(scenario, None, options, forms) if forms.draws else audited
    return _report(result, forms, loaded.path)


@click.command()
@click.argument("recording")
@_checking_options
def audit(recording: str, settings: dict[str, Any], **options: Any) -> int:
    """Check RECORDING, which holds any engine's steps or events, without scheduling anything."""
    forms = Forms(options)
    with progress_bar() as progress:
        if forms.draws:
            result = _draw_audit(recording, settings, options | {"progress": progress}, forms)
        else:
            result = sim.audit(recording, settings=settings, progress=progress, **options)
    return _report(result, forms, None)


def _draw_audit(recording: str, settings: Any, options: dict[str, Any], forms: Forms) -> Result:
    from sim.report.page.subjects import audit_side

    forms.prepare([recording])
    side = audit_side(Path(recording), settings, Options(**options))
    forms.draw(side, [side], "The file's steps, as they stand.")
    return side.result


def _report(result: Result, forms: Forms, scenario_path: str | None) -> int:
    if click.get_current_context().params["device"] != "auto" and not result.cross_check:
        shared.note("no kernel ran: --device says only where --cross-check would")
    if forms.as_json:
        shared.print_json(result.to_json())
    elif forms.markdown:
        from sim.report.markdown import result_markdown

        print(result_markdown(result, command_to_share(), scenario_path))
    else:
        from sim.report.terminal import result_report

        forms.show(result_report(result, command_to_share()))
    return result.exit_status


def _may_fix_it(overrides: dict[str, Any]) -> bool:
    """Say whether the options change the engine, and not merely which requests it is given."""
    parts = {key.partition(".")[0] for key in overrides["settings"]}
    changed = overrides["fixed"] or overrides["variant"] or overrides["trace"]
    return bool(changed or parts & {"design", "config", "kernel", "worker"})


def _compare(
    scenario: str, key: str, overrides: dict[str, Any], options: dict[str, Any], forms: Forms
) -> int:
    from sim.report.comparison import comparison_markdown, comparison_report
    from sim.search.comparison import compare

    if forms.draws:
        raise sim.InputError("--compare makes many runs; leave out --html and --perfetto")
    if options["record"] or options["events"] or options["diff"] or options["engine"] != "builtin":
        raise sim.InputError(
            "--compare makes many runs on the built-in engine; leave out --record, --events, "
            "--diff and --engine"
        )
    kernels = {name: options[name] for name in ("cross_check", "device", "kernels")}
    with progress_bar() as progress:
        comparison = compare(scenario, key, overrides, progress=progress, **kernels)
    if forms.markdown:
        print(comparison_markdown(comparison, command_to_share()))
    else:
        shared.report(forms.as_json, comparison.to_json(), comparison_report(comparison))
    return comparison.exit_status
