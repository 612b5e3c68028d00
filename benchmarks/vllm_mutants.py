"""Plant one-line mutants in a copy of vLLM, and fuzz each blindly for some CPU seconds.

    python benchmarks/vllm_mutants.py [--seconds N] [--seed N] [NAME ...]

Run it where vLLM 0.36.0 is importable. A mutant is found by the first case that has a finding on
it, and none on the release. It exits 1 if one that has no `missed` reason is not found.
"""

import time
import tomllib
from itertools import count
from math import inf
from pathlib import Path

import click
from vllm_copy import changed, cpu_seconds, running_on

from sim.engines.real.releases import Checkout
from sim.search.batch import Batch, run_batch
from sim.search.runner import VLLM, with_connector
from sim.search.space import Space, space_around
from sim.search.trial import attempt

MUTANTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())["mutant"]
CASES_AT_ONCE = 10


def search(
    copy: Checkout, space: Space, seed: int, seconds: float
) -> tuple[float, int, str] | None:
    """Return the CPU seconds, with start-up, the cases, and the finding's kind and source."""
    start, cases = time.process_time(), 0
    for number in count():
        with running_on(copy):
            found = run_batch(Batch(space, seed, number, CASES_AT_ONCE, (), inf))
            if (spent := cpu_seconds() - start) > seconds:
                break
        for cause, documents in found.failures.items():
            for place, document in documents.items():
                if not attempt(document, space.engine).symptom:
                    return spent, cases + place, " at ".join(filter(None, cause.symptom))
        cases += found.cases
    return None


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([one["name"] for one in MUTANTS]), metavar="")
@click.option("--seconds", default=120.0)
@click.option("--seed", default=0)
@click.option("--aimed", is_flag=True, help="Pin the keys in a mutant's `aim`, as --set would.")
def main(names: tuple[str, ...], seconds: float, seed: int, aimed: bool) -> None:
    missed = []
    print("| Mutant | Part | Seconds | Cases | Finding |\n|---|---|---|---|---|")
    for mutant in (one for one in MUTANTS if one["name"] in names or not names):
        engine = with_connector(VLLM, mutant.get("kv_transfer_config"))
        space = space_around(None, mutant.get("aim", {}) if aimed else {}, engine)
        with changed([mutant]) as copy:
            found = search(copy, space, seed, seconds)
        row = f"{found[0]:.0f} | {found[1]:,} | {found[2]}" if found else "| | not found"
        print(f"| {mutant['name']} | {mutant['part']} | {row} |", flush=True)
        missed += [mutant["name"]] * (not found and "missed" not in mutant)
    if missed:
        raise click.ClickException(f"not found: {', '.join(missed)}")


if __name__ == "__main__":
    main()
