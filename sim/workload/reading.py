"""The readers of all trace formats yield the same rows, and share one `Reading`."""

import math
from collections import Counter
from random import Random
from typing import Any, TypedDict

from sim.config.workload import Workload
from sim.status import Unchecked
from sim.textfile import BadLine

USUAL_STEP_MS = 25
USUAL_ARRIVAL_RATE = 10.0
MAX_SKIPPED_ROWS = 1 << 21
"""So many rows may hold no request. A spreadsheet may save 2**20 empty ones."""

BAD_ROWS = Unchecked(
    "{n} trace rows that cannot be read (workload.skip_bad_rows)",
    "correct those rows, or take them out of the trace",
)
MEDIA_WITHOUT_LENGTH = Unchecked(
    "{n} images, sounds or videos in the trace's prompts, whose lengths in tokens are not known",
    "set workload.tokens_per_media to their length, or to 0 to leave them out",
)
SUMS = "{n} trace rows that hold the sums of the rows above"
TOTALS = "{n} trace rows that are labelled as totals or averages"
COMMENTED_OUT = "{n} trace rows that are commented out"
WARM_UPS = "{n} warm-up requests of the trace"
ROWS_WITHOUT_REQUEST = (SUMS, TOTALS, COMMENTED_OUT, WARM_UPS)
_NO_TIMES = "arrival times: the trace has none, so they are drawn at workload.arrival_rate"

Entry = dict[str, Any]
Runs = list[tuple[int, int]]
"""Each run is a first token and a count."""


class Detail(TypedDict, total=False):
    ids: list[int] | None
    """These are the hash ids, or None if the format has them and this row does not."""
    runs: Runs
    session: int
    output_base: int
    abort_after: int


Row = tuple[int, int, int, Detail | None]
"""A row has a time in microseconds and two lengths. It is plain data, so that it can go to disk."""


class BadTrace(BadLine):
    """The fault lies in the whole file, so skipping the row would only hide it."""


class Reading:
    """This holds the settings for reading one trace, and what the readers have to report."""

    def __init__(self, workload: Workload, seed: int) -> None:
        self.workload = workload
        self.step_us = round(1000 * (workload.step_ms or USUAL_STEP_MS))
        self.tokens_per_id = workload.tokens_per_id or 0
        given = workload.columns
        self.columns = given.time, given.prompt, given.output, given.hash_ids, given.session
        self.assumed_unit: str | None = None
        """This is the unit of time, if nothing but the file's format gives it."""
        self.notes: Counter[str | Unchecked] = Counter()
        """These say what a run does not replay as it happened. {n} stands for the count."""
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
        self.notes[BAD_ROWS] += 1
        if self.notes[BAD_ROWS] > MAX_SKIPPED_ROWS:
            raise BadTrace(f"{bad}; over {MAX_SKIPPED_ROWS:,} rows cannot be read")
