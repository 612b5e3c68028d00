"""The functions that a `[design]` table names."""

from collections.abc import Callable
from typing import Any

from sim.config.design import Design
from sim.faults.decisions import DECISIONS, FOUNDING

_FURTHER = [decision for decision in DECISIONS.values() if decision not in FOUNDING]


class Policies:
    """It has an attribute for each key: `policies.window_count(scheduled, in_flight)`."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self.unusual = {one.key for one in _FURTHER if getattr(design, one.key) != one.default}
        """These keys have a policy that may make something happen in a plain decode row."""

    def __getattr__(self, key: str) -> Callable[..., Any]:
        if key not in DECISIONS:
            raise AttributeError(key)
        policy: Callable[..., Any] = DECISIONS[key].policies[getattr(self._design, key)]
        setattr(self, key, policy)
        return policy
