"""A plan is stressed by runs of the engine's scheduler, which add up to this."""

from collections import Counter
from dataclasses import dataclass, field

from sim.result import Result
from sim.search.space import Document
from sim.status import Unchecked

FEW_SEQUENCES = 16
LONGEST = "the longest request"
ON_A_GPU = "test that part on a GPU"


@dataclass
class Stress:
    """This sums up the runs so far. They end at the first finding."""

    document: Document = field(default_factory=dict)
    """It is the run with the finding, or else the first on a tight pool."""
    result: Result | None = None
    workload: str = ""
    runs: int = 0
    paths: Counter[str] = field(default_factory=Counter)
    unchecked: dict[Unchecked, None] = field(default_factory=dict)
    exercised: dict[str, None] = field(default_factory=dict)

    @property
    def has_failed(self) -> bool:
        return bool(self.result and self.result.findings)
