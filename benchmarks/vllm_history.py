"""Review each release of vLLM against the one before it, and print what it fixed and brought in.

    python benchmarks/vllm_history.py [--out FOLDER] [VERSION VERSION ...]

The search is blind: `kvsan review` is told two releases, a time and a seed. A fault is listed only
if its shrunk scenario fails on one release and is clean on the other. Afterwards each is looked up
among the scenarios of docs/vllm-faults, whose names begin with the number of the public report if
there is one. It matches a scenario that has the same symptom, is clean on the other release too,
and needs no feature that the fault's own scenario lacks.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from sim.atomic import atomic_text
from sim.config.load import load
from sim.engines.real.process import EngineProcess
from sim.engines.vllm.project import PROJECT, releases
from sim.search.causes import features_of
from sim.search.runner import VLLM
from sim.search.trial import Trial, attempt

KNOWN = sorted(
    path
    for folder in ("fixed", "open")
    for path in (Path(__file__).parents[1] / "docs/vllm-faults" / folder).glob("*.toml")
)
RELEASES = [one for one in releases.tested if one != "0.27.0"]
_TITLES = {"fixed": "fixed", "new": "brought in"}


def trial(scenario: Path, release: str) -> Trial:
    with releases.using(release):
        return attempt(load(scenario), VLLM)


def _function(source: str | None) -> str:
    return re.sub(r":\d+", "", source or "")


def known_as(fault: dict[str, Any], failing: str, passing: str) -> str:
    """Name the known scenario that needs the most of the fault's features."""
    needs = {path: features_of(load(path)) for path in KNOWN}
    for path in sorted(KNOWN, key=lambda one: -len(needs[one])):
        if needs[path] <= set(fault["features"]) and (symptom := trial(path, failing).symptom):
            is_alike = symptom.kind == fault["kind"]
            if is_alike and _function(symptom.place) == _function(fault["source"]):
                other = trial(path, passing)
                if other.result and not other.symptom:
                    return path.stem
    return ""


def rows(old: str, new: str, found: dict[str, Any], out: Path) -> Iterator[list[str]]:
    for standing, (failing, passing) in {"fixed": (old, new), "new": (new, old)}.items():
        for fault in found[standing]:
            if fault["other_side"]["outcome"] != "clean":
                continue
            scenario = Path(fault["scenario"])
            with atomic_text(kept := out / f"{new}-{standing}-{scenario.name}") as file:
                file.write(f"# It gives {fault['kind']} in {failing}, and is clean in {passing}.\n")
                file.write(scenario.read_text())
            about = ", ".join(fault["features"]), known_as(fault, failing, passing), kept.name
            yield [new, _TITLES[standing], fault["kind"], *about]


@click.command(help=__doc__)
@click.argument("versions", nargs=-1)
@click.option("--seconds", default=240.0)
@click.option("--seed", default=0)
@click.option("--jobs", default=2)
@click.option("--out", default="history", type=click.Path(path_type=Path), help="For scenarios.")
def main(versions: tuple[str, ...], out: Path, **limits: float) -> None:
    out.mkdir(parents=True, exist_ok=True)
    print(
        "| Release | Change | Finding | Needs | Known as | Scenario |", "|---" * 6 + "|", sep="\n"
    )
    for old, new in pairwise(versions or RELEASES):
        with TemporaryDirectory() as scratch:
            command = [sys.executable, "-m", "sim", "review", old, new, "--json", "--out", scratch]
            command += [f"--{name}={value}" for name, value in limits.items()]
            found = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)
            if "error" in found:
                raise click.ClickException(str(found["error"]))
            for row in rows(old, new, found, out):
                print(f"| {' | '.join(row)} |", flush=True)
        gaps = "".join(f"; unchecked: {one['what']}" for one in found["unchecked"])
        click.echo(f"{old} to {new}: {found['cases']:,} cases{gaps}", err=True)
        with releases.using(old):
            EngineProcess.close_shared(PROJECT)


if __name__ == "__main__":
    main()
