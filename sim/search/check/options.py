"""The user, or a search for a remedy, says how far a check goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sim.search.check.workloads import Workload
from sim.search.runner import Progress


@dataclass(frozen=True)
class CheckOptions:
    """These say what a deployment is tried on, beside its own workloads."""

    trace: str | None = None
    limit: int | None = None
    progress: Progress | None = None
    kernels: Mapping[str, Any] = field(default_factory=dict)
    """These are `run`'s options for a cross-check."""
    first: tuple[Workload, ...] = ()
    shrinks: bool = True
    is_remedy: bool = False
    """Only a whole verdict is of use, so it ends at the first thing that is unchecked."""
