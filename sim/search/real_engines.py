"""This is what `review` and `bisect` need of a real engine."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from sim.config.schema import Scenario
from sim.engines.real.project import Project
from sim.engines.vllm.project import PROJECT
from sim.search.choices import Choices
from sim.search.runner import VLLM
from sim.search.runner.real_worker import out_of_reach
from sim.search.runner.trust import doubts_about_vllm
from sim.search.space import Document, Space
from sim.search.vllm_cases import generate_for_vllm
from sim.status import Unchecked


class RealEngine(NamedTuple):
    project: Project
    generate: Callable[[Choices, Space], Document]
    out_of_reach: Callable[[Scenario, str], list[str]]
    """It lists what a scenario asks for and the engine's own process cannot be given."""
    self_test: Callable[[str], list[Unchecked]]
    """It says why a run without a finding would prove nothing on the code that is in force."""
    standard_models: Mapping[str, Document]
    """Under each name stand the keys of `[config]` on which behaviour is compared."""


_FULL = {"kind": "full", "block_size": 8}
_WINDOW = {"kind": "sliding", "block_size": 8, "window": 24}
_STATES = {"kind": "mamba", "block_size": 8}

REAL_ENGINES = {
    VLLM: RealEngine(
        PROJECT,
        generate_for_vllm,
        out_of_reach,
        doubts_about_vllm,
        {
            "full attention": {"groups": [_FULL], "num_blocks": 28},
            "fp8 and a window": {"groups": [_FULL | {"dtype": "fp8"}, _WINDOW], "num_blocks": 32},
            "Mamba hybrid": {"groups": [_FULL, _STATES], "num_blocks": 36},
        },
    )
}
