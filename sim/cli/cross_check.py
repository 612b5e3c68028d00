"""The `cross-check` command runs scenarios on the kernels, faulty and fixed, for one table."""

from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

import sim
from sim.atomic import atomic_text
from sim.cli.outputs import require_outputs, writing
from sim.cli.shared import (
    JSON_VERSION,
    device_option,
    json_option,
    kernels_option,
    plugin_option,
    print_json,
)
from sim.config.bundled import bundled_scenarios
from sim.config.document import read_document
from sim.findings import FindingKind
from sim.replay.device import choose_target, describe
from sim.report.console import progress_bar
from sim.report.verdicts import Case, markdown
from sim.result import Verdict
from sim.status import worst
from sim.textfile import require_rereadable


class _Run(NamedTuple):
    scenario: sim.Scenario
    variant: str | None
    fixed: bool
    stated: frozenset[str]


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
    require_outputs([out], {name for run in runs for name in run.scenario.input_files})
    cases = []
    with progress_bar() as progress:
        for scenario, variant, fixed, stated in runs:
            cases.append(Case(_checked(scenario, device, kernels), variant, fixed, stated))
            if progress:
                progress("runs", len(cases), len(runs))
    table = markdown(setting, cases)
    if out is not None:
        with writing(), atomic_text(Path(out)) as file:
            file.write(table)
    if as_json:
        print_json({"version": JSON_VERSION, **setting, "rows": [case.to_json() for case in cases]})
    else:
        print(table, end="")
    return worst(case.exit_status for case in cases)


def _checked(scenario: sim.Scenario, device: str, kernels: str) -> sim.Result:
    """Cross-check a scenario. After a stray write the run goes on, so that a read can show it."""
    run = partial(sim.run, scenario, cross_check=True, device=device, kernels=kernels)
    result = run()
    unread = result.cross_check and result.cross_check.verdict == Verdict.LATENT
    is_write = set(result.kinds) <= {FindingKind.WILD_WRITE, FindingKind.POOL_ACCOUNTING}
    return run(keep_going=True) if unread and is_write else result


def _runs(source: str) -> list[_Run]:
    written = sim.load(source)
    require_rereadable(written.workload.trace)
    has_fix = written.path and not written.recorded and "fix" in read_document(Path(written.path))
    stated = frozenset(written.expect.outcomes)
    return [
        _Run(sim.load(source, variant=variant, fixed=fixed), variant, fixed, stated)
        for variant in (None, *written.variants)
        for fixed in ((False, True) if has_fix else (False,))
    ]
