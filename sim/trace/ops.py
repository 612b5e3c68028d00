"""Ops: what happens to memory. They are all that the sanitizer and the cross-check see."""

from dataclasses import dataclass, field

from sim.caches.codecs import Codecs
from sim.trace.request import Request

DEVICE, PREFILL, HOST = "device", "prefill", "host"
"""The pools: the server's own, its prefill node's, and that of blocks offloaded to host memory."""

SCHEDULER, COMPUTE, COPY, NETWORK = "scheduler", "compute", "copy", "network"
"""The channels. The network orders nothing, so each load has a lane of its own: "network 7"."""

PADDING = -1
"""In place of a transfer's source page: the destination is filled with zeros."""
NO_STATE = -1
"""In place of a column: the row starts from a state of zeros, and loads none."""


@dataclass(slots=True, eq=False)
class Op:
    """Ops on one channel happen in the order given; only `waits_for` orders two channels.

    The scheduler issues every Op, so each also follows all that the scheduler has waited for.
    """

    step: int
    channel: str = field(default=COMPUTE, kw_only=True)
    waits_for: tuple["Op", ...] = field(default=(), kw_only=True)


@dataclass(slots=True, eq=False)
class Mark(Op):
    """A point on a channel, which touches no memory. It waits, or is waited for."""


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
    """window, finished, preempted, aborted, failed (its load), or checkpoint (it is stored)"""


@dataclass(slots=True, eq=False)
class Zero(Op):
    blocks: list[int]
    reach: float = 1.0
    """In pages, from the start of each block. Above 1, it runs into the next block."""


@dataclass(slots=True, eq=False)
class Copy(Op):
    """One whole page onto another."""

    source: int
    destination: int


@dataclass(slots=True, eq=False)
class Transfer(Op):
    """Positions `start` to `stop` of one group change pools, in pages of `unit` slots.

    Each pool numbers such pages through: a block of `n` of them has those from `block * n` on.
    """

    request: Request
    group: int
    start: int
    stop: int
    source_pool: str
    destination_pool: str
    sources: list[int]
    destinations: list[int]
    unit: int
    last_step: int = 0
    """When the scheduler hears that it has ended. Until then, an estimate."""
    failed: bool = False
    """It ends with an error, and has moved nothing."""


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
class Litter(Access):
    """Before any request is served, junk fills every page of `table`."""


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


def name_of(op: Op) -> str:
    """What a report calls one side of a race."""
    if isinstance(op, Transfer):
        return f"{op.request.id}'s {'store' if op.destination_pool == HOST else 'load'}"
    if isinstance(op, Access):
        return f"{op.request.id}'s row of step {op.step}"
    return f"the {'zeroing' if isinstance(op, Zero) else 'page copy'} of step {op.step}"
