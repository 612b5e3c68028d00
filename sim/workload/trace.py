"""A trace's format is recognised by its content, gzipped or not, and its rows are checked first.

A bad row is an error that names its line, and an ambiguous file is one that names the key that
settles it. Rows are sorted by arrival, and named r0, r1 and so on. With `limit`, reading ends 256
rows past it if all so far are in order, so sort a file whose disorder begins later.

`not_checked` counts every row that is left out, and says when times or lengths are estimates. A run
without findings is `unchecked` if even one request failed, lacks a prompt or an output, is too long
for `max_model_len`, was skipped, or has media of unknown length. So it is if over half of the rows
hold no request, as warm-up requests, totals and comments do.

A long trace is kept in a temporary file, in TMPDIR. The limits are 10**8 rows, 4 Mi characters in a
line of CSV, 256 MiB in a JSON object, 100 lines above the header, 2,097,152 blank or bad rows in a
row, and 4,096 turns in a conversation. Past its first 16 MiB, a gzipped file that is no pipe may
grow 250 times. The last 131,072 sessions are remembered.
"""

import math
import os
import re
from collections import OrderedDict
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from pathlib import Path

from sim.config.limits import MAX_TRACE_ROWS
from sim.config.workload import Workload
from sim.errors import InputError
from sim.status import Unchecked
from sim.textfile import split_lines, text_chunks
from sim.workload.arrival import Arrival
from sim.workload.reading import BadLine, NoRequest, Reading, first_token_of
from sim.workload.spool import Spool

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
        try:
            with closing(_rows(name, self._reading)) as rows:
                seen = self._take(rows, workload.limit)
        except OSError as error:
            raise InputError(
                f"{name}: cannot keep the rows in a temporary file: {error.strerror}; "
                "TMPDIR chooses its folder"
            ) from None
        if not seen:
            causes = [*self.passed_over(), *(each.what for each in self.unchecked())]
            if first := self._reading.first_skipped:
                causes.append(f"the first of them: {first}")
            causes += ["if it is a pipe, it can be read only once"] * (not os.path.isfile(name))
            raise InputError("; ".join([f"{name}: the trace has no requests", *causes]))
        self.count = min(seen, workload.limit or seen)
        self.has_more = seen > self.count
        self.rows_without_request = sum(self._reading.notes[each] for each in NoRequest)

    def arrivals(self) -> Iterator[Arrival]:
        """Yield the arrivals in order, at the times that the file gives."""
        sessions: OrderedDict[int, tuple[int, int, int]] = OrderedDict()
        for row in islice(self._spool.rows(self._in_order), self.count):
            if row.session is not None and row.prompt_length and row.output_length:
                # A session is one run of tokens, as each prompt quotes all that came before it.
                session, prompt = row.session, row.prompt_length
                opening, last, base = sessions.get(session) or (prompt, 0, session)
                if prompt == opening:
                    base = session  # A load generator plays its conversations again.
                elif prompt < last:
                    base = first_token_of(str(base))  # The history was cut, so it starts anew.
                self._reading.remember(sessions, session, (opening, prompt, base))
                row = row._replace(shared=((base, prompt),), output_base=base + prompt)
            yield row

    def passed_over(self) -> Iterator[str]:
        """Describe what the reader left out, estimated or doubts."""
        for note, count in self._reading.notes.items():
            if isinstance(note, str):
                yield note.format(n=f"{count:,}")

    def unchecked(self) -> Iterator[Unchecked]:
        """Yield what the user would expect to be replayed, and the reader had to leave out."""
        for note, count in self._reading.notes.items():
            if isinstance(note, Unchecked):
                yield Unchecked(note.what.format(n=f"{count:,}"), note.advice)

    def _take(self, rows: Iterator[Arrival], limit: int | None) -> int:
        """Put the rows into the spool, and return how many were read."""
        reading, add, seen = self._reading, self._spool.add, 0
        enough, notes_at_limit = limit and limit + ROWS_PAST_LIMIT, reading.notes
        earliest, latest = math.inf, -math.inf
        try:
            for seen, row in enumerate(rows, 1):
                add(row)
                time = row.time_us
                if time >= latest:
                    latest = time
                else:
                    self._in_order = False
                if time < earliest:
                    earliest = time
                if seen == limit:
                    notes_at_limit = reading.notes.copy()
                elif seen == enough and self._in_order:
                    break
                elif seen > MAX_TRACE_ROWS:
                    raise InputError(f"{self._name}: over {MAX_TRACE_ROWS:,} rows; give --limit")
        except InputError:
            if not (limit and seen > limit and self._in_order):
                raise  # Otherwise the fault lies in rows that the run does not need.
        if limit and seen > limit and self._in_order:
            reading.notes = notes_at_limit
        if reading.assumed_unit and seen >= 10 and latest > earliest:
            rate = seen * 1e6 / (latest - earliest)
            if not USUAL_RATES[0] <= rate <= USUAL_RATES[1]:
                doubt = "whether the trace counts seconds or milliseconds"
                cause = f"its format's {reading.assumed_unit} make {rate:.3g} requests a second"
                reading.notes[f"{doubt}: {cause}; workload.time_unit settles it"] = 1
        return seen


def _rows(name: str, reading: Reading) -> Generator[Arrival, None, None]:
    with closing(text_chunks(Path(name), name)) as rest:
        start = next(rest)
        chunks = chain([start], rest)
        # Each run pays for the import of only its own kind of reader.
        if _JSON.match(start):
            from sim.workload.objects import Objects
            from sim.workload.records import json_rows

            objects = Objects(chunks, reading)
            rows, line = json_rows(objects, reading), objects.line
        else:
            from sim.workload.table import Table

            table = Table(split_lines(chunks, name), reading)
            rows, line = table.rows(), table.line
        try:
            yield from rows
        except BadLine as bad:
            raise InputError(f"{name}: line {line()}: {reading.row_of_frame}{bad}") from None
        except RecursionError:
            raise InputError(f"{name}: line {line()}: nested too deep") from None
