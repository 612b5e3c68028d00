"""Fuzz each one-line mutant of SGLang blindly, and print how soon it is found.

    python benchmarks/sglang_mutants.py [NAME ...]

The mutants are those of sglang_mutants.toml. The fuzzer is told nothing of them, and the time
includes SGLang's start. This exits 1 if one is missed.
"""

import sys
import time
import tomllib
from itertools import count
from math import inf
from pathlib import Path

import click
from sglang_copy import changed, cpu_seconds

from sim.search.batch import Batch, run_batch
from sim.search.runner import SGLANG
from sim.search.space import Space

MUTANTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
BATCH_SIZE = 5


def hunt(seconds: float, seed: int) -> tuple[str, int, float]:
    """Return the first finding, the cases that it took, and their CPU seconds."""
    began, cases = time.process_time(), 0
    for number in count():
        found = run_batch(Batch(Space({}, SGLANG), seed, number, BATCH_SIZE, (), inf))
        used = cpu_seconds() - began
        for cause, failing in found.failures.items():
            return " at ".join(filter(None, cause.symptom)), cases + min(failing), used
        cases += found.cases + found.skipped.total()
        if used > seconds:
            break
    return "missed", cases, used


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MUTANTS)), metavar="[NAME]...")
@click.option("--seconds", default=120.0, help="CPU seconds for each mutant.")
@click.option("--seed", default=0)
def main(names: tuple[str, ...], seconds: float, seed: int) -> None:
    print("| Mutant | Finding | Cases | CPU seconds |\n|---|---|---|---|")
    missed = 0
    for name in names or MUTANTS:
        with changed([MUTANTS[name]]):
            kind, cases, used = hunt(seconds, seed)
        missed += kind == "missed"
        print(f"| {name} | {kind} | {cases} | {used:.0f} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
