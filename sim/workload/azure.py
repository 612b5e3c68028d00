"""Azure LLM inference traces: a CSV of date-times and lengths, with no prefix information."""

import csv
import re

from sim.core.textfile import BadLine
from sim.workload.arrival import Arrival
from sim.workload.cells import Calendar, token_count

COLUMNS = ("TIMESTAMP", "ContextTokens", "GeneratedTokens")
_DELIMITERS = ",;\t|"


class AzureRows:
    """Reads the lines below one header."""

    def __init__(self, delimiter: str, header: list[str]) -> None:
        self._delimiter = delimiter
        self._header = header
        for column in COLUMNS:
            if (times := header.count(_plain(column))) != 1:
                problem = "has no" if not times else "repeats the"
                raise BadLine(f"the header {problem} column {column}")
        self._places = [header.index(_plain(column)) for column in COLUMNS]
        self._calendar = Calendar(COLUMNS[0])

    @classmethod
    def recognise(cls, line: str) -> "AzureRows | None":
        """A reader, if this line is a header with at least two of the three columns."""
        for delimiter in _DELIMITERS:
            header = [_plain(cell) for cell in line.split(delimiter)]
            if sum(_plain(column) in header for column in COLUMNS) >= 2:
                return cls(delimiter, [_plain(cell) for cell in _split(line, delimiter)])
        return None

    def parse(self, line: str) -> Arrival | None:
        """None for a row of empty cells, a comment, or the header again."""
        cells = _split(line, self._delimiter)
        if not any(cells) or cells[0].startswith("#"):
            return None
        if len(cells) <= max(self._places) or any(cells[len(self._header) :]):
            raise BadLine(f"found {len(cells)} cells under a header of {len(self._header)}")
        time, prompt, output = (cells[place] for place in self._places)
        if not prompt.isdigit() and [_plain(cell) for cell in cells] == self._header:
            return None
        return Arrival(
            self._calendar.microseconds(time),
            token_count(COLUMNS[1], prompt),
            token_count(COLUMNS[2], output),
        )


def _split(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise BadLine(f"not valid CSV: {error}") from None
    return [cell.strip() for cell in cells]


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
