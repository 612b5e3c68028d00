"""How fast kvsan replays, as ratios measured side by side in one run.

    python benchmarks/replay.py [SCENARIO ...]

With no scenario it uses the synthetic one beside this file. docs/performance.md has the method.
"""

import gc
import resource
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

import sim
from sim.engine.assembly import assemble
from sim.layout import resolve
from sim.workload.feed import Feed

SYNTHETIC = Path(__file__).with_name("synthetic.toml")


def schedule_only(scenario: sim.Scenario, doze: bool) -> None:
    with ExitStack() as cleanup:
        gc.disable()  # As sim.run does.
        cleanup.callback(gc.enable)
        feed = Feed(scenario, cleanup)
        engine = assemble(scenario, resolve(scenario), feed.step_us, doze)
        deque(engine.steps(feed.requests()), maxlen=0)


def race(repeats: int, *contenders: Callable[[], object]) -> list[float]:
    """Each one's best CPU time. They take turns, so that a noisy spell hits them all."""
    best = [float("inf")] * len(contenders)
    for _ in range(repeats):
        for index, contender in enumerate(contenders):
            start = time.process_time()
            contender()
            best[index] = min(best[index], time.process_time() - start)
    return best


def compare_with_scheduling(path: str, repeats: int) -> None:
    scenario = sim.load(path)
    stats = sim.run(scenario).stats
    checked, dozing, row_by_row = race(
        repeats,
        partial(sim.run, scenario),
        partial(schedule_only, scenario, doze=True),
        partial(schedule_only, scenario, doze=False),
    )
    print(
        f"| {scenario.name} | {stats.steps:,} | {stats.slots_read / 1e9:.2f} | {checked:.2f} "
        f"| {checked / dozing:.2f} | {checked / row_by_row:.2f} |"
    )


def compare_reads(repeats: int) -> None:
    """The same number of slots written, in ever fewer and longer requests."""

    def traffic(count: int) -> sim.Scenario:
        shape = {"count": count, "prompt": 640_000 // count, "output": 160_000 // count}
        settings: dict[str, Any] = {"workload.synthetic": shape, "config.max_num_seqs": 8}
        return sim.load(SYNTHETIC, settings={**settings, "config.num_blocks": 60_000})

    scenarios = [traffic(count) for count in (800, 80, 8)]
    seconds = race(repeats, *(partial(sim.run, scenario) for scenario in scenarios))
    print("\n| Context | Slots written | Slots read | CPU time, as a ratio to the first row |")
    print("|---|---|---|---|")
    for scenario, spent in zip(scenarios, seconds, strict=True):
        stats = sim.run(scenario).stats
        print(
            f"| {800_000 // stats.requests_total:,} | {stats.slots_written:,} "
            f"| {stats.slots_read:,} | {spent / seconds[0]:.2f} |"
        )


@click.command(help=__doc__)
@click.argument("scenarios", nargs=-1)
@click.option("--repeats", default=3, type=click.IntRange(1), help="Take the best of this many.")
def main(scenarios: tuple[str, ...], repeats: int) -> None:
    print(
        "| Scenario | Steps | Slots read (billions) | CPU s, all checks on "
        "| Ratio to scheduling | Ratio to scheduling row by row |\n|---|---|---|---|---|---|"
    )
    try:
        for path in scenarios or [str(SYNTHETIC)]:
            compare_with_scheduling(path, repeats)
    except sim.InputError as error:
        raise click.ClickException(str(error)) from None
    compare_reads(repeats)
    print(f"\nPeak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    main()
