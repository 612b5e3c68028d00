"""A job asks vLLM's process for one run."""

import os
from typing import NamedTuple

from sim.config.schema import Scenario
from sim.engines.vllm.plan import EnginePlan
from sim.engines.vllm.self_test import Plant


class Job(NamedTuple):
    scenario: Scenario
    plan: EnginePlan
    requests: int
    step_us: int | None
    may_reuse: bool = False
    """The worker of the last run may serve again, under a new scheduler."""
    names_sources: bool = False
    """Each address is traced to the line that made it, which about doubles the time."""
    plant: Plant | None = None
    working_folder: str = os.curdir
    """A connector's module is looked for here too."""
