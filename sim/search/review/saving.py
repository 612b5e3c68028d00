"""Write each fault as a scenario, and each new one as a test for the engine's own suite too."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sim.atomic import atomic_text, make_folder
from sim.config.write import scenario_text, write_scenario
from sim.errors import WriteError
from sim.search.failures import file_stem
from sim.search.review.exploring import Outcome
from sim.search.review.sides import Sides
from sim.search.review.sorting import Fault, Standing
from sim.search.review.verdict import Entry, Review, lines_of
from sim.search.runner import connector_of
from sim.search.space import Document
from sim.status import Status

_TEST = '''"""This test fails for as long as the KV cache has the fault that its scenario shows."""

from importlib.util import find_spec

import sim  # It is kvsan's package.

# The code under test is what Python would import, or else the checkout in which pytest runs.
CHECKOUT = spec.submodule_search_locations[0] if (spec := find_spec("{package}")) else "."
SCENARIO = {scenario}


def test_{name}(tmp_path):
    (path := tmp_path / "scenario.toml").write_text(SCENARIO)
    sim.assert_clean(sim.run(path, checkout=CHECKOUT, {options}))
'''


class Saver:
    """A file's name follows from its content, and a file that is there already is left alone."""

    def __init__(self, review: Review, sides: Sides, folder: Path, program: str) -> None:
        self._review, self._sides = review, sides
        self._folder, self._program = Path(os.path.abspath(folder)), program

    def entry(self, fault: Fault) -> Entry:
        side, diff = self._sides[fault.side], self._review.diff
        entry = Entry(
            fault.finding,
            None,
            other_outcome=_outcome(fault.other),
            document=side.own(fault.case),
            features=tuple(sorted(fault.features)),
            cases=fault.cases,
            first_seconds=fault.first_seconds,
            is_shrunk=fault.is_shrunk,
            other_symptoms=[*map(self.entry, fault.other_symptoms)],
        )
        if diff and fault.standing != Standing.EXISTING:
            reached = (one for one in diff.statements if not fault.reached.isdisjoint(one.blocks))
            entry.reaches = lines_of(reached, self._review.package)
        with suppress(WriteError):
            entry.scenario, entry.replay = self._scenario(fault, fault.side)
            _, entry.other_side = self._scenario(fault, 1 - fault.side)
        if fault.standing == Standing.NEW:
            self._add_test(entry, side.own(fault.case))
        return entry

    def _scenario(self, fault: Fault, place: int) -> tuple[Path, str]:
        side = self._sides[place]
        path = self._folder / f"{file_stem(fault.finding.kind, case := side.own(fault.case))}.toml"
        about = {"name": path.stem, "description": fault.finding.message}
        self._write(path, lambda: write_scenario(path, case | about))
        return path, f"{self._program} {side.replay_arguments(path)}"

    def _add_test(self, entry: Entry, case: Document) -> None:
        name, engine = file_stem(entry.finding.kind, case).replace("-", "_"), self._sides[0].engine
        options = f"engine={json.dumps(engine)}"
        if connector := connector_of(engine):
            options += f", kv_transfer_config={connector!r}"
        text = scenario_text(case)
        quoted = repr(text) if '"""' in text or "\\" in text else f'"""\n{text}"""'
        about = {"package": self._review.package, "name": name, "options": options}
        entry.test_text = _TEST.format(scenario=quoted, **about)

        def write() -> None:
            with atomic_text(path) as file:
                file.write(entry.test_text)

        with suppress(WriteError):
            self._write(path := self._folder / f"test_{name}.py", write)
            entry.test = path

    def _write(self, path: Path, write: Callable[[], None]) -> None:
        try:
            if not os.path.lexists(path):
                make_folder(self._folder)
                write()
        except WriteError as error:
            self._review.write_errors = [str(error)]
            raise


def _outcome(outcome: Outcome) -> str:
    if outcome.ran:
        return outcome.finding.kind if outcome.finding else Status.CLEAN
    return Status.REFUSED if outcome.is_refused else Status.UNCHECKED
