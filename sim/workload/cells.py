"""Token counts and date-times, as exports and spreadsheets write them."""

import re
from datetime import UTC, datetime, timedelta

from sim.core.errors import excerpt
from sim.core.textfile import BadLine

MAX_COUNT = 10**15

_WHOLE = re.compile(r"\+?([0-9]{1,16})(?:[.,]0{1,2})?")
_EXPONENT = re.compile(r"[0-9](?:\.[0-9]+)?[eE]\+?[0-9]{1,2}")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,.' \u00a0\u202f])[0-9]{3}(?:\1[0-9]{3}){0,4}")
_SPELLED = re.compile(
    r"(?P<a>\d{1,4})[-/.](?P<b>\d{1,2})[-/.](?P<c>\d{1,4})[T, ]+"
    r"(?P<hour>\d{1,2})(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?)\s*(?P<half>[AP]M)?\s*(?:UTC|GMT|Z)?",
    re.ASCII | re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def token_count(column: str, value: object) -> int:
    count = None
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        value = float(value)
    if isinstance(value, str):
        if whole := _WHOLE.fullmatch(value):
            count = int(whole[1])
        elif (grouped := _GROUPED.fullmatch(value)) and not re.fullmatch(r"\d+\.000", value):
            count = int(value.replace(grouped[1], ""))
    elif type(value) is int or (isinstance(value, float) and value.is_integer()):
        count = int(value)
    if count is None or not 0 <= count <= MAX_COUNT:
        raise BadLine(f"{column}: expected a number of tokens, not {excerpt(value)}")
    return count


class Calendar:
    """Reads one file's date-times. It learns whether the file puts the day or the month first."""

    def __init__(self, column: str) -> None:
        self._column = column
        self._day_first: bool | None = None
        self._guessed: tuple[int, int, int] | None = None

    def microseconds(self, text: str) -> int:
        try:
            if ":" not in text:
                raise ValueError
            try:
                moment = datetime.fromisoformat(text)
            except ValueError:
                moment = datetime.fromisoformat(self._respell(text))
        except ValueError:
            raise BadLine(
                f"{self._column}: expected a date and time such as 2023-11-16 18:15:46.68, "
                f"not {excerpt(text)}"
            ) from None
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MICROSECOND

    def _respell(self, text: str) -> str:
        parts = _SPELLED.fullmatch(text)
        if not parts:
            raise ValueError
        a, b, c, hour = (int(parts[name]) for name in ("a", "b", "c", "hour"))
        if len(parts["a"]) == 4:
            year, month, day = a, b, c
        elif len(parts["c"]) == 4:
            year, (month, day) = c, self._month_and_day(a, b, c, text)
        else:
            raise ValueError
        if parts["half"]:
            hour = hour % 12 + 12 * (parts["half"].upper() == "PM")
        return f"{year:04}-{month:02}-{day:02}T{hour:02}{parts['rest']}"

    def _month_and_day(self, a: int, b: int, year: int, text: str) -> tuple[int, int]:
        # Only differences in time count, so a guess is harmless while the date stays the same.
        if self._guessed not in (None, (a, b, year)):
            raise BadLine(
                f"{self._column}: {excerpt(text)} follows a date that may have the day or the "
                "month first; write the dates as YYYY-MM-DD"
            )
        if self._day_first is None:
            if max(a, b) > 12:
                self._day_first = a > 12
            else:
                self._guessed = a, b, year
        return (b, a) if self._day_first else (a, b)
