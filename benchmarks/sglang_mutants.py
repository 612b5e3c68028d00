"""Fuzz each one-line mutant of SGLang blindly, and print how soon it is found.

    python benchmarks/sglang_mutants.py [NAME ...]

The mutants are those of sglang_mutants.toml. The fuzzer is told nothing of them, and the time
includes SGLang's start. A case that fails without the mutant too does not count. This exits 1 if
one is missed.

All 33 are found, 31 of them within 15 CPU seconds. "a write to the host is not fenced" takes 33,
and "a locked leaf stays evictable" 59.
"""

import os
import sys
import time
import tomllib
from itertools import count
from math import inf
from pathlib import Path

import click
from sglang_copy import RELEASE, changed, cpu_seconds

from sim.engines.sglang.project import releases
from sim.engines.vllm.install import SKIP_SELF_TEST
from sim.search.batch import Batch, run_batch
from sim.search.runner import SGLANG
from sim.search.space import Document, Space
from sim.search.trial import attempt

MUTANTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
BATCH_SIZE = 2
MISSED = "missed"


def hunt(seconds: float, seed: int) -> tuple[str, int, float]:
    """Return the first finding, the cases that it took, and their CPU seconds."""
    began, cases = time.process_time(), 0
    for number in count():
        found = run_batch(Batch(Space({}, SGLANG), seed, number, BATCH_SIZE, (), inf))
        used = cpu_seconds() - began
        for cause, failing in found.failures.items():
            if new := [place for place, one in failing.items() if _is_clean_without_it(one)]:
                return " at ".join(filter(None, cause.symptom)), cases + min(new), used
        cases += found.cases + found.skipped.total()
        if used > seconds:
            break
    return MISSED, cases, used


def _is_clean_without_it(document: Document) -> bool:
    with releases.using(RELEASE):
        return not attempt(document, SGLANG).symptom


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MUTANTS)), metavar="[NAME]...")
@click.option("--seconds", default=120.0, help="CPU seconds for each mutant.")
@click.option("--seed", default=0)
def main(names: tuple[str, ...], seconds: float, seed: int) -> None:
    print("| Mutant | Finding | Cases | CPU seconds |\n|---|---|---|---|")
    missed, os.environ[SKIP_SELF_TEST] = 0, "1"  # Its scenarios are no blind search.
    for name in names or MUTANTS:
        with changed([MUTANTS[name]]):
            kind, cases, used = hunt(seconds, seed)
        missed += kind == MISSED
        print(f"| {name} | {kind} | {cases} | {used:.0f} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
