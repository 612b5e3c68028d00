"""Fuzz a release of SGLang blindly, and account for every case that has a finding.

    python benchmarks/sglang_alarms.py [--cases N] [--seed N] [--fresh] [--sglang-version V]

It prints cases a second, and the share of the lines that they reach. Every case with a finding is
saved. One is explained if it is clean on 1.0.1 with the changes of sglang_cures.toml, and
this exits 1 if one is not.

Under seed 300, 33 of 10,000 cases on 1.0.1 have a finding: 31 stalls, a crash and a wrong read. All
are explained. On an earlier release, "explained" says only that 1.0.1 lacks that finding.
"""

import tomllib
from collections import Counter
from math import inf
from pathlib import Path
from random import Random

import click
from sglang_copy import RELEASE, changed, cpu_seconds

import sim
from sim.config.write import write_scenario
from sim.engines.real.coverage import Coverage
from sim.engines.sglang.project import releases
from sim.search.batch import Batch, Corpus, run_batch
from sim.search.fuzz import BATCH_SIZE
from sim.search.runner import SGLANG
from sim.search.space import Space

REPORT_EVERY = 500
CURES = tomllib.loads(Path(__file__).with_name("sglang_cures.toml").read_text())["cure"]


def search(cases: int, seed: int, out: Path, mutates: bool) -> list[Path]:
    """Save each case that has a finding, and return those files."""
    done, number, corpus, coverage = 0, 0, Corpus(), Coverage()
    skipped, saved = Counter[str](), list[Path]()
    while done < cases:
        parents, size = corpus.parents(number, Random(number)), min(BATCH_SIZE, cases - done)
        found = run_batch(Batch(Space(engine=SGLANG), seed, number, size, parents, inf))
        for combination, choices in found.combinations.items() if mutates else ():
            corpus.offer(combination, choices, number)
        for cause, documents in found.failures.items():
            for place, document in documents.items():
                saved.append(out / f"{cause.symptom.kind}-{done + place}.toml")
                write_scenario(saved[-1], document, cause.symptom.place)
        before, done, number = done, done + found.cases, number + 1
        skipped += found.skipped
        coverage.update(found.coverage)
        if done // REPORT_EVERY > before // REPORT_EVERY or done == cases:
            parts = coverage.by_part().items()
            shares = "; ".join(
                f"{part} {hit / lines:.0%} of {lines:,}" for part, (hit, lines) in parts
            )
            rate = f"{done / cpu_seconds():.1f} a CPU second"
            print(f"{done:,} cases, {rate}, {len(saved)} with a finding: {shares}", flush=True)
    for reason, count in skipped.most_common():
        print(f"{count:5} not started: {reason}")
    return saved


def unexplained(saved: list[Path]) -> list[Path]:
    with changed(CURES):
        return [path for path in saved if sim.run(path, engine=SGLANG).status != "clean"]


@click.command(help=__doc__)
@click.option("--cases", default=10_000, type=click.IntRange(1))
@click.option("--seed", default=0)
@click.option("--sglang-version", "version", default=RELEASE)
@click.option("--out", default="kvsan-failures", type=click.Path(path_type=Path))
@click.option("--fresh", is_flag=True, help="Draw every case afresh, and mutate no earlier one.")
def main(cases: int, seed: int, version: str, out: Path, fresh: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with releases.using(version):
        saved = search(cases, seed, out, not fresh)
    if left := unexplained(saved):
        raise click.ClickException(f"these are unexplained: {', '.join(map(str, left))}")
    print(f"All {len(saved)} are clean with the cures.")


if __name__ == "__main__":
    main()
