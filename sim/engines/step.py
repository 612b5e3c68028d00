"""A Step: what a scheduler decided. It lists changes, so quiet requests cost nothing."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sim.trace.ops import DEVICE, Transfer
from sim.trace.request import Request


@dataclass(slots=True)
class Row:
    """One request's share of a batch."""

    request: Request
    computed: int
    """Tokens before this row, as the scheduler counts them; a prefix hit is included."""
    tokens: int
    drafts: int
    """How many of `tokens` are drafts."""
    admitted: bool
    samples: bool
    accepted: int = 0
    """How many of `drafts` the model will accept."""


class Checkpoint(NamedTuple):
    """A prefill row also stores its Mamba state after `length` tokens, for the prefix cache."""

    request: Request
    group: int
    length: int
    block: int
    """It need not be in the request's table."""


@dataclass(slots=True)
class Grant:
    """`blocks` enter a request's table from `column` on."""

    request: Request
    group: int
    column: int
    blocks: list[int]


@dataclass(slots=True)
class Drop:
    """Columns `start` to `stop` of a request's table become null."""

    request: Request
    group: int
    start: int
    stop: int


@dataclass(slots=True)
class Reservation:
    """A request gets its tables, and waits for positions `hit` to `upto` to be loaded."""

    request: Request
    hit: int
    upto: int


@dataclass(slots=True)
class Traffic:
    """What a scheduler with a connector decided besides. The first three take effect first."""

    landed: list[Transfer] = field(default_factory=list)
    loaded: list[Request] = field(default_factory=list)
    """They run from this step on."""
    failed: list[Request] = field(default_factory=list)
    """Their loads failed, and they give up their tables."""
    reserved: list[Reservation] = field(default_factory=list)
    issued: list[Transfer] = field(default_factory=list)


@dataclass(slots=True)
class Step:
    """One turn of the engine. Its lists take effect in the order in which they stand.

    A running request that is in neither `rows` nor `paused` has an *implicit row*: it decodes one
    token. An engine may leave a row implicit only at a position that is no multiple of
    `Layout.stride`.
    """

    index: int
    arrived: list[Request] = field(default_factory=list)
    aborted: list[Request] = field(default_factory=list)
    preempted: list[Request] = field(default_factory=list)
    paused: list[Request] = field(default_factory=list)
    drops: list[Drop] = field(default_factory=list)
    grants: list[Grant] = field(default_factory=list)
    zero: list[int] = field(default_factory=list)
    copies: tuple[tuple[int, int], ...] = ()
    """Source and destination."""
    rows: list[Row] = field(default_factory=list)
    checkpoints: tuple[Checkpoint, ...] = ()
    emitted: dict[Request, int] = field(default_factory=dict)
    """Output tokens kept from the explicit rows that were delivered."""
    finished: list[Request] = field(default_factory=list)
    stalled: tuple[Request, str] | None = None
    """A request that can never finish, and why. The engine has given it up."""
    free_queue: list[int] | None = None
    """After `finished`. An engine may leave it out while its counts add up."""
    num_free: int | None = None
    """It stands in for `free_queue`, where an engine gives only the count."""
    tokens: int = 0
    """The size of the batch, implicit rows included."""
    blocks_in_use: int = 0
    """While the batch runs."""
    evictions: int | None = None
    """None if the engine does not tell."""
    traffic: Traffic | None = None
    common_blocks: tuple[list[int], ...] = ()
    """For cascade attention: each group's leading blocks that all requests are said to share."""
    pool: str = DEVICE
    time_us: int = 0
