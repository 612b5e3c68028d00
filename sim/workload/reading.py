"""The readers of all trace formats share one `Reading`, and a few names."""

import math
from collections import Counter, OrderedDict
from enum import StrEnum
from hashlib import blake2b
from random import Random
from typing import Any, TypeVar

from sim.config.workload import Workload
from sim.status import Unchecked

USUAL_STEP_MS = 25
USUAL_ARRIVAL_RATE = 10.0
MAX_SESSIONS = 1 << 17
MAX_SKIPPED_ROWS = 1 << 21
"""So many rows may hold no request. A spreadsheet may save 2**20 empty ones."""

_BAD_ROWS = Unchecked(
    "{n} trace rows that cannot be read (workload.skip_bad_rows)",
    "correct those rows, or take them out of the trace",
)
_NO_TIMES = "arrival times: the trace has none, so they are drawn at workload.arrival_rate"

# These are keys of AIPerf's input files.
MEDIA = ("image", "images", "image_uuids", "audio", "audios", "video", "videos")
CONTENT = ("text", "texts", *MEDIA)
OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
MODES = ("context_mode", "message_mode", "assistant_responses")

Entry = dict[str, Any]
Runs = list[tuple[int, int]]
"""Each run is a first token and a count."""
State = TypeVar("State")


class NoRequest(StrEnum):
    """These are the notes on rows that are sound, and hold no request."""

    SUMS = "{n} trace rows that hold the sums of the rows above"
    TOTALS = "{n} trace rows that are labelled as totals or averages"
    COMMENTED_OUT = "{n} trace rows that are commented out"
    WARM_UPS = "{n} warm-up requests of the trace"


class BadLine(Exception):
    """A row cannot be read. The code that knows the file and the line number adds them."""


class BadTrace(BadLine):
    """The fault lies in the whole file, so skipping the row would only hide it."""


class Reading:
    """This holds the settings for reading one trace, and what the readers have to report."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self.workload = workload
        self.step_us = round(1000 * (workload.step_ms or USUAL_STEP_MS))
        self.columns = {role: name for role, name in vars(workload.columns).items() if name}
        self.assumed_unit: str | None = None
        """This is the unit of time, if nothing but the file's format gives it."""
        self.notes: Counter[str | Unchecked] = Counter()
        """These say what a run does not replay as it happened. {n} stands for the count."""
        self.row_of_frame = ""
        """Errors add this to the line's number, since a data frame has all its rows on one line."""
        self.first_skipped: str | None = None
        self._random = Random(seed)
        self._seconds = 0.0

    def invented_time(self) -> int:
        """Return the next arrival of a trace that has no times."""
        self.notes[_NO_TIMES] = 1
        return self.drawn_time(self.workload.arrival_rate or USUAL_ARRIVAL_RATE)

    def drawn_time(self, rate: float, burstiness: float = 1.0) -> int:
        """Return the next arrival. Gaps follow a gamma distribution whose shape is `burstiness`."""
        now = self._seconds
        if burstiness == 1:
            self._seconds -= math.log1p(-self._random.random()) / rate
        elif burstiness > 1e9:  # The gaps are as good as equal.
            self._seconds += 1 / rate
        else:
            self._seconds += self._random.gammavariate(burstiness, 1 / burstiness) / rate
        return round(now * 1e6)

    def skip(self, bad: BadLine) -> None:
        """Count a row that cannot be read, if the user allows that."""
        if isinstance(bad, BadTrace):
            raise bad
        if not self.workload.skip_bad_rows:
            raise BadLine(f"{bad} (workload.skip_bad_rows=true skips such rows)")
        self.first_skipped = self.first_skipped or str(bad)
        self.notes[_BAD_ROWS] += 1
        if self.notes[_BAD_ROWS] > MAX_SKIPPED_ROWS:
            raise BadTrace(f"{bad}; over {MAX_SKIPPED_ROWS:,} rows cannot be read")

    def remember(self, sessions: OrderedDict[int, State], session: int, state: State) -> None:
        """Keep a session's state. If there are too many, the one that was idle longest goes."""
        sessions[session] = state
        sessions.move_to_end(session)
        if len(sessions) > MAX_SESSIONS:
            sessions.popitem(last=False)
            self.notes[f"a session's history, once {MAX_SESSIONS:,} others followed it"] = 1


def first_token_of(name: str | bytes) -> int:
    """Hash a name or a text to a token id above all hash ids and below requests' own tokens."""
    data = name.encode(errors="replace") if isinstance(name, str) else name
    return (1 << 47) + (int.from_bytes(blake2b(data, digest_size=6).digest()) >> 2)
