"""A trace file: recognised from its content, checked whole, then streamed."""

import heapq
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from operator import attrgetter
from pathlib import Path
from tempfile import TemporaryDirectory

from sim.core.errors import InputError, excerpt
from sim.core.textfile import BadLine, numbered_lines
from sim.workload import azure, mooncake
from sim.workload.arrival import Arrival

MAX_TITLE_LINES = 50
MAX_UNSORTED_ROWS = 2_000_000


class Trace:
    """The first `limit` arrivals of a file.

    One pass counts and checks the rows, so that a bad line is reported before the run and not
    minutes into it. Only a file that is out of order is ever held in memory.
    """

    def __init__(self, name: str, limit: int | None, cleanup: ExitStack) -> None:
        self._name = name
        self._path = _rereadable(name, cleanup)
        self._in_order = True
        self.has_more = False
        self.count = self.rows_without_ids = latest = 0
        for arrival in self._rows():
            self._in_order &= not self.count or arrival.time_us >= latest
            if self.count == limit:
                self.has_more = True
                break
            self.count += 1
            self.rows_without_ids += arrival.lacks_ids
            latest = arrival.time_us
        if not self.count:
            raise InputError(f"{name}: the trace has no requests")
        if not self._in_order and self.count > MAX_UNSORTED_ROWS:
            raise InputError(
                f"{name}: the arrivals are out of order, and kvsan sorts {MAX_UNSORTED_ROWS:,} "
                "rows at most; sort the file by time, or give --limit"
            )

    def arrivals(self) -> Iterator[Arrival]:
        """In order of time, counted from the first."""
        rows = self._rows()
        if not self._in_order:
            rows = iter(heapq.nsmallest(self.count, rows, key=attrgetter("time_us")))
        origin = None
        for arrival in islice(rows, self.count):
            origin = arrival.time_us if origin is None else origin
            yield arrival._replace(time_us=arrival.time_us - origin)

    def _rows(self) -> Iterator[Arrival]:
        reader: azure.AzureRows | mooncake.MooncakeRows | None = None
        first = None
        for number, line in numbered_lines(self._path, self._name):
            first = first or (number, line)
            try:
                if reader is None:
                    reader = mooncake.MooncakeRows.recognise(line) or azure.AzureRows.recognise(
                        line
                    )
                if reader is None and number > MAX_TITLE_LINES:
                    break
                if reader and (arrival := reader.parse(line)):
                    yield arrival
            except BadLine as bad:
                raise InputError(f"{self._name}: line {number}: {bad}") from None
        if first and reader is None:
            raise InputError(
                f"{self._name}: line {first[0]}: {excerpt(first[1])} starts no trace that kvsan "
                f"knows; it reads Azure CSV (columns {', '.join(azure.COLUMNS)}) and Mooncake "
                f"JSON Lines (keys {', '.join(mooncake.KEYS)}, hash_ids)"
            )


def _rereadable(name: str, cleanup: ExitStack) -> Path:
    """A pipe can be read only once, so it is copied to a temporary file."""
    path = Path(name)
    if "\0" in name:
        raise InputError(f"{excerpt(name)}: not a file name")
    if not (os.path.exists(path) and path.is_fifo()):
        return path
    try:
        copy = Path(cleanup.enter_context(TemporaryDirectory(prefix="kvsan-"))) / "trace"
        with path.open("rb") as pipe, copy.open("wb") as file:
            shutil.copyfileobj(pipe, file)
    except OSError as error:
        raise InputError(f"{name}: cannot copy the piped trace: {error.strerror}") from None
    return copy
