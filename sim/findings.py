"""Findings: what kvsan tells its user about a fault."""

from dataclasses import dataclass
from enum import StrEnum


class FindingKind(StrEnum):
    STALE_PAGE = "stale-page"
    WRONG_READ = "wrong-read"
    WRONG_INPUT = "wrong-input"
    RING_OVERWRITE = "ring-overwrite"
    WILD_WRITE = "wild-write"
    RACE = "race"
    BLOCK_SIZE_MISMATCH = "block-size-mismatch"
    INDEX_OVERFLOW = "index-overflow"
    DTYPE_MISMATCH = "dtype-mismatch"
    BAD_SCALE = "bad-scale"
    POOL_ACCOUNTING = "pool-accounting"
    STALL = "stall"
    CRASH = "crash"


KINDS = tuple(map(str, FindingKind))


@dataclass(frozen=True, kw_only=True)
class HistoryEntry:
    """One line of a finding's history."""

    step: int
    last_step: int
    """Above `step` when the event went on for several steps."""
    event: str
    """written, freed, taken, hit, zeroed, copied, transferred, loaded or read"""
    message: str
    request: str | None = None
    """It names the request that did this, or for which it was done."""


@dataclass(frozen=True)
class Place:
    """This is a slot of the pool. A Mamba state fills its block, and has slot 0."""

    block: int
    slot: int


@dataclass(frozen=True, kw_only=True)
class Address:
    """This is where an engine put or sought one position, beside where that belongs."""

    access: str
    """It is write, read or load."""
    step: int
    request: str
    position: int
    is_state: bool = False
    """It is about the Mamba state after that position."""
    computed: Place | None
    """It is None if the engine's address does not reach the position."""
    right: Place | None
    """It is None if the request's block table has no block for the position."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A broken invariant. One found at start-up has no step, request, position or block."""

    kind: str
    step: int | None = None
    request: str | None = None
    group: int | None = None
    position: int | None = None
    """The lowest faulty one."""
    block: int | None = None
    message: str
    history: tuple[HistoryEntry, ...] = ()
    slots: str | None = None
    """It maps `block`, with one character for each slot.

    `w` is written, `!` stale and dangerous, `X` the faulty slot, `r` a rejected draft, `o` other
    content, and `.` zeros.
    """
    layer: int | None = None
    """Counted within the group. Only a format or a scale can be wrong in one layer alone."""
    pool: str | None = None
    """It names the pool of `block`, such as prefill or host, unless that is the server's own."""
    source: str | None = None
    """This place in the engine raised the crash, or made the address or input that is at fault.

    It reads "file:line in function", and is None unless the engine's events name their sources.
    """
    address: Address | None = None
    """A finding about a slot has this, if the engine's events name their sources."""
