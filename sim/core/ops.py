"""Ops: what happens to memory. They are all that the sanitizer and the cross-check see."""

from dataclasses import dataclass, field

from sim.core.codecs import Codecs
from sim.core.request import Request

COMPUTE = "compute"


@dataclass(slots=True, eq=False)
class Op:
    """Ops on one channel happen in the order given; only `waits_for` orders two channels."""

    step: int
    channel: str = field(default=COMPUTE, kw_only=True)
    waits_for: tuple["Op", ...] = field(default=(), kw_only=True)


@dataclass(slots=True, eq=False)
class TableEdit(Op):
    request: Request
    group: int
    column: int
    blocks: list[int]


@dataclass(slots=True, eq=False)
class Take(TableEdit):
    """Blocks enter a table: to be written, or as a prefix hit only to be read."""

    hit: bool


@dataclass(slots=True, eq=False)
class Release(TableEdit):
    """Blocks leave a table."""

    cause: str
    """window, finished, preempted or aborted"""


@dataclass(slots=True, eq=False)
class Zero(Op):
    blocks: list[int]


@dataclass(slots=True, eq=False)
class Copy(Op):
    """One whole page onto another."""

    source: int
    destination: int


@dataclass(slots=True, eq=False)
class Access(Op):
    """A row of positions `start` to `stop` meets one group's cache."""

    request: Request
    group: int
    table: list[int]
    """The worker's live table. Whoever needs it after this Op must copy it."""
    start: int
    stop: int
    rejected_from: int
    """Positions from here on are drafts that the model rejects."""
    last_step: int
    """Above `step` if the Op stands for plain decode rows, one in each step."""
    codecs: Codecs
    """With which an attention group's layers store or load. Empty for other groups."""


@dataclass(slots=True, eq=False)
class Write(Access):
    """Store the row's keys and values."""


@dataclass(slots=True, eq=False)
class Read(Access):
    """Attend from the row; in a ring, compress the groups that close in it."""

    granule: int
    """The kernel loads every aligned run of this many slots that holds a needed one."""


@dataclass(slots=True, eq=False)
class StateRead(Access):
    """Load the Mamba state after `start` tokens."""

    column: int


@dataclass(slots=True, eq=False)
class StateWrite(Access):
    """Store the Mamba state after `stop - drafts` tokens, then each later one a column on."""

    column: int
    drafts: int
