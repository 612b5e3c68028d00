"""JSON as people save it: what is wrong with it, and its objects one by one."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from sim.errors import excerpt
from sim.textfile import BadLine

MAX_OBJECT_CHARS = 256 << 20

_BETWEEN = re.compile(r"(?:[\s,\ufeff]+|(?:#|//|```).*\n)*+")
_LONGEST_WORD = 16


def json_fault(error: json.JSONDecodeError) -> str:
    before = error.doc[max(0, error.pos - 999) : error.pos].rstrip()
    rest = error.doc[error.pos : error.pos + 999].strip()
    if not rest:
        return "it ends too early" if before else "it is empty"
    if before.endswith(",") and rest[0] in "]}":
        return f"a comma may not come before {rest[0]}"
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    return f"{error.msg.removesuffix(' at')} at {excerpt(rest.splitlines()[0][:24])}"


class Objects:
    """The objects of JSON Lines, or of one long array. Only one is in memory at a time."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text = ""
        self._at = self._lines_before = 0
        self._ended = False

    @property
    def line(self) -> int:
        """Where the last object begins, or the fault lies."""
        return self._lines_before + self._text.count("\n", 0, self._at) + 1

    def read(self, on_bad_line: Callable[[BadLine], None]) -> Iterator[dict[str, Any]]:
        """If `on_bad_line` returns, reading goes on at the next line."""
        decode, between = json.JSONDecoder().raw_decode, _BETWEEN.match
        in_array, end = False, 0
        while True:
            text = self._text
            self._at = at = between(text, end).end()  # type: ignore[union-attr]
            mark = text[at : at + 1]
            if mark == ("]" if in_array else "["):
                in_array, end = not in_array, at + 1
                continue
            if not mark and self._ended:
                break
            try:
                value, end = decode(text, at)
            except json.JSONDecodeError as error:
                if self._ended or not self._is_cut(error):
                    end = self._pass_over(error, in_array, on_bad_line)
                else:
                    end = self._read_on()
                continue
            except (ValueError, RecursionError):
                raise BadLine("a value is too long or nested too deep") from None
            if type(value) is dict:
                yield value
            else:
                on_bad_line(BadLine(f"expected an object, not {excerpt(value)}"))
        if in_array:
            raise BadLine("not valid JSON: the file is cut off before its closing ]")

    def _pass_over(
        self, error: json.JSONDecodeError, in_array: bool, on_bad_line: Callable[[BadLine], None]
    ) -> int:
        bad = BadLine(f"not valid JSON: {json_fault(error)}")
        # A row that is cut short shows only on the next line. A longer object has no next row.
        if in_array or self._text.count("\n", self._at, error.pos) > 1:
            self._at = error.pos
            raise bad from None
        on_bad_line(bad)
        return self._text.find("\n", self._at) + 1 or len(self._text)

    def _is_cut(self, error: json.JSONDecodeError) -> bool:
        """Whether more text could mend it. No JSON token and no remark spans two lines."""
        if self._text.find("\n", error.pos) >= 0:
            return False
        # The fault of a string that is not closed is placed at its opening quote.
        open_ended = self._text.startswith('"', error.pos) or error.pos == self._at
        return open_ended or len(self._text) - error.pos < _LONGEST_WORD

    def _read_on(self) -> int:
        """What is left at least doubles, so that a long object is parsed only a few times."""
        parts = [self._text[self._at :]]
        size = left = len(parts[0])
        if left > MAX_OBJECT_CHARS:
            raise BadLine(f"one JSON object may have {MAX_OBJECT_CHARS >> 20} MiB at most")
        while size <= min(4 * left, MAX_OBJECT_CHARS) and not self._ended:
            chunk = next(self._chunks, None)
            self._ended = chunk is None
            parts.append("\n" if chunk is None else chunk)
            size += len(parts[-1])
        self._lines_before = self.line - 1
        self._text, self._at = "".join(parts), 0
        return 0
