"""Turn the names in a design into the functions that the engine calls."""

from sim.config.design import Design
from sim.faults.decisions import DECISIONS
from sim.faults.hooks import Policies

__all__ = ["Policies", "policies_of"]


def policies_of(design: Design) -> Policies:
    return Policies(**{key: one.policies[one.policy_in(design)] for key, one in DECISIONS.items()})
