"""Recognise a trace file by its content, check it once, and then yield its rows in order."""

import math
import os
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from sim.config.limits import MAX_TRACE_ROWS
from sim.config.workload import Workload
from sim.errors import InputError
from sim.status import Unchecked
from sim.textfile import BadLine, split_lines, text_chunks
from sim.workload.arrival import Arrival
from sim.workload.mooncake import runs_of
from sim.workload.reading import ROWS_WITHOUT_REQUEST, Reading, Row
from sim.workload.sessions import Conversations
from sim.workload.spool import Spool

if TYPE_CHECKING:
    from sim.workload.records import Records
    from sim.workload.table import Table

ROWS_PAST_LIMIT = 256
"""If these are in order too, the rest of the file is taken to be."""
USUAL_RATES = (1 / 150, 500)
"""Beyond these requests a second, the unit of time may be off by a thousand."""

_JSON = re.compile(r"(?:[\s\ufeff]+|(?:#|//|```).*\n)*+(?:\{|\[\s*(?:[]{]|\Z))")


class Trace:
    """This holds the earliest `workload.limit` requests. It reports a bad row before the run."""

    def __init__(self, workload: Workload, seed: int, cleanup: ExitStack) -> None:
        name = self._name = workload.trace or ""
        self._reading = Reading(workload, seed)
        self._spool = Spool(workload.limit, cleanup)
        self._in_order = True
        self._seen = self._span_us = self._rows_without_ids = 0
        try:
            with closing(self._rows()) as rows:
                self._seen = self._take(rows, workload.limit)
        except OSError as error:
            raise InputError(
                f"{name}: cannot keep the rows in a temporary file: {error.strerror}; "
                "TMPDIR chooses its folder"
            ) from None
        if not self._seen:
            causes = [*self.passed_over(), *(each.what for each in self.unchecked())]
            if first := self._reading.first_skipped:
                causes.append(f"the first of them: {first}")
            causes += ["if it is a pipe, it can be read only once"] * (not os.path.isfile(name))
            raise InputError("; ".join([f"{name}: the trace has no requests", *causes]))
        self.count = min(self._seen, workload.limit or self._seen)
        self.has_more = self._seen > self.count
        self.rows_without_request = sum(self._reading.notes[each] for each in ROWS_WITHOUT_REQUEST)

    def arrivals(self) -> Iterator[Arrival]:
        """Yield the arrivals in order, with their times counted from the first."""
        origin, self._rows_without_ids = None, 0
        conversations, size = Conversations(self._reading), self._reading.tokens_per_id
        for time, prompt, output, detail in islice(self._spool.rows(self._in_order), self.count):
            origin = time if origin is None else origin
            if not detail:
                yield Arrival(time - origin, prompt, output)
                continue
            runs, output_base = detail.get("runs", []), detail.get("output_base")
            if ids := detail.get("ids"):
                runs = runs_of(ids, prompt, size)
            elif "session" in detail and prompt and output:
                first = conversations.first_token(detail["session"], prompt)
                runs, output_base = [(first, prompt)], first + prompt
            self._rows_without_ids += detail.get("ids", ()) is None
            abort_after = detail.get("abort_after")
            yield Arrival(time - origin, prompt, output, tuple(runs), abort_after, output_base)

    def passed_over(self) -> Iterator[str]:
        """Describe what the reader left out, estimated or doubts."""
        if self._rows_without_ids:
            yield f"prefix sharing of {self._rows_without_ids:,} trace rows that have no hash_ids"
        for note, count in self._reading.notes.items():
            if isinstance(note, str):
                yield note.format(n=f"{count:,}")
        unit = self._reading.assumed_unit
        if unit and self._seen >= 10 and self._span_us:
            rate = self._seen * 1e6 / self._span_us
            if not USUAL_RATES[0] <= rate <= USUAL_RATES[1]:
                yield (
                    f"whether the trace counts seconds or milliseconds: its format's {unit} make "
                    f"{rate:.3g} requests a second; workload.time_unit settles it"
                )

    def unchecked(self) -> Iterator[Unchecked]:
        """Yield what the user would expect to be replayed, and the reader had to leave out."""
        for note, count in self._reading.notes.items():
            if isinstance(note, Unchecked):
                yield Unchecked(note.what.format(n=f"{count:,}"), note.advice)

    def _take(self, rows: Iterator[Row], limit: int | None) -> int:
        """Put the rows into the spool, and return how many were read."""
        add, seen, notes_at_limit = self._spool.add, 0, self._reading.notes
        enough = limit + ROWS_PAST_LIMIT if limit else None
        earliest, latest = math.inf, -math.inf
        try:
            for seen, row in enumerate(rows, 1):
                add(row)
                if row[0] >= latest:
                    latest = row[0]
                else:
                    self._in_order = False
                if row[0] < earliest:
                    earliest = row[0]
                if seen == limit:
                    notes_at_limit = self._reading.notes.copy()
                if seen == enough and self._in_order:
                    break
                if seen > MAX_TRACE_ROWS:
                    raise InputError(f"{self._name}: over {MAX_TRACE_ROWS:,} rows; give --limit")
        except InputError:
            if not (limit and seen > limit and self._in_order):
                raise  # Otherwise the fault lies in rows that the run does not need.
        if limit and seen > limit and self._in_order:
            self._reading.notes = notes_at_limit
        self._span_us = int(latest - earliest) if seen else 0
        return seen

    def _rows(self) -> Generator[Row, None, None]:
        with closing(text_chunks(Path(self._name), self._name)) as rest:
            start = next(rest)
            chunks = chain([start], rest)
            source: Records | Table
            # Each run pays for the import of only its own kind of reader.
            if _JSON.match(start):
                from sim.workload import records

                source = records.Records(chunks, self._reading)
            else:
                from sim.workload import table

                source = table.Table(split_lines(chunks, self._name), self._reading)
            try:
                yield from source.rows()
            except BadLine as bad:
                raise InputError(f"{self._name}: line {source.line}: {bad}") from None
            except RecursionError:
                raise InputError(f"{self._name}: line {source.line}: nested too deep") from None
