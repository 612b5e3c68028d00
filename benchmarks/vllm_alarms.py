"""Fuzz vLLM 0.36.0 blindly, and account for every case that has a finding.

    python benchmarks/vllm_alarms.py [--cases N] [--seed N] [--out FOLDER]

A case is explained if it is clean once the faults of docs/vllm-faults.md are cured, or if it
stalls in the smallest pools only. The others are saved, and it then exits 1.
"""

import time
import tomllib
from collections import Counter
from math import inf
from pathlib import Path
from random import Random

import click
from vllm_copy import changed, importing_from, linked_copy

from sim.config.overrides import assign
from sim.config.write import write_scenario
from sim.engines.vllm.coverage import Coverage
from sim.findings import FindingKind
from sim.search.batch import Batch, Corpus, run_batch
from sim.search.fuzz import BATCH_SIZE
from sim.search.runner import VLLM
from sim.search.space import Document, Space
from sim.search.trial import attempt

CURES = tomllib.loads(Path(__file__).with_name("vllm_cures.toml").read_text())["cure"]
COVERAGE_SECONDS = 600
CURED, SMALL_POOL, UNEXPLAINED = "cured", "stall in the smallest pools", "unexplained"


def explain(document: Document) -> str:
    """Call it while the cured copy is imported."""
    trial = attempt(document, VLLM)
    if trial.result and not trial.symptom:
        return CURED
    if trial.symptom and trial.symptom.kind == FindingKind.STALL:
        roomy = assign(document, "config.num_blocks", 2 * document["config"]["num_blocks"])
        if pool := document.get("transfer", {}).get("num_blocks"):
            roomy = assign(roomy, "transfer.num_blocks", 2 * pool)
        if (trial := attempt(roomy, VLLM)).result and not trial.symptom:
            return SMALL_POOL
    return UNEXPLAINED


def print_coverage(when: str, cases: int, coverage: Coverage) -> None:
    shares = (
        f"{part} {done / lines:.0%} of {lines:,}"
        for part, (done, lines) in coverage.by_part().items()
    )
    print(f"{when}, {cases:,} cases: {'; '.join(shares)}", flush=True)


@click.command(help=__doc__)
@click.option("--cases", default=10_000, type=click.IntRange(1))
@click.option("--seed", default=0)
@click.option("--out", default="kvsan-failures", type=click.Path(path_type=Path))
def main(cases: int, seed: int, out: Path) -> None:
    done, number, corpus, coverage = 0, 0, Corpus(), Coverage()
    counts, coverage_due = Counter[str](), time.time() + COVERAGE_SECONDS
    with linked_copy() as copy, changed(copy, CURES):
        while done < cases:
            parents, size = corpus.parents(number, Random(number)), min(BATCH_SIZE, cases - done)
            found = run_batch(Batch(Space(engine=VLLM), seed, number, size, parents, inf))
            for combination, choices in found.combinations.items():
                corpus.offer(combination, choices, number)
            if found.undriven:
                print(f"unchecked after {done:,} cases: {found.undriven}", flush=True)
            for cause, documents in found.failures.items():
                for place, document in documents.items():
                    with importing_from(copy):
                        counts[verdict := explain(document)] += 1
                    if verdict == UNEXPLAINED:
                        out.mkdir(parents=True, exist_ok=True)
                        write_scenario(
                            out / f"{cause.symptom.kind}-{done + place}.toml", document, ""
                        )
            done, number = done + found.cases, number + 1
            coverage.update(found.coverage)
            if time.time() > coverage_due:
                print_coverage("After ten minutes", done, coverage)
                coverage_due = inf
    print_coverage("At the end", done, coverage)
    print(
        f"{counts.total():,} have a finding:",
        ", ".join(f"{n:,} {name}" for name, n in counts.items()),
    )
    if counts[UNEXPLAINED]:
        raise click.ClickException(f"the unexplained cases are in {out}")


if __name__ == "__main__":
    main()
