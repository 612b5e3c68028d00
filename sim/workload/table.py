"""Read a trace in CSV, with whatever separator, titles and totals a spreadsheet gave it."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter

from sim.errors import excerpt
from sim.textfile import MAX_LINE_CHARS, BadLine, is_comment
from sim.workload.cells import normalised
from sim.workload.fields import ARGUMENTS, OTHER, ROLES, Fields, recognise, unit_named
from sim.workload.reading import (
    COMMENTED_OUT,
    MAX_SKIPPED_ROWS,
    SUMS,
    TOTALS,
    BadTrace,
    Reading,
    Row,
)

MAX_TITLE_LINES = 100
MAX_HEADER_CHARS = 1 << 16

_DELIMITERS = ",;\t| "
_TOTAL = r"(grand|sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计)"
_FOOTER = r"\(\d+ rows?(\(s\))?( affected)?\)|\d+ rows? (in set|selected).*"
_RULE = r"[-+=:| ]*---[-+=:| ]*"
_FORMULA_ERROR = r"#[A-Z/0]+[!?]|#N/A|#{3,}"
_NUMBER_OR_DATE = r"\s*[-+]?\d[-+\d.,:/\sTZ]*"
_UNIT_OF_LENGTH = r"tokens?|tok|count|int\d*|integer|number|n|"
_MAY_BE_SUMS = "whether the trace's last row is a request: its lengths are the sums of the others"


class Table:
    """This finds the header among the first lines, and reads the rows below it."""

    _header: list[str]
    _fields: Fields

    def __init__(self, lines: Iterator[str], reading: Reading) -> None:
        self._lines = lines
        self._reading = reading
        self._lines_above = 0
        self._has_units = False
        self._reader = csv.reader(())
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))

    @property
    def line(self) -> int:
        return self._lines_above + self._reader.line_num

    def rows(self) -> Iterator[Row]:
        if not (delimiter := self._find_header()):
            return
        self._fields.clock.expects_points = delimiter != ";"
        self._reader = csv.reader(
            self._lines, delimiter=delimiter, skipinitialspace=True, strict=True
        )
        while True:
            try:
                yield from self._body()
                return
            except csv.Error as error:
                self._reading.skip(BadLine(f"not valid CSV: {error}"))

    def _body(self) -> Iterator[Row]:
        fields, width = self._fields, len(self._header)
        skipped = count = prompts = outputs = count_with_sums = 0
        for cells in self._reader:
            try:
                if len(cells) != width and not self._fits(cells):
                    raise BadLine(f"found {len(cells)} cells under a header of {width}")
                if not count:
                    fields.find_date(cells)
                    # A role without a column takes the None that is put after the last cell.
                    pick = itemgetter(*(fields.places.get(role, -1) for role in ARGUMENTS))
                row = fields.row(*pick([*cells, None]))
            except BadLine as bad:
                if count > 1 and self._holds_only(cells, prompts, outputs):
                    self._reading.notes[SUMS] += 1
                elif not self._is_no_request(cells) and (count or not self._take_units(cells)):
                    self._reading.skip(bad)
                if (skipped := skipped + 1) > MAX_SKIPPED_ROWS:
                    raise BadTrace(f"over {MAX_SKIPPED_ROWS:,} rows hold no request") from None
                continue
            if row[1] == prompts and row[2] == outputs and count > 1 and prompts:
                is_dated = ":" in self._cell(cells, "time")
                if (skipped and not is_dated) or any(map(_is_total, cells)):
                    self._reading.notes[SUMS] += 1
                    continue
                count_with_sums = 0 if is_dated else count + 1
            skipped = 0
            count += 1
            prompts += row[1]
            outputs += row[2]
            yield row
        if count and count == count_with_sums:
            self._reading.notes[_MAY_BE_SUMS] = 1

    def _cell(self, cells: list[str], role: str) -> str:
        place = self._fields.places.get(role, len(cells))
        return cells[place].strip() if place < len(cells) else ""

    def _fits(self, cells: list[str]) -> bool:
        """A row may lack cells that are not read, or have empty ones to spare."""
        has_all = len(cells) > max(self._fields.places.values())
        spare = "".join(cells[len(self._header) :]).strip()
        return has_all and not spare and not cells[0].startswith("# ")

    def _holds_only(self, cells: list[str], prompt: int, output: int) -> bool:
        """Tell whether the row has these lengths, and no time."""
        try:
            counts = [self._fields.count(role, self._cell(cells, role)) for role in ROLES[1:3]]
        except BadLine:
            return False
        return counts == [prompt, output] and not self._cell(cells, "time")

    def _is_no_request(self, cells: list[str]) -> bool:
        """Tell whether an unreadable row is blank, a comment, a total, or the header again."""
        filled = next(filter(str.strip, cells), "").strip("\x1a")
        if not filled or [*map(normalised, cells)] == [*map(normalised, self._header)]:
            return True
        if is_comment(filled) and filled == cells[0] and not re.fullmatch(_FORMULA_ERROR, filled):
            used = "".join(self._cell(cells, role) for role in ROLES[:3])
            if len(cells) != len(self._header) or not re.search(r"\d", used):
                return True
            if 0 not in map(self._fields.places.get, ROLES[:3]):
                return False  # The # begins a name, and the fault lies in another cell.
            self._reading.notes[COMMENTED_OUT] += 1
            return True
        if re.fullmatch(f"{_FOOTER}|{_RULE}", " ".join(cells).strip()):
            return True
        if not _is_total(filled) or self._cell(cells, "time")[:1].isdigit():
            return False
        self._reading.notes[TOTALS] += 1
        return True

    def _take_units(self, cells: list[str]) -> bool:
        """Tell whether this is a row of units, and if so take the unit of time from it."""
        has_number = any(self._cell(cells, role)[:1].isdigit() for role in ROLES)
        is_unit = re.fullmatch(_UNIT_OF_LENGTH, normalised(self._cell(cells, "prompt")))
        if (
            self._has_units
            or has_number
            or not is_unit
            or len(cells) <= self._fields.places["prompt"]
        ):
            return False
        self._fields.clock.state_unit(unit_named(self._cell(cells, "time")))
        self._has_units = True
        return True

    def _find_header(self) -> str | None:
        """Set the header and the fields. Return the delimiter, or None if the file is empty."""
        fault: tuple[int, BadTrace] | None = None
        seen = []
        for number, line in enumerate(islice(self._lines, MAX_TITLE_LINES), 1):
            self._lines_above = number
            seen.append(line)
            if not fault and line.strip():
                fault = number, _unknown_table(line)
            try:
                for delimiter in _DELIMITERS if len(line) <= MAX_HEADER_CHARS else "":
                    if self._take_header(seen, delimiter) or self._take_first_row(seen, delimiter):
                        return delimiter
            except BadTrace as missing:  # A title may name some of the fields, too.
                fault = number, missing
        if not fault and next(self._lines, None) is None:
            return None
        self._lines_above, error = fault or (1, _unknown_table(""))
        raise error

    def _take_header(self, seen: list[str], delimiter: str) -> bool:
        cells = _split(seen[-1], delimiter)
        form = recognise(cells, self._reading)
        if not form or (delimiter == " " and len(cells) > len(ROLES) + 1):
            return False
        self._header, self._fields = cells, Fields(cells, form, self._reading, "column")
        used = [role for role in ROLES[:3] if role in self._fields.places]
        for number, line in enumerate(seen, 1):
            self._lines_above, above = number, _split(line, delimiter)
            if all(re.fullmatch(_NUMBER_OR_DATE, self._cell(above, role)) for role in used):
                self._reading.skip(BadLine("this row stands above the header"))
        return True

    def _take_first_row(self, seen: list[str], delimiter: str) -> bool:
        """Columns given by number need no header, so the last line seen may be a row already."""
        prompt, cells = self._reading.workload.columns.prompt, _split(seen[-1], delimiter)
        if not isinstance(prompt, int) or len(cells) < max(prompt, 2):
            return False
        if not re.fullmatch(r"\s*\d[\d.]*\s*", cells[prompt - 1]):
            return False
        self._header = [f"column {place + 1}" for place in range(len(cells))]
        self._fields = Fields(self._header, OTHER, self._reading, "column")
        # An earlier line with a number in a column that is read is a bad row, and not a title.
        for titles, line in enumerate(seen):
            self._lines_above, above = titles, _split(line, delimiter)
            used = (self._cell(above, role) for role in ROLES)
            if len(above) == len(cells) and any(re.fullmatch(_NUMBER_OR_DATE, c) for c in used):
                break
        self._lines = chain(seen[self._lines_above :], self._lines)
        return True


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(_TOTAL, normalised(cell)))


def _unknown_table(line: str) -> BadTrace:
    if "\0" in line:
        return BadTrace("it has NUL bytes, so it is binary or UTF-16 without a byte-order mark")
    return BadTrace(
        f"{excerpt(line)} starts no trace that kvsan knows; for any other table, set "
        "workload.columns.time, workload.columns.prompt and workload.columns.output"
    )
