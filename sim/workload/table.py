"""Traces in CSV, with whatever separator, titles and totals a spreadsheet gave them."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from sim.errors import excerpt
from sim.textfile import MAX_LINE_CHARS, BadLine, is_remark
from sim.workload.cells import plain
from sim.workload.days import date_and_time, joined
from sim.workload.fields import OTHER, ROLES, Fields, recognise, unit_named
from sim.workload.reading import MAX_IDLE_ROWS, Reading, Row, Unsettled

MAX_TITLE_LINES = 100
MAX_HEADER_CHARS = 1 << 16

_DELIMITERS = ",;\t| "
_TOTALS = re.compile(r"(grand|sub)?(totals?|sum|summe|gesamt|average|mean|合计|总计)")
_FOOTER_OR_RULE = re.compile(
    r"\(\d+ rows?(?:\(s\))?(?: affected)?\)|\d+ rows? (?:in set|selected).*|[-+=:| ]*---[-+=:| ]*"
)
_COMMENTED_OUT = "{n} trace rows that are commented out"
_SUMS = "{n} trace rows that hold the sums of the rows above"
_MAY_BE_SUMS = "whether the trace's last row is a request: its lengths are the sums of the others"
_NUMBER_OR_DATE = re.compile(r"\s*[-+]?\d[-+\d.,:/\sTZ]*")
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
        delimiter, header, fields = found
        fields.clock.decimals.usually_points = delimiter != ";"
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
        least, width = max(fields.places.values()) + 1, len(header)
        idle = count = prompts = outputs = 0
        suspect, read = -1, fields.row
        has_gaps = len(_roles_up_to_last(fields)) > len(fields.places)
        for cells in self._reader:
            try:
                if len(cells) != width and (len(cells) < least or _is_ragged(cells, width)):
                    raise BadLine(f"found {len(cells)} cells under a header of {width}")
                if not count:
                    pick = self._picker(cells, header, fields)
                row = read(*pick([*cells, None] if has_gaps else cells))
            except BadLine as bad:
                if count > 1 and cells and _are_sums(cells, fields, (prompts, outputs)):
                    self._reading.notes[_SUMS] += 1
                elif not self._is_no_request(cells, header, fields) and (
                    count or not _is_units(cells, fields)
                ):
                    self._reading.skip(bad)
                if (idle := idle + 1) > MAX_IDLE_ROWS:
                    raise Unsettled(f"over {MAX_IDLE_ROWS:,} rows hold no request") from None
                continue
            if row[1] == prompts and row[2] == outputs and count > 1 and prompts:
                is_dated = "time" in fields.places and ":" in cells[fields.places["time"]]
                if (idle and not is_dated) or any(_TOTALS.fullmatch(plain(c)) for c in cells):
                    self._reading.notes[_SUMS] += 1
                    continue
                suspect = -1 if is_dated else count + 1
            idle = 0
            count += 1
            prompts += row[1]
            outputs += row[2]
            yield row
        if suspect == count:
            self._reading.notes[_MAY_BE_SUMS] = 1

    def _picker(
        self, first: list[str], header: list[str], fields: Fields
    ) -> Callable[[list[Any]], Sequence[Any]]:
        # A role without a column takes the None that is put after the last cell.
        pick = itemgetter(*(fields.places.get(role, -1) for role in _roles_up_to_last(fields)))
        place = fields.places.get("time")
        if place is None or not (apart := date_and_time(header, first, place, self._reading)):
            return pick
        date, time = apart

        def pick_joined(cells: list[Any]) -> Sequence[Any]:
            if (found := len(cells) - (cells[-1] is None)) <= max(date, time):
                raise BadLine(f"found {found} cells under a header of {len(header)}")
            return joined(cells[date], cells[time]), *pick(cells)[1:]

        return pick_joined

    def _is_no_request(self, cells: list[str], header: list[str], fields: Fields) -> bool:
        """Whether a row that cannot be read is blank, a remark, a total, or the header again."""
        filled = next(filter(str.strip, cells), "").strip("\x1a")
        if not filled or cells == header or [*map(plain, cells)] == [*map(plain, header)]:
            return True
        if is_remark(filled) and filled == cells[0] and not _is_error(filled):
            places = [fields.places[role] for role in ROLES[:3] if role in fields.places]
            if len(cells) != len(header) or not any(re.search(r"\d", cells[n]) for n in places):
                return True
            # In a column of names, the mark is part of a name, and the fault lies elsewhere.
            if 0 in places:
                self._reading.notes[_COMMENTED_OUT] += 1
            return 0 in places
        if _FOOTER_OR_RULE.fullmatch(" ".join(cells).strip()):
            return True
        time = fields.places.get("time", len(cells))
        has_time = time < len(cells) and re.match(r"\s*\d", cells[time])
        return bool(_TOTALS.fullmatch(plain(filled))) and not has_time

    def _find_header(self) -> tuple[str, list[str], Fields] | None:
        """If the file has no header, its first rows are put back."""
        first = None
        faults: list[tuple[int, Unsettled]] = []
        seen: list[str] = []
        for line in islice(self._lines, MAX_TITLE_LINES):
            seen.append(line)
            self._above += 1
            first = first or (line.strip() and (self._above, line))
            for delimiter in _DELIMITERS if len(line) <= MAX_HEADER_CHARS else "":
                cells = _cells(line, delimiter)
                form = recognise(cells, self._reading)
                try:
                    if form and (delimiter != " " or len(cells) <= len(ROLES) + 1):
                        fields = Fields(cells, form, self._reading, "column")
                        return delimiter, cells, fields
                except Unsettled as fault:  # A title may name some of the fields, too.
                    faults.append((self._above, fault))
                    break
                if self._is_first_row(cells):
                    names = [f"column {place + 1}" for place in range(len(cells))]
                    fields = Fields(names, OTHER, self._reading, "column")
                    self._above = _count_titles(seen[:-1], delimiter, fields, len(cells))
                    self._lines = chain(seen[self._above :], self._lines)
                    return delimiter, names, fields
        if first and "\0" in first[1]:
            self._above = first[0]
            raise Unsettled("it has NUL bytes, so it is binary or UTF-16 without a byte-order mark")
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


def _cells(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _count_titles(above: list[str], delimiter: str, fields: Fields, width: int) -> int:
    """A line as wide as the rows, with a number or a date in a column in use, is a bad row."""
    for count, line in enumerate(above):
        cells = _cells(line, delimiter) if len(line) <= MAX_HEADER_CHARS else []
        used = (cells[place] for place in fields.places.values() if place < width)
        if len(cells) == width and any(map(_NUMBER_OR_DATE.fullmatch, used)):
            return count
    return len(above)


def _roles_up_to_last(fields: Fields) -> tuple[str, ...]:
    """A row always has a time and two lengths. Most tables have no more."""
    return ROLES[: max(2, *map(ROLES.index, fields.places)) + 1]


def _is_ragged(cells: list[str], width: int) -> bool:
    """Whether a row of another width has cells to spare, or is a remark with separators in it."""
    return bool("".join(cells[width:]).strip()) or cells[0].startswith("# ")


def _are_sums(cells: list[str], fields: Fields, sums: tuple[int, int]) -> bool:
    """Of a row without a time or a label."""
    try:
        time, *lengths = (cells[fields.places[role]] for role in ROLES[:3])
        counts = tuple(map(fields.count, ROLES[1:3], lengths))
    except (LookupError, BadLine):
        return False
    return not time.strip() and counts == sums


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
