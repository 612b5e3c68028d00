"""A Step is what a scheduler decided, as vLLM's SchedulerOutput is. A worker makes events of it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from sim.trace.events import DEVICE
from sim.trace.request import Request


class Row(Struct):
    """This is one request's share of a batch."""

    request: Request
    computed: int
    """The scheduler counts so many tokens before this row, a prefix hit included."""
    tokens: int
    drafts: int
    """So many of `tokens` are drafts."""
    admitted: bool
    samples: bool
    accepted: int = 0
    """The model will accept so many of the drafts."""


class DecodeRows(Struct):
    """A request has a plain decode row in each of `rows` steps from `step` on."""

    request: Request
    step: int
    start: int
    rows: int
    drafts: int
    accepted: tuple[int, ...]
    """With drafts, it says how many of them each row kept."""
    groups: Collection[int]
    """The rows are told for these groups now, and for the others at another time."""


class Checkpoint(NamedTuple):
    """A prefill row also stores its Mamba state after `length` tokens, for the prefix cache."""

    request: Request
    group: int
    length: int
    block: int
    """It need not be in the request's table."""


class NewBlocks(Struct):
    """These blocks enter a request's table from `column` on."""

    request: Request
    group: int
    column: int
    blocks: list[int]


class Drop(Struct):
    """Columns `start` to `stop` of a request's table become null."""

    request: Request
    group: int
    start: int
    stop: int


class Reservation(NamedTuple):
    """A request gets its tables, and waits for positions `hit` to `upto` to be loaded."""

    request: Request
    hit: int
    upto: int


@dataclass(slots=True, eq=False)
class Transfer:
    """Positions `start` to `stop` of one group change pools, in the pages of a Copy event."""

    request: Request
    group: int
    start: int
    stop: int
    source_pool: str
    destination_pool: str
    sources: list[int]
    destinations: list[int]
    unit: int
    failed: bool = False
    stream: str = ""
    step: int = 0
    last_step: int = 0
    """The scheduler hears in this step that it has ended. Until then, this is an estimate."""


@dataclass(slots=True)
class Traffic:
    """A scheduler with a connector decides this too. The first two lists take effect first."""

    landed: list[Transfer] = field(default_factory=list)
    failed: list[Request] = field(default_factory=list)
    """Their loads failed, and they give up their tables."""
    reserved: list[Reservation] = field(default_factory=list)
    issued: list[Transfer] = field(default_factory=list)


class Step(Struct):
    """This is one turn of the engine. Its lists take effect in the order in which they stand."""

    index: int
    pool: str = DEVICE
    time_us: int = 0
    decoded: list[DecodeRows] = []
    """These rows of earlier steps are only told now."""
    arrived: list[Request] = []
    aborted: list[Request] = []
    preempted: list[Request] = []
    drops: list[Drop] = []
    evicted: list[int] = []
    """These blocks have left the prefix cache, if the engine tells."""
    new_blocks: list[NewBlocks] = []
    zero: list[int] = []
    copies: tuple[tuple[int, int], ...] = ()
    """Each pair is a source and a destination."""
    rows: list[Row] = []
    decoding: list[DecodeRows] = []
    """These rows reach up to this step's."""
    checkpoints: tuple[Checkpoint, ...] = ()
    cached: list[int] = []
    """These blocks have entered the prefix cache, if the engine tells."""
    emitted: dict[Request, int] = {}
    """It counts the output tokens kept from each of the `rows` that was delivered."""
    finished: list[Request] = []
    stalled: tuple[Request, str] | None = None
    """The engine has given up this request, which can never finish for this reason."""
    free_queue: list[int] | None = None
    """It is as it stands after `finished`. An engine may leave it out while its counts add up."""
    num_free: int | None = None
    """It stands in for `free_queue`, where an engine gives only the count."""
    free_queue_ends: tuple[list[int], list[int], int] | None = None
    """These are the head, the tail and the length of the free queue, for a reader."""
    tokens: int = 0
    """This is the size of the whole batch."""
    in_decode_runs: int | None = None
    """So many more requests are in the batch than in `rows`. It is None if runs are off."""
    blocks_in_use: int = 0
    traffic: Traffic | None = None
    common_blocks: tuple[list[int], ...] = ()
    """For cascade attention, all requests are said to share these leading blocks of each group."""
