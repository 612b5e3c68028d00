"""What the worker knows of one request."""

from dataclasses import dataclass, field

from sim.trace.request import Request


@dataclass(slots=True, eq=False)
class Lane:
    """A request with tables, as far as its Ops have been sent."""

    request: Request
    tables: list[list[int]]
    """The blocks that it holds."""
    views: list[list[int]]
    """What the kernels are given. Unless the worker's copy is append-only, the very same lists."""
    position: int
    """Where its next row starts."""
    step: int
    """The earliest step of its next row."""
    rejected: int = 0
    """Drafts of its row in the step before `step`."""
    steady: bool = False
    """It had a row without drafts in that step, so a plain row can meet nothing new."""
    state_columns: dict[int, int] = field(default_factory=dict)
    """For each Mamba group, where its last accepted state lies."""


Span = tuple[Lane, int, int, int, int]
"""A lane's row: start, stop, where its rejected drafts begin, and how many drafts it has."""
