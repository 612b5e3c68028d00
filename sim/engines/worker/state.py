"""What the worker knows of one request."""

from dataclasses import dataclass, field

from sim.caches.groups import Blocks
from sim.trace.request import Request


@dataclass(slots=True, eq=False)
class RequestState:
    request: Request
    held: list[list[int]]
    """These are the blocks that it holds in each group, as the scheduler has them."""
    tables: list[list[int]]
    """These are the same lists, unless the worker never hears of the columns that are vacated."""
    position: int
    """Its next row should start here."""
    rejected: int = 0
    last_step: int = -1
    """So many drafts of its row in this step were rejected."""
    on_device: dict[int, Blocks] = field(default_factory=dict)
    """For each attention group, it has the table that the kernels were last given."""
    state_columns: dict[int, int] = field(default_factory=dict)
    """For each Mamba group, it has the column from which the next row loads its state."""
