"""Sort a trace's rows by time: in memory if they are few, else in sorted runs on disk."""

import heapq
import marshal
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from operator import itemgetter
from typing import IO

from sim.workload.arrival import Arrival

RUN_WEIGHT = 1 << 20
"""A row weighs 8, and one more for each run of tokens that it shares."""
PIECES_IN_A_RUN = 256

_time = itemgetter(0)


class Spool:
    """This keeps at least the `limit` earliest rows. It raises `OSError` if the disk is full."""

    def __init__(self, limit: int | None, cleanup: ExitStack) -> None:
        self._limit = limit
        self._cleanup = cleanup
        self._rows: list[Arrival] = []
        self._weight = 0
        self._file: IO[bytes] | None = None
        self._runs: list[list[tuple[int, int]]] = []
        """A run is a list of pieces, each given by its place in the file and its size."""

    def add(self, row: Arrival) -> None:
        self._rows.append(row)
        self._weight += 8 + len(row.shared)
        if self._weight > RUN_WEIGHT:
            self._spill()

    def rows(self, in_order: bool) -> Iterator[Arrival]:
        """Return the rows in order of time. Those of equal times stay as they were added."""
        self._rows.sort(key=_time)
        runs = [*map(self._read, self._runs), iter(self._rows)]
        return chain(*runs) if in_order else heapq.merge(*runs, key=_time)

    def _spill(self) -> None:
        if self._file is None:
            from tempfile import TemporaryFile

            # Without a buffer, a full disk shows here, and not again when the file is closed.
            self._file = self._cleanup.enter_context(TemporaryFile(buffering=0))  # noqa: SIM115
        rows = sorted(self._rows, key=_time)[: self._limit]
        step = len(self._rows) // PIECES_IN_A_RUN + 1
        pieces = []
        for start in range(0, len(rows), step):
            data = marshal.dumps([*map(tuple, rows[start : start + step])])
            pieces.append((self._file.tell(), len(data)))
            while data:
                data = data[self._file.write(data) :]
        self._runs.append(pieces)
        self._rows, self._weight = [], 0

    def _read(self, pieces: list[tuple[int, int]]) -> Iterator[Arrival]:
        assert self._file
        for place, size in pieces:
            self._file.seek(place)
            yield from map(Arrival._make, marshal.loads(self._file.read(size)))
