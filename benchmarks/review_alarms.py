"""Count the new faults that reviews see in the harmless changes of vllm_changes.toml.

    python benchmarks/review_alarms.py [NAME ...]

This is the search and the sorting of `kvsan review`, but the engines serve every seed, so that the
time goes to cases and not to imports. `review.py harmless` runs the command itself. Any new fault
is a false alarm, and so is a case that looked new and was left unsorted. Either exits 1.
"""

import time
from dataclasses import replace

import click
from review import CHANGES, RELEASE
from vllm_copy import texts_after

from sim.engines.real.checkouts import edited
from sim.engines.vllm.install import SKIP_SELF_TEST
from sim.engines.vllm.project import PROJECT
from sim.search.review.campaign import Campaign
from sim.search.review.corpus import Corpus
from sim.search.review.diff import compare
from sim.search.review.pool import Pool
from sim.search.review.reviewing import start_both
from sim.search.review.sides import Side, Sides
from sim.search.review.sorting import Standing
from sim.search.runner import VLLM
from sim.search.space import Space
from sim.search.workers import process_pool


def search(pool: Pool, sides: Sides, seed: int, seconds: float) -> list[int]:
    """Return the numbers of cases, of alarms, of fixed faults and of old ones."""
    diff, space = compare(PROJECT, [one.folder for one in sides]), Space({}, VLLM, wide=True)
    about = sides[1].real.generate, space, Corpus(None, VLLM), seed, time.time()
    (campaign := Campaign(sides, diff, *about)).run(pool, time.time() + seconds, lambda: None)
    while pool:
        pool.collect()
    found, unsorted = campaign.close()
    for alarm in (alarms := found[Standing.NEW] + unsorted):
        click.echo(f"{alarm.finding.message}: {alarm.case}", err=True)
    others = len(found[Standing.FIXED]), len(found[Standing.EXISTING])
    return [campaign.tally.cases, len(alarms), *others]


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--seconds", default=60.0, help="For each seed.")
@click.option("--seeds", default=5)
@click.option("--jobs", default=2)
def main(names: tuple[str, ...], seconds: float, seeds: int, jobs: int) -> None:
    base, alarms = Side(RELEASE, VLLM, RELEASE, variables={SKIP_SELF_TEST: "1"}), 0
    print("| Change | Seed | Cases | New | Fixed | Already there |", "|---" * 6 + "|", sep="\n")
    with process_pool(jobs) as workers:
        pool = Pool(workers)
        for number, change in enumerate(CHANGES["harmless"]):
            if names and change["name"] not in names:
                continue
            with edited(base.folder, texts_after(base.folder, change["edits"])) as copy:
                sides = base, replace(base, checkout=copy)
                pool.map(start_both, [sides] * jobs)
                for seed in range(number * seeds, (number + 1) * seeds):
                    counts = search(pool, sides, seed, seconds)
                    print(
                        f"| {change['name']} | {seed} | {' | '.join(map(str, counts))} |",
                        flush=True,
                    )
                    alarms += counts[1]
                pool.map(Side.close, [sides[1]] * jobs)
    if alarms:
        raise click.ClickException(f"{alarms} false alarms")


if __name__ == "__main__":
    main()
