"""Phrases that every story uses."""

from sim.findings import HistoryEntry
from sim.trace.ops import Access, Op

FREED_BECAUSE = {
    "window": "leaves {0}'s window",
    "finished": "is released as {0} finishes,",
    "preempted": "is released as {0} is preempted,",
    "aborted": "is released as {0} is aborted,",
    "failed": "is released as {0}'s load fails,",
    "checkpoint": "is left in the prefix cache as {0}'s checkpoint,",
}


def positions(start: int, stop: int) -> str:
    return f"position {start}" if stop - start == 1 else f"positions {start}-{stop - 1}"


def event(op: Op, kind: str, message: str) -> HistoryEntry:
    last_step = op.last_step if isinstance(op, Access) else op.step
    who = op.request.id if hasattr(op, "request") else None
    return HistoryEntry(step=op.step, last_step=last_step, event=kind, message=message, request=who)
