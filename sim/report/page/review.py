"""The page of `review` lists the faults, and shows each on the base beside the change."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from sim.report.page.document import compose, cut
from sim.report.page.html import write_page
from sim.report.page.touches import Json
from sim.report.page.watching import Side

Standing = Literal["new", "fixed", "existing"]


@dataclass(frozen=True, kw_only=True)
class ReviewedFault:
    standing: Standing
    kind: str
    message: str
    source: str | None
    replay: str
    reaches: str = ""
    runs: tuple[Side, Side] | None = None
    """These are the runs of its shrunk scenario on the base and on the change, in that order."""


def write_review_page(
    path: Path,
    *,
    base: str,
    change: str,
    status: str,
    headline: str,
    faults: Sequence[ReviewedFault],
    behaviour: Iterable[tuple[str, str, str]] = (),
    unreached: Iterable[tuple[str, Sequence[tuple[int, int]]]] = (),
    notes: Iterable[tuple[str, str]] = (),
    command: str = "",
) -> None:
    """Write one page. Both engines' folders must still exist, since it quotes and replays them.

    A row of `behaviour` is a name, the base's value and the change's. `unreached` has each file
    with the first and the last line of each range that no case reached.
    """
    ordered = sorted(faults, key=lambda fault: get_args(Standing).index(fault.standing))
    review = {
        "base": cut(base),
        "change": cut(change),
        "status": status,
        "headline": cut(headline),
        "faults": [_fault(fault, cut(base), cut(change)) for fault in ordered],
        "behaviour": [[*map(cut, row)] for row in behaviour],
        "unreached": [(cut(file), list(ranges)) for file, ranges in unreached],
        "notes": [(label, cut(value)) for label, value in notes],
        "command": cut(command),
    }
    write_page(path, {"name": f"Review of {cut(change)}", "review": review})


def _fault(fault: ReviewedFault, base: str, change: str) -> Json:
    return {
        "standing": fault.standing,
        "kind": fault.kind,
        "message": cut(fault.message),
        "source": fault.source and cut(fault.source),
        "replay": fault.replay,
        "reaches": cut(fault.reaches),
        "run": fault.runs and _run(fault, *fault.runs, base, change),
    }


def _run(fault: ReviewedFault, on_base: Side, on_change: Side, base: str, change: str) -> Json:
    """The base always stands first, but it is the side with the fault whose story is told."""
    sides = [
        replace(on_base, label="Base", settings=[base]),
        replace(on_change, label="Change", settings=[change]),
    ]
    if fault.standing == "fixed":
        return compose(sides, "", fault.replay, ())
    run = compose(sides[::-1], "", fault.replay, ())
    return run | {"sides": run["sides"][::-1], "lead": 1}
