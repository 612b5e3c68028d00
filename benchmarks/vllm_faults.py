"""Run the scenario of each known fault of vLLM on several releases, and print what each shows.

    python benchmarks/vllm_faults.py FOLDER [FOLDER ...]

Each folder holds one release, as `pip install --no-deps --target FOLDER vllm==V` leaves it.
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
