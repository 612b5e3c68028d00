"""Decide whether a turn of an AIPerf session adds to the turns before it, or stands alone."""

from enum import Enum

from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload.reading import BadTrace, Entry


class History(Enum):
    LIVE = "adds to the earlier turns and to the server's answers"
    RECORDED = "adds to the earlier turns, which hold the answers"
    WHOLE = "is a whole prompt"


# AIPerf has renamed message_mode to assistant_responses, and files have either.
_VALUES = {
    "context_mode": {
        "deltas_without_responses": History.LIVE,
        "deltas_with_responses": History.RECORDED,
        "message_array_with_responses": History.WHOLE,
    },
    "message_mode": {"delta": History.LIVE, "history": History.WHOLE},
    "assistant_responses": {"live": History.LIVE, "recorded": History.WHOLE},
}


def stated_history(entry: Entry, before: History | None) -> History | None:
    """Return what the file says of a session. `before` is what it has said so far."""
    for key, modes in _VALUES.items():
        if entry.get(key) is None:
            continue
        stated = modes.get(str(entry[key]).strip().lower().replace("-", "_"))
        if stated is None:
            raise BadLine(f"{key}: expected {' or '.join(modes)}, not {excerpt(entry[key])}")
        if before not in (None, stated):
            raise BadTrace(
                f"{key}: this says that a turn {stated.value}, against what the session has "
                "said before; give a session one mode"
            )
        before = stated
    return before
