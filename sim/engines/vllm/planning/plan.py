"""vLLM's start-up adds this to a plan."""

from dataclasses import dataclass

from sim.engines.planning.plan import Plan
from sim.engines.vllm.traits import Traits


@dataclass(frozen=True, kw_only=True)
class VllmPlan(Plan):
    traits: Traits | None = None
    """There are none if vLLM stopped before it had a scheduler."""
