"""Fuzz the importable vLLM blindly, and account for every case that has a finding.

    python benchmarks/vllm_alarms.py [--cases N] [--seed N] [--newest FOLDER] [--out FOLDER]

A case is explained if it is clean on 0.36.0 once the open faults of docs/vllm-faults.md are cured,
if it stalls there in the smallest pools only, or if 0.36.0 refuses it. To fuzz another release,
give the folder that holds 0.36.0. Every case with a finding is saved, and it exits 1 if one is
unexplained.
"""

import time
import tomllib
from collections import Counter
from math import inf
from pathlib import Path
from random import Random

import click
from vllm_copy import changed, running_on

from sim.config.overrides import assign
from sim.config.write import write_scenario
from sim.engines.real.coverage import Coverage
from sim.engines.vllm.project import releases
from sim.findings import FindingKind
from sim.search.batch import Batch, Corpus, run_batch
from sim.search.fuzz import BATCH_SIZE
from sim.search.runner import VLLM
from sim.search.space import Document, Space
from sim.search.trial import Symptom, attempt

CURES = tomllib.loads(Path(__file__).with_name("vllm_cures.toml").read_text())["cure"]
COVERAGE_SECONDS = 600
CURED, SMALL_POOL, REFUSED, UNEXPLAINED = "cured", "small-pool", "refused", "unexplained"


def search(cases: int, seed: int) -> dict[int, tuple[Symptom, Document]]:
    """Return the cases that have a finding, by their numbers."""
    done, number, corpus, coverage = 0, 0, Corpus(), Coverage()
    failing: dict[int, tuple[Symptom, Document]] = {}
    coverage_due = time.time() + COVERAGE_SECONDS
    while done < cases:
        parents, size = corpus.parents(number, Random(number)), min(BATCH_SIZE, cases - done)
        found = run_batch(Batch(Space(engine=VLLM), seed, number, size, parents, inf))
        for combination, choices in found.combinations.items():
            corpus.offer(combination, choices, number)
        if found.undriven:
            print(f"unchecked in batch {number}: {found.undriven}", flush=True)
        for cause, documents in found.failures.items():
            failing |= {done + place: (cause.symptom, one) for place, one in documents.items()}
        done, number = done + found.cases, number + 1
        coverage.update(found.coverage)
        if time.time() > coverage_due:
            print_coverage("After ten minutes", done, coverage)
            coverage_due = inf
    print_coverage("At the end", done, coverage)
    return failing


def explain(document: Document) -> str:
    """Call it while the cured copy is imported."""
    trial = attempt(document, VLLM)
    if not trial.symptom:
        return CURED if trial.result else REFUSED if trial.is_refused else UNEXPLAINED
    if trial.symptom.kind == FindingKind.STALL:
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
@click.option("--vllm-version", "version", default="0.36.0")
@click.option("--out", default="kvsan-failures", type=click.Path(path_type=Path))
def main(cases: int, seed: int, version: str, out: Path) -> None:
    with releases.using(version):
        failing, counts = search(cases, seed), Counter[tuple[str, Symptom]]()
    out.mkdir(parents=True, exist_ok=True)
    with releases.using("0.36.0"), changed(CURES) as copy, running_on(copy):
        for number, (symptom, document) in failing.items():
            counts[verdict := explain(document), symptom] += 1
            name = f"{verdict}-{symptom.kind}-{number}.toml"
            write_scenario(out / name, document, symptom.place)
    for (verdict, symptom), count in sorted(counts.items()):
        print(f"{count:5} {verdict}: {' at '.join(filter(None, symptom))}")
    if any(verdict == UNEXPLAINED for verdict, _ in counts):
        raise click.ClickException(f"the unexplained cases are in {out}")


if __name__ == "__main__":
    main()
