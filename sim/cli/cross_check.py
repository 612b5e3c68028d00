"""`cross-check`: every bundled scenario on the kernels, faulty and fixed, in one table."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click

import sim
from sim.cli.shared import (
    AS_EXPECTED,
    DISAGREE,
    JSON_VERSION,
    NOT_AS_EXPECTED,
    device_option,
    json_option,
    kernels_option,
    plugin_option,
    print_json,
)
from sim.core.atomic import atomic_text, protect_inputs
from sim.core.textfile import require_rereadable
from sim.crosscheck.device import choose_target, describe
from sim.report.console import progress_bar
from sim.report.verdicts import Case, markdown
from sim.scenario.bundled import bundled_scenarios
from sim.scenario.document import read_document


@click.command("cross-check")
@click.argument("scenarios", metavar="[SCENARIO]...", nargs=-1)
@click.option("--out", metavar="FILE", help="Also write the table to FILE, as Markdown.")
@device_option
@kernels_option
@plugin_option
@json_option
def cross_check(
    scenarios: tuple[str, ...], out: str | None, device: str, kernels: str, as_json: bool
) -> int:
    """Cross-check each SCENARIO and its variants, faulty and fixed. By default, all bundled."""
    runs = [run for source in scenarios or bundled_scenarios() for run in _runs(source)]
    setting = describe(choose_target(device, kernels)) | {"kvsan": sim.__version__}
    with ExitStack() as stack:
        if out is not None:  # A bad path is refused before the work, not after it.
            for scenario, _, _ in runs:
                protect_inputs(out, scenario.input_files)
            file = stack.enter_context(atomic_text(Path(out)))
        cases = []
        with progress_bar() as progress:
            for scenario, variant, fixed in runs:
                cases.append(Case(_checked(scenario, device, kernels), variant, fixed))
                if progress:
                    progress("runs", len(cases), len(runs))
        table = markdown(setting, cases)
        if out is not None:
            file.write(table)
    if as_json:
        print_json({"version": JSON_VERSION, **setting, "rows": [case.to_json() for case in cases]})
    else:
        print(table, end="")
    if any(case.check.verdict == "disagree" for case in cases):
        return DISAGREE
    return NOT_AS_EXPECTED if any(case.miss for case in cases) else AS_EXPECTED


def _checked(scenario: sim.Scenario, device: str, kernels: str) -> sim.Result:
    """A stray write shows in numbers only once something reads it, so such a run goes on."""
    run = partial(sim.run, scenario, cross_check=True, device=device, kernels=kernels)
    result = run()
    unread = result.cross_check and result.cross_check.verdict == "latent"
    is_write = {finding.kind for finding in result.findings} <= {"wild-write", "pool-accounting"}
    return run(keep_going=True) if unread and is_write else result


def _runs(source: str) -> list[tuple[sim.Scenario, str | None, bool]]:
    written = sim.load(source)
    require_rereadable(written.workload.trace)
    has_fix = written.path and not written.recorded and "fix" in read_document(Path(written.path))
    return [
        (sim.load(source, variant=variant, fixed=fixed), variant, fixed)
        for variant in (None, *written.variants)
        for fixed in ((False, True) if has_fix else (False,))
    ]
