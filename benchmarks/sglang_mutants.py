"""Fuzz each one-line mutant of SGLang blindly, and print how soon it is found.

    python benchmarks/sglang_mutants.py [NAME ...]

The mutants are those of sglang_mutants.toml. The fuzzer is told nothing of them, and the time
includes SGLang's start. This exits 1 if one is missed.

With --seconds 40, 24 of the 27 are found, each within 27 CPU seconds and 86 cases. The others:

- "a locked leaf stays evictable" does next to nothing. `inc_lock_ref` ends by working out afresh
  whether the locked node is an evictable leaf.
- "a write to the host is not fenced" needs a pass in flight for a request that has ended, and a
  copy of the page that this pass writes. docs/sglang-faults/fixed/20611-*.toml shows it as a race.
- "a decode stores its checkpoint a token early" needs a decode that crosses a multiple of 64
  tokens, a later prompt that continues it, and pages of more than one slot. The fuzzer seldom
  draws all three. A scenario of two requests, 60 + 8 tokens in pages of 4, shows a wrong-read.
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


def hunt(seconds: float, seed: int) -> tuple[str, int, float, Document | None]:
    """Return the first finding, the cases that it took, their CPU seconds, and the last of them."""
    began, cases = time.process_time(), 0
    for number in count():
        found = run_batch(Batch(Space({}, SGLANG), seed, number, BATCH_SIZE, (), inf))
        used = cpu_seconds() - began
        for cause, failing in found.failures.items():
            symptom, first = " at ".join(filter(None, cause.symptom)), min(failing)
            return symptom, cases + first, used, failing[first]
        cases += found.cases + found.skipped.total()
        if used > seconds:
            break
    return "missed", cases, used, None


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(MUTANTS)), metavar="[NAME]...")
@click.option("--seconds", default=120.0, help="CPU seconds for each mutant.")
@click.option("--seed", default=0)
def main(names: tuple[str, ...], seconds: float, seed: int) -> None:
    print("| Mutant | Finding | Cases | CPU seconds |\n|---|---|---|---|")
    missed, os.environ[SKIP_SELF_TEST] = 0, "1"  # Its scenarios are no blind search.
    for name in names or MUTANTS:
        with changed([MUTANTS[name]]):
            kind, cases, used, document = hunt(seconds, seed)
        with releases.using(RELEASE):
            if document and attempt(document, SGLANG).symptom:
                kind, document = f"missed: that case fails without the mutant too ({kind})", None
        missed += document is None
        print(f"| {name} | {kind} | {cases} | {used:.0f} |", flush=True)
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
