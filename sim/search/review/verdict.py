"""This is what `review` answers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from sim.findings import Finding
from sim.search.review.behaviour import Behaviour
from sim.search.review.campaign import Tally
from sim.search.review.diff import Changed, Diff
from sim.search.review.sides import BASE, CHANGE
from sim.search.review.sorting import Standing
from sim.search.space import Document
from sim.status import Exit, Status, Unchecked

SIDE_NAMES = "base", "change"


class Lines(NamedTuple):
    """These lines of a file have changed. The base's are those that the change removes."""

    side: int
    file: str
    ranges: tuple[tuple[int, int], ...]
    """There are none for compiled code."""

    def to_json(self) -> dict[str, Any]:
        return {"side": SIDE_NAMES[self.side], "file": self.file, "lines": self.ranges}


def lines_of(statements: Iterable[Changed], package: str) -> list[Lines]:
    found: defaultdict[tuple[str, int], set[int]] = defaultdict(set)
    for one in statements:
        found[one.file, -one.side].update(one.lines)
    return [
        Lines(-side, f"{package}/{file}", tuple(_runs(sorted(numbers))))
        for (file, side), numbers in sorted(found.items())
    ]


def _runs(numbers: list[int]) -> Iterator[tuple[int, int]]:
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        own = [number for _, number in run]
        yield own[0], own[-1]


@dataclass
class Entry:
    """This is one cause of faults, as the report tells of it."""

    finding: Finding
    replay: str | None
    """It runs the side that has the fault."""
    other_side: str | None = None
    """This command runs the same scenario on the other side."""
    other_outcome: str = ""
    """It is clean, refused, unchecked, or a kind of finding."""
    document: Document | None = None
    """There is none for what a deployment's start-up alone shows."""
    scenario: Path | None = None
    test: Path | None = None
    test_text: str = ""
    features: tuple[str, ...] = ()
    cases: int = 0
    first_seconds: float = 0.0
    is_shrunk: bool = False
    reaches: list[Lines] = field(default_factory=list)
    other_symptoms: list["Entry"] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.finding.kind,
            "message": self.finding.message,
            "source": self.finding.source,
            "scenario": self.scenario and str(self.scenario),
            **({} if self.scenario else {"document": self.document}),
            "replay": self.replay,
            "other_side": {"outcome": self.other_outcome, "replay": self.other_side},
            "test": self.test and str(self.test),
            "features": self.features,
            "requests": len(self.document["requests"]) if self.document else 0,
            "shrunk": self.is_shrunk,
            "cases": self.cases,
            "first_seconds": round(self.first_seconds, 2),
            "reaches": [one.to_json() for one in self.reaches],
            "other_symptoms": [one.to_json() for one in self.other_symptoms],
        }


@dataclass
class Review:
    engine: str
    package: str
    names: tuple[str, str]
    seed: int
    deployment: str | None = None
    entries: dict[Standing, list[Entry]] = field(
        default_factory=lambda: {one: [] for one in Standing}
    )
    unchecked: list[Unchecked] = field(default_factory=list)
    behaviour: list[Behaviour] = field(default_factory=list)
    diff: Diff | None = None
    tally: Tally = field(default_factory=Tally)
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    jobs: int = 0
    interrupted: bool = False
    write_errors: list[str] = field(default_factory=list)

    @property
    def status(self) -> Status:
        if self.entries[Standing.NEW]:
            return Status.FINDINGS
        return Status.UNCHECKED if self.unchecked else Status.CLEAN

    @property
    def exit_status(self) -> Exit:
        if self.interrupted:
            return Exit.INTERRUPTED
        return {Status.FINDINGS: Exit.FAULT, Status.CLEAN: Exit.OK}.get(self.status, Exit.UNCHECKED)

    @property
    def line_counts(self) -> tuple[int, int]:
        """Count the changed lines of KV code that were reached, and all of them."""
        every = sum(len(one.lines) for one in self.diff.statements) if self.diff else 0
        return every - sum(len(one.lines) for one in self._missed), every

    @property
    def not_reached(self) -> list[Lines]:
        kernels = [Lines(CHANGE, file, ()) for file in self.diff.kernels] if self.diff else []
        return [*lines_of(self._missed, self.package), *kernels]

    @property
    def _missed(self) -> list[Changed]:
        statements = self.diff.statements if self.diff else []
        return [one for one in statements if self.tally.reached.isdisjoint(one.blocks)]

    def to_json(self) -> dict[str, Any]:
        (reached, lines), tally = self.line_counts, self.tally
        return {
            "status": self.status,
            **{name: [one.to_json() for one in found] for name, found in self.entries.items()},
            "unchecked": [*map(asdict, self.unchecked)],
            "engine": self.engine,
            "base": self.names[BASE],
            "change": self.names[CHANGE],
            "deployment": self.deployment,
            "changed": {
                "lines": lines,
                "reached": reached,
                "not_reached": [one.to_json() for one in self.not_reached],
                "other_files": self.diff.other_files if self.diff else [],
            },
            "behaviour": [one._asdict() for one in self.behaviour],
            "cases": tally.cases,
            "differing": tally.differing,
            "skipped": tally.skipped.total(),
            "refused": dict(zip(SIDE_NAMES, map(dict, tally.refused), strict=True)),
            "notes": self.notes,
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "interrupted": self.interrupted,
        }
