"""Phrases that every story uses."""

from sim.caches.groups import Group, Mamba
from sim.findings import HistoryEntry
from sim.trace.events import Cause, Content, Event, Free, Load

_CONTENTS_NAMED = 3
_FREED_BECAUSE = {
    Cause.WINDOW: "leaves {0}'s window",
    Cause.FINISHED: "is released as {0} finishes,",
    Cause.PREEMPTED: "is released as {0} is preempted,",
    Cause.ABORTED: "is released as {0} is aborted,",
    Cause.FAILED: "is released as {0}'s load fails,",
    Cause.CHECKPOINT: "is left in the prefix cache as {0}'s checkpoint,",
    Cause.REPLACED: "gives way to another block in {0}'s table,",
}


def positions(start: int, stop: int) -> str:
    return f"position {start}" if stop - start == 1 else f"positions {start}-{stop - 1}"


def entry(event: Event, verb: str, message: str) -> HistoryEntry:
    request, step = getattr(event, "request", None), event.step
    who = request.id if request else None
    return HistoryEntry(step=step, last_step=step, event=verb, message=message, request=who)


def freed(event: Free, block: int, has_window: bool = True) -> HistoryEntry:
    because = _FREED_BECAUSE[event.cause]
    if event.cause is Cause.WINDOW and not has_window:
        because = "leaves {0}'s table"
    what = f"block {block} {because.format(event.request.id)} and returns to the pool"
    return entry(event, "freed", what)


def loaded(load: Load, group: Group) -> HistoryEntry:
    parts = list(dict.fromkeys(_content(content, group) for content in load.contents))
    if len(parts) > _CONTENTS_NAMED:
        parts[_CONTENTS_NAMED:] = ["more"]
    what = f"block {load.block} is loaded with {' and '.join(parts) or 'zeros'}"
    return entry(load, "loaded", what)


def _content(content: Content, group: Group) -> str:
    if content.request is None:
        return "bytes that belong to no position"
    what = positions(content.position, content.position + content.count)
    if isinstance(group, Mamba):
        what = f"state after {content.position + 1} tokens"
    elif content.rejected:
        what = f"rejected drafts at {what}"
    return f"{content.request.id}'s {what}"
