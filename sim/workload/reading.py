"""What the readers of one trace have in common: the rows they yield, and what they report."""

import math
from collections import Counter
from random import Random
from typing import TypedDict

from sim.config.workload import Workload
from sim.textfile import BadLine

USUAL_STEP_MS = 25
USUAL_ARRIVAL_RATE = 10.0
MAX_IDLE_ROWS = 1 << 21
"""Rows in a row that hold no request. A spreadsheet may save 2**20 empty ones."""

Runs = list[tuple[int, int]]


class Detail(TypedDict, total=False):
    ids: list[int] | None
    """Hash ids. None if the format has them, and this row does not."""
    runs: Runs
    session: int
    output_base: int
    abort_after: int


Row = tuple[int, int, int, Detail | None]
"""Microseconds, prompt length, output length. Plain data, so that it can be put on disk."""


class Unsettled(BadLine):
    """The whole file's fault, which skipping a row would only hide."""


class Reading:
    def __init__(self, workload: Workload, seed: int) -> None:
        self.workload = workload
        self.step_us = round(1000 * (workload.step_ms or USUAL_STEP_MS))
        self.tokens_per_id = workload.tokens_per_id or 0
        self.assumed_unit: str | None = None
        """The unit of time, if only the format says so."""
        self.notes: Counter[str] = Counter()
        """What a run does not replay as it happened. {n} in a note stands for its count."""
        self.first_skipped: str | None = None
        self.media_left_out = 0
        self._random = Random(seed)
        self._seconds = 0.0

    def invented_time(self) -> int:
        self.notes[
            "arrival times: the trace has none, so they are drawn at workload.arrival_rate"
        ] += 1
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
        if isinstance(bad, Unsettled):
            raise bad
        if not self.workload.skip_bad_rows:
            raise BadLine(f"{bad} (workload.skip_bad_rows=true skips such rows)")
        self.first_skipped = self.first_skipped or str(bad)
        self.notes[_BAD_ROWS] += 1
        if self.notes[_BAD_ROWS] > MAX_IDLE_ROWS:
            raise Unsettled(f"{bad}; over {MAX_IDLE_ROWS:,} rows cannot be read")


_BAD_ROWS = "{n} trace rows that cannot be read (workload.skip_bad_rows)"
