"""Traces in CSV, with whatever separator, titles and totals a spreadsheet gave them."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from operator import itemgetter

from sim.core.errors import excerpt
from sim.core.textfile import MAX_LINE_CHARS, BadLine, is_remark
from sim.workload.cells import plain
from sim.workload.fields import OTHER, ROLES, Fields, recognise, unit_named
from sim.workload.reading import MAX_IDLE_ROWS, Reading, Row, Unsettled

MAX_TITLE_LINES = 100
MAX_HEADER_CHARS = 1 << 16

_DELIMITERS = ",;\t| "
_TOTALS = re.compile(r"(grand|sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计)")
_UNITS_OF_LENGTH = re.compile(r"tokens?|tok|count|int\d*|integer|number|n|")


class Table:
    def __init__(self, lines: Iterator[str], reading: Reading) -> None:
        self._lines = lines
        self._reading = reading
        self._above = 0
        self._reader = csv.reader(())
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))

    @property
    def line(self) -> int:
        return self._above + self._reader.line_num

    def rows(self) -> Iterator[Row]:
        if not (found := self._find_header()):
            return
        delimiter, header, fields, first = found
        fields.clock.decimals.usually_points = delimiter != ";"
        if first:
            yield fields.row(
                *(header[fields.places[r]] if r in fields.places else None for r in ROLES)
            )
        self._reader = csv.reader(
            self._lines, delimiter=delimiter, skipinitialspace=True, strict=True
        )
        while True:
            try:
                yield from self._body(header, fields)
                return
            except csv.Error as error:
                self._reading.skip(BadLine(f"not valid CSV: {error}"))

    def _body(self, header: list[str], fields: Fields) -> Iterator[Row]:
        # A role without a column takes the None that is put after the last cell.
        pick = itemgetter(*(fields.places.get(role, -1) for role in ROLES))
        least, width = max(fields.places.values()) + 1, len(header)
        idle, started = 0, False
        for cells in self._reader:
            try:
                if len(cells) != width and (len(cells) < least or "".join(cells[width:]).strip()):
                    raise BadLine(f"found {len(cells)} cells under a header of {width}")
                if cells[0][:1] == "#" and not _is_error(cells[0]):
                    raise BadLine("a remark")
                row = fields.row(*pick([*cells, None]))
            except BadLine as bad:
                if not (
                    _is_no_request(cells, header) or (not started and _is_units(cells, fields))
                ):
                    self._reading.skip(bad)
                if (idle := idle + 1) > MAX_IDLE_ROWS:
                    raise Unsettled(f"over {MAX_IDLE_ROWS:,} rows hold no request") from None
            else:
                started, idle = True, 0
                yield row

    def _find_header(self) -> tuple[str, list[str], Fields, bool] | None:
        """The last of the four says that the file has no header, and these cells are a row."""
        first = None
        faults: list[tuple[int, Unsettled]] = []
        for line in islice(self._lines, MAX_TITLE_LINES):
            self._above += 1
            first = first or (line.strip() and (self._above, line))
            for delimiter in _DELIMITERS if len(line) <= MAX_HEADER_CHARS else "":
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                form = recognise(cells, self._reading)
                try:
                    if form and (delimiter != " " or len(cells) <= len(ROLES) + 1):
                        fields = Fields(cells, form, self._reading, "column")
                        return delimiter, cells, fields, False
                except Unsettled as fault:  # A title may name some of the fields, too.
                    faults.append((self._above, fault))
                    break
                if self._is_first_row(cells):
                    names = [f"column {place + 1}" for place in range(len(cells))]
                    return delimiter, cells, Fields(names, OTHER, self._reading, "column"), True
        if faults:
            self._above, fault_above = faults[-1]
            raise fault_above
        if not first and next(self._lines, None) is None:
            return None
        self._above, line = first or (1, "")
        raise Unsettled(
            f"{excerpt(line)} starts no trace that kvsan knows; for any other table, set "
            "workload.columns.time, workload.columns.prompt and workload.columns.output"
        )

    def _is_first_row(self, cells: list[str]) -> bool:
        """Columns that are given by number need no header."""
        place = self._reading.workload.columns.prompt
        if not isinstance(place, int) or len(cells) < max(place, 2):
            return False
        return bool(re.fullmatch(r"\s*\d[\d.]*\s*", cells[place - 1]))


def _is_no_request(cells: list[str], header: list[str]) -> bool:
    """A blank row, a remark, a total, or the header again."""
    if cells == header:
        return True
    filled = next(filter(str.strip, cells), "").strip("\x1a")
    if not filled or (is_remark(filled) and filled == cells[0] and not _is_error(filled)):
        return True
    return bool(_TOTALS.fullmatch(plain(filled))) or [*map(plain, cells)] == [*map(plain, header)]


def _is_error(cell: str) -> bool:
    """What a spreadsheet puts where a formula failed."""
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]|#N/A|#{3,}", cell))


def _is_units(cells: list[str], fields: Fields) -> bool:
    """If it is a row of units, the unit of time is taken from it."""
    words = {role: cells[place] for role, place in fields.places.items() if place < len(cells)}
    if not _UNITS_OF_LENGTH.fullmatch(plain(words.get("prompt", "0"))):
        return False
    if any(re.match(r"\s*\d", word) for word in words.values()):
        return False
    fields.clock.state_unit(unit_named(words.get("time", "")))
    return True
