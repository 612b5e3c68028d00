"""Findings: what kvsan tells its user about a fault."""

from dataclasses import dataclass

KINDS = (
    "stale-page",
    "wrong-read",
    "ring-overwrite",
    "wild-write",
    "race",
    "block-size-mismatch",
    "index-overflow",
    "dtype-mismatch",
    "bad-scale",
    "pool-accounting",
    "stall",
    "crash",
)


@dataclass(frozen=True, kw_only=True)
class Event:
    """One line of a finding's history."""

    step: int
    last_step: int
    """Above `step` when the event went on for several steps."""
    event: str
    """written, freed, taken, hit, zeroed, copied, transferred or read"""
    message: str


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
    history: tuple[Event, ...] = ()
    slots: str | None = None
    """A map of `block`, one character for each slot."""
    layer: int | None = None
    """Counted within the group. Only a format or a scale can be wrong in one layer alone."""
    pool: str | None = None
    """prefill or host, if `block` is not in the server's own pool."""
    source: str | None = None
    """It is the engine's file and line, for a crash."""
