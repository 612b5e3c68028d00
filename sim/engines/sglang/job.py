"""kvsan sends this to SGLang's process for each run."""

from typing import NamedTuple

from sim.config.schema import Scenario
from sim.engines.sglang.plan import Plan


class Job(NamedTuple):
    scenario: Scenario
    plan: Plan
    requests: int
    step_us: int | None
    names_sources: bool = False
    """Each address is traced to the line that made it, which about doubles the time."""
