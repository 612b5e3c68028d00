"""Measure how soon the fuzzer finds each bundled public fault, given only its design and layout.

    python benchmarks/catalogue.py [--seeds N] [--seconds N] [NAME ...]

It exits 1 if a fault is found under no seed. The fuzzer gets a scenario's groups, design, kernel
and uninitialised memory, and none of its requests, scheduler settings or transfers. The clock stops
at a shrunk failure that goes away under the scenario's fix.

The scenarios re-enact 33 public faults on the built-in engine, and the invariant that each names is
model-labelled. Under seeds 0 to 4, on a shared AMD EPYC core with Python 3.11, every one was found
within 42 CPU seconds. The medians are at most 6 seconds, but for zeroing-races-offload (16) and
preemption-frees-nothing (11).

Four more public faults need what the built-in engine lacks:

\b
  TensorRT-LLM 2983  a window that wraps round within blocks of the prefix cache
  SGLang 34808       a radix tree whose pages are wider than the grid of Mamba checkpoints
  SGLang 25805       a second pool for windows, with a map from full pages into it
  SGLang 34870       a radix tree that owns pages on insertion, with keys one token short
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

import sim
from sim.config.bundled import bundled_scenarios
from sim.config.worker import WorkerSpec
from sim.search.fuzz import Fuzzer
from sim.search.space import space_around
from sim.search.workers import open_workers


class Found(Exception):
    pass


def time_to_find(name: str, seed: int, seconds: float) -> tuple[float, int] | None:
    """Return the CPU seconds until a failure that the fix removes is shrunk, and the cases."""
    fixed, start = sim.load(name, fixed=True), time.process_time()
    faulty = sim.load(name)
    given = replace(faulty, transfer=None, worker=WorkerSpec(memory=faulty.worker.memory))
    finds: list[tuple[float, int]] = []

    def stop_if_found() -> None:
        spent = time.process_time() - start
        for failure in fuzzer.failures if spent <= seconds else ():
            repaired = replace(sim.load(failure.path), design=fixed.design, kernel=fixed.kernel)
            kinds = {finding.kind for finding in sim.run(repaired).findings}
            if failure.cause.symptom.kind not in kinds:
                finds.append((spent, failure.first_case))
        if finds or spent > seconds:
            raise Found

    with TemporaryDirectory() as folder, open_workers(1) as workers, suppress(Found):
        fuzzer = Fuzzer(space_around(given, {}), seed, Path(folder))
        fuzzer.run(workers, float("inf"), progress=stop_if_found)
    return finds[0] if finds else None


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--seeds", default=5, type=click.IntRange(1))
@click.option("--seconds", default=60.0, type=click.FloatRange(0), help="Of CPU, for each search.")
def main(names: tuple[str, ...], seeds: int, seconds: float) -> None:
    sourced = [name for name in bundled_scenarios() if sim.load(name).source]
    print("| Scenario | Found | CPU s: median; most | Cases: median |\n|---|---|---|---|")
    always, never = 0, []
    for name in names or sourced:
        finds = [found for seed in range(seeds) if (found := time_to_find(name, seed, seconds))]
        always += len(finds) == seeds
        never += [] if finds else [name]
        times, cases = [spent for spent, _ in finds], [count for _, count in finds]
        figures = f"{median(times):.1f}; {max(times):.1f} | {median(cases):,.0f}" if finds else "|"
        print(f"| `{name}` | {len(finds)} of {seeds} | {figures} |", flush=True)
    print(f"\n{always} of {len(names or sourced)} were found under every seed.")
    if never:
        raise click.ClickException(f"found under no seed: {', '.join(never)}")


if __name__ == "__main__":
    main()
