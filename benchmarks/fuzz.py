"""Measure how fast the fuzzer runs, and how soon it finds each fault, on one core.

    python benchmarks/fuzz.py [--seeds N] [--sound CASES] [--engine vllm-scheduler]

It exits 1 if the sound design fails, or a fault is found under no seed. The first four faults are
given as groups and design, and the last as nothing at all. The time includes shrinking. On a shared
AMD EPYC core with Python 3.11, seeds 0 to 9 all find each, with this median and worst:

\b
  fault                      CPU seconds   cases          requests left
  stale-page-reuse           0.7, 1.1      1, 3           1, 2
  ring-overwrite             0.9, 9.1      4, 55          1, 1
  kv-scales-ignored          0.3, 0.4      1, 1           1, 1
  kv-dtype-inferred          0.3, 0.3      1, 1           1, 1
  preempted-prefix-hit       13.5, 21.5    1,397, 3,118   3, 3
  on vLLM 0.33.0's scheduler 39.1, 119.6   2,471, 6,493   3, 4

The sound design's cases run at 317 a CPU second, which is 2.4 times the distinct cases of
Hypothesis alone. `kvsan fuzz --set design.preset=sound --cases 53000`, with each transfer.source in
turn, ran 135 a second, and none gave a finding or a crash.
"""

import time
from math import inf
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click
from hypothesis import HealthCheck, given, settings

import sim
from sim import strategies
from sim.search.fuzz import Fuzzer
from sim.search.space import Document, Space, space_around
from sim.search.trial import attempt
from sim.search.workers import open_workers

OF_THE_DESIGN = ("stale-page-reuse", "ring-overwrite", "kv-scales-ignored", "kv-dtype-inferred")
SCHEDULER_REMEDY = "design.preempted_keys=drop-unwritten"
MOST_CASES = 60_000


class Found(Exception):
    pass


def speed(cases: int) -> bool:
    """Print the rate, and return whether the sound design passed every case."""
    space = Space({"design.preset": "sound"})
    start = time.process_time()
    with TemporaryDirectory() as folder, open_workers(1) as workers:
        fuzzer = Fuzzer(space, 0, Path(folder))
        fuzzer.run(workers, inf, cases)
    rate = fuzzer.total.cases / (time.process_time() - start)
    seen: list[str] = []

    @settings(
        max_examples=500, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(strategies.cases(space))
    def by_hypothesis(document: Document) -> None:
        seen.append(repr(document))
        attempt(document, "builtin")

    start = time.process_time()
    by_hypothesis()
    slower = len(set(seen)) / (time.process_time() - start)
    print(
        f"Sound design: {fuzzer.total.cases:,} cases, {len(fuzzer.failures)} failures, "
        f"{len(fuzzer.corpus):,} combinations of paths. {rate:.0f} cases a CPU second, "
        f"{rate / slower:.1f} times the distinct cases of Hypothesis alone.\n"
    )
    return not fuzzer.failures


def first_find(space: Space, seed: int, remedy: str | None) -> tuple[float, int, int] | None:
    """Return the CPU seconds until a fault is shrunk, the cases by then, and the requests left."""
    start = time.process_time()

    def stop_if_found() -> None:
        for failure in fuzzer.failures:
            if remedy in (None, failure.remedy):
                raise Found(time.process_time() - start, failure.first_case, failure.requests)

    with TemporaryDirectory() as folder, open_workers(1) as workers:
        fuzzer = Fuzzer(space, seed, Path(folder))
        try:
            fuzzer.run(workers, inf, MOST_CASES, progress=stop_if_found)
        except Found as found:
            return found.args
    return None


def report(name: str, space: Space, seeds: int, remedy: str | None = None) -> bool:
    """Print one fault's row, and return whether it was found at all."""
    finds = [found for seed in range(seeds) if (found := first_find(space, seed, remedy))]
    columns = [
        f"{median(each):,.{digits}f}; {max(each):,.{digits}f}"
        for each, digits in zip(zip(*finds, strict=True), (1, 0, 0), strict=False)
    ]
    print(f"| {name} | {len(finds)} of {seeds} | {' | '.join(columns)} |", flush=True)
    return bool(finds)


@click.command(help=__doc__)
@click.option("--seeds", default=10, type=click.IntRange(0))
@click.option("--sound", default=5000, type=click.IntRange(0), help="Cases for the speed.")
@click.option("--engine", default="builtin", type=click.Choice(["builtin", "vllm-scheduler"]))
def main(seeds: int, sound: int, engine: str) -> None:
    passed = [speed(sound)] if sound and engine == "builtin" else []
    if seeds:
        print("| Fault | Seeds | CPU s: median; most | Cases | Requests left |")
        print("|---|---|---|---|---|")
        for name in OF_THE_DESIGN if engine == "builtin" else ():
            passed.append(report(f"`{name}`", space_around(sim.load(name), {}), seeds))
        name = f"`preempted-prefix-hit`, {engine}"
        passed.append(report(name, Space(engine=engine), seeds, SCHEDULER_REMEDY))
    if not passed:
        raise click.UsageError("these options leave nothing to measure")
    if not all(passed):
        raise click.ClickException("the sound design failed, or a fault was found under no seed")


if __name__ == "__main__":
    main()
