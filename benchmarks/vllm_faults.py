"""Run the scenario of each known fault of vLLM on several releases, and print what each shows.

    python benchmarks/vllm_faults.py [VERSION ...]

By default it takes every tested release, and it fetches those that it lacks.

The head of each scenario in docs/vllm-faults/fixed says what it showed on every minor release, with
0.27.1 for 0.27. They were written from the report, or shrunk from a case of the fuzzer.

Three known faults have none. The race of report 48481 was already fixed in 0.26.0. No release had
the QSA ring's overwrite, since each refuses such drafts or widens the ring. And under decode
context parallelism a row loses its context: before 0.35.0 if it follows a new prompt in the batch,
and before 0.33.0 in the V2 runner's full CUDA graphs.
"""

from pathlib import Path

import click

import sim
from sim.engines.real.process import EngineProcess
from sim.engines.vllm.project import PROJECT, releases
from sim.search.runner import VLLM

FAULTS = Path(__file__).parents[1] / "docs" / "vllm-faults"


def outcome(scenario: Path) -> str:
    try:
        return sim.run(scenario, engine=VLLM).outcome
    except sim.InputError:  # This release lacks a feature that the scenario needs.
        return "unchecked"


@click.command(help=__doc__)
@click.argument("versions", nargs=-1)
@click.option("--faults", default=FAULTS, type=click.Path(exists=True, path_type=Path))
def main(versions: tuple[str, ...], faults: Path) -> None:
    scenarios, columns = sorted(faults.rglob("*.toml")), {}
    for version in versions or releases.tested:
        with releases.using(version):
            columns[version] = [outcome(scenario) for scenario in scenarios]
            EngineProcess.close_shared(PROJECT)
    print(f"| Fault | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for scenario, *outcomes in zip(scenarios, *columns.values(), strict=True):
        print(f"| {scenario.stem} | {' | '.join(outcomes)} |")


if __name__ == "__main__":
    main()
