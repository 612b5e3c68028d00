"""Run the scenario of each known fault of SGLang on several releases, and print what each shows.

    python benchmarks/sglang_faults.py [VERSION ...]

By default it takes every tested release, and it fetches those that it lacks.

The head of each scenario in docs/sglang-faults has one or more lines "Gives: KIND in FIRST to
LAST", which may name one release alone. The scenario must be clean on all others. If there is a
line "Clean with: KEY = VALUE", it must be clean with that setting on every release. This exits 1 if
a run differs.
"""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click

import sim
from sim.engines.real.process import EngineProcess
from sim.engines.real.releases import numbers_of
from sim.engines.sglang.project import PROJECT, releases
from sim.search.runner import SGLANG

FAULTS = Path(__file__).parents[1] / "docs" / "sglang-faults"
GIVES = re.compile(r"^# Gives: (.+) in (\d+\.\d+\.\d+)(?: to (\d+\.\d+\.\d+))?$", re.MULTILINE)
TWIN = re.compile(r"^# Clean with: ((\S+) = (.+))$", re.MULTILINE)


class Row(NamedTuple):
    name: str
    scenario: sim.Scenario
    gives: list[tuple[str, str, str]]
    """Each entry has an outcome, and the first and the last release that give it."""

    def stated(self, version: str) -> str:
        for outcome, *ends in self.gives:
            first, last, this = (numbers_of(one or ends[0]) or () for one in (*ends, version))
            if first <= this <= last:
                return outcome
        return "clean"

    def cell(self, version: str) -> tuple[str, bool]:
        """Return what a run gives, and whether that is what the file states."""
        stated = self.stated(version)
        try:
            found = sim.run(self.scenario, engine=SGLANG).outcome
        except sim.InputError:  # This release lacks a feature that the scenario needs.
            found = "unchecked"
        return (found, True) if found == stated else (f"**{found}, not {stated}**", False)


def rows_of(path: Path) -> Iterator[Row]:
    if not (gives := GIVES.findall(text := path.read_text())):
        raise click.ClickException(f'{path} has no line "# Gives: KIND in FIRST to LAST"')
    yield Row(path.stem, sim.load(path), gives)
    for line, key, value in TWIN.findall(text):
        settings = {key: tomllib.loads(f"value = {value}")["value"]}
        yield Row(f"the same, with `{line}`", sim.load(path, settings=settings), [])


@click.command(help=__doc__)
@click.argument("versions", nargs=-1)
@click.option("--faults", default=FAULTS, type=click.Path(exists=True, path_type=Path))
def main(versions: tuple[str, ...], faults: Path) -> None:
    rows, columns = [row for path in sorted(faults.rglob("*.toml")) for row in rows_of(path)], {}
    for version in map(releases.spelled_out, versions or releases.tested):
        with releases.using(version):
            columns[version] = [row.cell(version) for row in rows]
            EngineProcess.close_shared(PROJECT)
    print(f"| Fault | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for row, *cells in zip(rows, *columns.values(), strict=True):
        print(f"| {row.name} | {' | '.join(text for text, _ in cells)} |")
    if wrong := sum(not is_stated for cells in columns.values() for _, is_stated in cells):
        raise click.ClickException(f"{wrong} of these runs differ from what their files state")


if __name__ == "__main__":
    main()
