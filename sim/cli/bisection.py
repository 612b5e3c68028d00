"""The `bisect` command names the release or commit that brought a fault in, or fixed it."""

from typing import Any

import click

import sim
from sim.cli import shared
from sim.cli.review import engine_of_sides, real_engine_option
from sim.report.console import Report, listed, progress_bar, title, to_paste
from sim.report.terminal import finding_report, status_title
from sim.search.bisection import Bisection, Bisector
from sim.search.review.sides import named
from sim.search.runner import real_engine, with_connector
from sim.status import Exit, Status
from sim.textfile import require_rereadable


@click.command()
@click.argument("scenario")
@click.argument("good")
@click.argument("bad")
@real_engine_option
@shared.connector_option
@shared.json_option
def bisect(scenario: str, good: str, bad: str, as_json: bool, **options: Any) -> int:
    """Name the first release or commit that shows SCENARIO's finding.

    GOOD and BAD are two releases, or two git revisions of the checkout that you stand in. If GOOD
    is the later one, it names the first that has the fix. It exits 0 once it has named one.
    """
    engine = with_connector(engine_of_sides(options["engine"], ()), options["kv_transfer_config"])
    loaded = sim.load(scenario)
    if loaded.workload.trace:
        require_rereadable(loaded.workload.trace)
    ends = [named(real_engine(engine).project, word) for word in (good, bad)]
    with progress_bar() as progress:
        found = Bisector(loaded, engine, progress).bisect(*ends)
    replay = f"{shared.program_as_run()} {found.bad.replay}"
    shared.report(as_json, found.to_json() | {"replay": replay}, _report(found, replay))
    return Exit.UNCHECKED if found.between else Exit.OK


def _report(found: Bisection, replay: str) -> Report:
    assert found.bad.finding
    yield from finding_report(found.bad.finding)
    what, before = (
        ("first without it", found.bad) if found.is_fix else ("first with it", found.good)
    )
    if found.between:
        yield status_title(
            Status.UNCHECKED, f"the {what} is {found.first.name}, or one that is passed over"
        )
    else:
        yield title(what, "bold", f": {found.first.name}")
    yield "before it", f"{before.name}: {before.outcome}"
    skipped = (one for one in found.tried if one.name in found.between)
    yield from listed(
        "passed over", (f"{one.name}: {one.message or one.outcome}" for one in skipped)
    )
    yield "runs", str(len(found.tried))
    yield to_paste("replay", replay)
