"""A trace in CSV is read as a spreadsheet or a database client may have saved it.

That covers byte-order marks, UTF-16, any line ending, semicolons, tabs, quotes, comments, code
fences, rows of titles, units or totals, a footer such as "(2 rows)", extra or reordered columns,
any case or spacing in the header, thousands separators, decimal commas and numbers saved as text.
JSON may be lines, one array, or pandas' `to_json()` in every orientation but `values`.

A row above the header is a bad row. One that starts with # is a request if it is whole and valid,
but a # before a time or a length comments it out. A row whose lengths are the sums of those above
is a total if it follows a blank line, has a label such as "Total", or lacks its time.
"""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice
from operator import itemgetter

from sim.errors import excerpt
from sim.textfile import MAX_LINE_CHARS, is_comment
from sim.workload.arrival import Arrival
from sim.workload.cells import normalised
from sim.workload.fields import OTHER, ROLES, Fields, recognise, unit_named
from sim.workload.reading import MAX_SKIPPED_ROWS, BadLine, BadTrace, NoRequest, Reading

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

    def line(self) -> int:
        return self._lines_above + self._reader.line_num

    def rows(self) -> Iterator[Arrival]:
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

    def _body(self) -> Iterator[Arrival]:
        fields, width = self._fields, len(self._header)
        skipped = count = prompts = outputs = count_with_sums = 0
        for cells in self._reader:
            try:
                if len(cells) != width and not self._fits(cells):
                    raise BadLine(f"found {len(cells)} cells under a header of {width}")
                if not count:
                    fields.find_date(cells)
                    # A role without a column takes the None that is put after the last cell.
                    pick = itemgetter(*(fields.places.get(role, -1) for role in ROLES))
                row = fields.row(*pick([*cells, None]))
            except BadLine as bad:
                if count > 1 and self._holds_only(cells, prompts, outputs):
                    self._reading.notes[NoRequest.SUMS] += 1
                elif not self._is_no_request(cells) and (count or not self._take_units(cells)):
                    self._reading.skip(bad)
                if (skipped := skipped + 1) > MAX_SKIPPED_ROWS:
                    raise BadTrace(f"over {MAX_SKIPPED_ROWS:,} rows hold no request") from None
                continue
            prompt, output = row.prompt_length, row.output_length
            if prompt == prompts and output == outputs and count > 1 and prompts:
                is_dated = ":" in self._cell(cells, "time")
                if (skipped and not is_dated) or any(map(_is_total, cells)):
                    self._reading.notes[NoRequest.SUMS] += 1
                    continue
                count_with_sums = 0 if is_dated else count + 1
            skipped = 0
            count += 1
            prompts += prompt
            outputs += output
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
            self._reading.notes[NoRequest.COMMENTED_OUT] += 1
            return True
        if re.fullmatch(f"{_FOOTER}|{_RULE}", " ".join(cells).strip()):
            return True
        if not _is_total(filled) or self._cell(cells, "time")[:1].isdigit():
            return False
        self._reading.notes[NoRequest.TOTALS] += 1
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
        for line in islice(self._lines, MAX_TITLE_LINES):
            seen.append(line)
            if not fault and line.strip():
                fault = len(seen), _unknown_table(line)
            for delimiter in _DELIMITERS if len(line) <= MAX_HEADER_CHARS else "":
                cells = _split(line, delimiter)
                form = recognise(cells, self._reading)
                if delimiter == " " and len(cells) > len(ROLES):
                    form = None  # This is a sentence.
                if not form and not self._needs_no_header(cells):
                    continue
                self._header = cells if form else [f"column {n + 1}" for n in range(len(cells))]
                try:
                    self._fields = Fields(self._header, form or OTHER, self._reading, "column")
                except BadTrace as missing:  # A title may name some of the fields, too.
                    fault = len(seen), missing
                    break
                self._pass_titles(seen, delimiter, has_header=bool(form))
                return delimiter
        if not fault and next(self._lines, None) is None:
            return None
        self._lines_above, error = fault or (1, _unknown_table(""))
        raise error

    def _needs_no_header(self, cells: list[str]) -> bool:
        """Tell whether these cells are a row already, since the columns are given by number."""
        prompt = self._reading.workload.columns.prompt
        if not isinstance(prompt, int) or len(cells) < max(prompt, 2):
            return False
        return bool(re.fullmatch(r"\s*\d[\d.]*\s*", cells[prompt - 1]))

    def _pass_titles(self, seen: list[str], delimiter: str, has_header: bool) -> None:
        """A line with numbers in the columns that are read is a row, good or bad, and no title."""
        for number, line in enumerate(seen, 1):
            self._lines_above, cells = number, _split(line, delimiter)
            used = [self._cell(cells, role) for role in ROLES[:3] if role in self._fields.places]
            numbers = [re.fullmatch(_NUMBER_OR_DATE, cell) for cell in used]
            if has_header and all(numbers):
                self._reading.skip(BadLine("this row stands above the header"))
            elif not has_header and any(numbers) and len(cells) == len(self._header):
                self._lines_above -= 1
                self._lines = chain(seen[self._lines_above :], self._lines)
                return


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _is_total(cell: str) -> bool:
    return bool(re.fullmatch(_TOTAL, normalised(cell)))


def _unknown_table(line: str) -> BadTrace:
    return BadTrace(
        f"{excerpt(line)} starts no trace that kvsan knows; for any other table, set "
        "workload.columns.time, workload.columns.prompt and workload.columns.output"
    )
