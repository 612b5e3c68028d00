"""Stream the objects of JSON Lines, of one long array, or of a file that is one object."""

import json
import re
from collections.abc import Iterator

from sim.config.jsontext import json_fault
from sim.errors import excerpt
from sim.workload.reading import BadLine, Entry, NoRequest, Reading

MAX_OBJECT_CHARS = 256 << 20

_COMMAS_AND_COMMENTS = re.compile(r"(?:[\s,\ufeff]+|(?:#|//|```).*\n)*+")
_COMMENTED_ROW = r"(?:#|//) *\{"
_LONGEST_WORD = 16


class Objects:
    """The standard decoder reads one object at a time from a buffer that is refilled as needed."""

    def __init__(self, chunks: Iterator[str], reading: Reading) -> None:
        self._chunks = chunks
        self._reading = reading
        self._text = ""
        self._at = self._lines_before = 0
        self._ended = False

    def line(self) -> int:
        """Return the line on which the last object begins, or on which the fault lies."""
        return self._lines_before + self._text.count("\n", 0, self._at) + 1

    def __iter__(self) -> Iterator[Entry]:
        decode = json.JSONDecoder().raw_decode
        in_array, end = False, 0
        while True:
            self._at = at = _COMMAS_AND_COMMENTS.match(self._text, end).end()  # type: ignore[union-attr]
            if at > end + 1 and (rows := re.findall(_COMMENTED_ROW, self._text[end:at])):
                self._reading.notes[NoRequest.COMMENTED_OUT] += len(rows)
            if self._text.startswith("]" if in_array else "[", at):
                in_array, end = not in_array, at + 1
                continue
            if self._ended and at == len(self._text):
                break
            try:
                value, end = decode(self._text, at)
            except json.JSONDecodeError as error:
                end = self._recover(error, in_array)
                continue
            except (ValueError, RecursionError) as error:
                raise BadLine(json_fault(error)) from None
            if type(value) is dict:
                yield value
            else:
                self._reading.skip(BadLine(f"expected an object, not {excerpt(value)}"))
        if in_array:
            raise BadLine("not valid JSON: the file is cut off before its closing ]")

    def _recover(self, error: json.JSONDecodeError, in_array: bool) -> int:
        """Read more text, or skip a bad line. Return the place at which decoding goes on."""
        if not self._ended and self._may_be_cut(error):
            self._refill()
            return 0
        text, bad = self._text, BadLine(f"not valid JSON: {json_fault(error)}")
        # A row that is cut short shows only on the next line. A longer object has no next row.
        if in_array or text.count("\n", self._at, error.pos) > 1:
            self._at = error.pos
            raise bad from None
        self._reading.skip(bad)
        return text.find("\n", self._at) + 1

    def _may_be_cut(self, error: json.JSONDecodeError) -> bool:
        """Tell whether the buffer's end may be the cause. No token or comment spans two lines."""
        # The decoder places the fault of an unclosed string at its opening quote.
        is_open = self._text.startswith('"', error.pos) or error.pos == self._at
        is_near_end = len(self._text) - error.pos < _LONGEST_WORD
        return (is_open or is_near_end) and self._text.find("\n", error.pos) < 0

    def _refill(self) -> None:
        """The unread text grows fourfold, so that a long object is parsed only a few times."""
        parts = [self._text[self._at :]]
        if len(parts[0]) > MAX_OBJECT_CHARS:
            raise BadLine(f"one JSON object may have {MAX_OBJECT_CHARS >> 20} MiB at most")
        size, wanted = len(parts[0]), min(4 * len(parts[0]), MAX_OBJECT_CHARS)
        while size <= wanted and not self._ended:
            chunk = next(self._chunks, None)
            self._ended = chunk is None
            parts.append("\n" if chunk is None else chunk)
            size += len(parts[-1])
        self._lines_before = self.line() - 1
        self._text, self._at = "".join(parts), 0
