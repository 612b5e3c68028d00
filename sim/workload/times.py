"""Turn a trace's times, which are dates or numbers of some unit, into microseconds."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

from sim.config.workload import MICROSECONDS
from sim.errors import excerpt
from sim.workload.cells import numbers_by_mark, unknown_mark
from sim.workload.reading import BadLine, BadTrace, Reading

MAX_TIME_US = 10**17

_COMPACT = r"(20\d\d[01]\d[0-3]\d)T?([0-2]\d[0-5]\d[0-5]\d)(\.\d+|\d{3})?(Z|[-+]\d{4})?"
_DAY_AND_TIME = r"(?i)(.*?)(?<!\d)(\d\d?)(:\d\d[\d:.,]*) ?([AP]M)? ?(UTC|GMT)? ?(Z|[-+][\d:]+)?"
_IN_ANY_ORDER = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_DAY_FORMATS = {
    "day-first": (*_IN_ANY_ORDER, "%d %m %Y", "%d %m %y"),
    "month-first": (*_IN_ANY_ORDER, "%m %d %Y", "%m %d %y"),
    "year-first": (*_IN_ANY_ORDER, "%y %m %d"),
}
_IGNORED_WORDS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun", "at", "t")
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_SPAN_US = 25 * 365 * 86_400 * 10**6
"""No trace lasts this long, so a time that is further from the first one is a placeholder."""


class Clock:
    """This reads one field's times. `usual_unit` is the unit that the file's format has."""

    def __init__(self, field: str, usual_unit: str | None, reading: Reading) -> None:
        workload = reading.workload
        self._field = field
        self._reading = reading
        self._unit = workload.time_unit or usual_unit
        self._is_unit_stated = bool(workload.time_unit)
        self.decimal_mark = workload.decimal_mark
        self.expects_points = True
        self._last_number = 0.0
        self._first_us: int | None = None
        self._has_dates = False
        self._is_iso = True
        self._offsets: set[timedelta | None] = set()
        self._orders = {workload.date_order} if workload.date_order else set(_DAY_FORMATS)
        self._ambiguous_day: dict[str, date] | None = None

    def state_unit(self, unit: str | None) -> None:
        """A unit that the file names overrides its format's, and the user's overrides both."""
        if unit and not self._reading.workload.time_unit:
            self._unit, self._is_unit_stated = unit, True

    def microseconds(self, value: object) -> int:
        """Read a time. The first one decides whether the field holds dates or numbers."""
        first = self._first_us
        if first is None:
            is_compact = not self._is_unit_stated and re.fullmatch(_COMPACT, str(value))
            self._has_dates = bool(is_compact) or (type(value) is str and ":" in value)
            self._is_iso = "M" not in str(value).upper()  # fromisoformat may pass over a PM.
        time_us = self._date_us(str(value)) if self._has_dates else self.duration_us(value)
        if first is None or abs(time_us - first) > _MAX_SPAN_US:
            self._admit(time_us, value)
        return time_us

    def duration_us(self, value: object) -> int:
        """Read a number of the field's unit."""
        number = self._parse_number(value) if type(value) is str else value
        if (type(number) is not int and type(number) is not float) or number != number:
            expected = "a number" if self._unit else "a number, or a date and time"
            raise BadLine(f"{self._field}: expected {expected}, not {excerpt(value)}")
        if not self._unit:
            raise BadTrace(
                f"{self._field}: {excerpt(value)} may count seconds or milliseconds; set "
                "workload.time_unit to s, ms, us or ns, or to days for a spreadsheet's dates"
            )
        scale = MICROSECONDS[self._unit]
        if abs(number) > MAX_TIME_US / scale:
            raise BadLine(
                f"{self._field}: {excerpt(value)} is no time in {self._unit}; "
                "workload.time_unit sets the unit"
            )
        self._last_number = number
        # A double cannot hold the nanoseconds since 1970.
        return int(number // 1000) if scale < 1 else round(number * scale)

    def _parse_number(self, cell: str) -> float | None:
        if len(cell) < 20 and cell.isdecimal():
            return int(cell)
        if len(cell) < 20 and self.decimal_mark == "." and cell.replace(".", "", 1).isdecimal():
            return float(cell)
        numbers = numbers_by_mark(cell)
        if not self.decimal_mark and len(numbers) == 1:
            (self.decimal_mark,) = numbers
        elif not self.decimal_mark and len(set(numbers.values())) > 1:
            # A cell such as 1.234 has two readings, but times follow one another closely.
            small, large = sorted(numbers, key=numbers.__getitem__)
            if self._last_number >= max(100, 10 * numbers[small]):
                self.decimal_mark = large
            elif 1 <= self._last_number <= numbers[small] or ("." in cell and self.expects_points):
                self.decimal_mark = "." if "." in cell else ","
            else:
                raise unknown_mark(self._field, cell)
        return numbers.get(self.decimal_mark or ".")

    def _date_us(self, cell: str) -> int:
        try:
            moment = datetime.fromisoformat(cell) if self._is_iso and ":" in cell else None
        except ValueError:
            moment = None
        try:
            moment = moment or self._parse_date(cell)
        except ValueError:
            raise BadLine(
                f"{self._field}: expected a date and time such as 2023-11-16 18:15:46.68, with no "
                f"zone but UTC or an offset such as +01:00, not {excerpt(cell)}"
            ) from None
        if moment.year in (1, 9999):
            raise BadLine(f"{self._field}: {excerpt(cell)} stands for a missing time")
        if (offset := moment.utcoffset()) not in self._offsets:
            self._offsets.add(offset)
            if None in self._offsets and any(self._offsets):
                raise BadTrace(
                    f"{self._field}: at {excerpt(cell)}, the times are in several zones, and some "
                    "have none; give every time an offset such as +01:00"
                )
        return (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)) // _MICROSECOND

    def _parse_date(self, cell: str) -> datetime:
        """Read any form. Once it is needed, the faster way for ISO 8601 is not tried again."""
        self._is_iso = False
        if parts := re.fullmatch(_COMPACT, cell):
            day, clock, fraction, offset = parts.groups("")
            return datetime.fromisoformat(f"{day}T{clock}.{fraction.strip('.') or 0}{offset}")
        if not (parts := re.fullmatch(_DAY_AND_TIME, " ".join(cell[:99].split()))):
            raise ValueError(cell)
        day, hour, minutes, half, utc, offset = parts.groups("")
        if not day:
            raise (BadTrace if self._first_us is None else BadLine)(
                f"{self._field}: {excerpt(cell)} has no date; workload.columns.date names their "
                "column, and if a spreadsheet has saved only minutes and seconds, export it again"
            )
        hours = int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
        zone = re.sub(r"\b(\d)\b", r"0\1", offset) if offset else "Z" * bool(utc)
        return datetime.combine(self._day(day), time.fromisoformat(f"{hours:02}{minutes}{zone}"))

    def _day(self, text: str) -> date:
        """Read a date, and learn from it whether the day or the month comes first."""
        days = {order: day for order, day in _days_by_order(text).items() if order in self._orders}
        if not days:
            raise ValueError(text)
        # Only differences in time count, so the order does not matter while there is just one date.
        is_ambiguous = len(set(days.values())) > 1
        if is_ambiguous and self._first_us is None:
            self._ambiguous_day = days
        if (is_ambiguous or self._ambiguous_day) and days != self._ambiguous_day:
            raise BadTrace(
                f"{self._field}: at {excerpt(text.strip())}, the dates may have the day or the "
                "month first; set workload.date_order to day-first, month-first or year-first"
            )
        self._orders = set(days)
        return next(iter(days.values()))

    def _admit(self, time_us: int, value: object) -> None:
        """Look closer at the first time, and at one that lies decades from it."""
        first = self._first_us
        # Numbers may lie far apart in a wrong unit. Only 0 and below are placeholders.
        if first is not None and (self._has_dates or min(time_us, first) <= 0):
            if time_us < first or first > _MAX_SPAN_US:
                raise BadLine(f"{self._field}: {excerpt(value)} stands for a missing time")
            raise BadTrace(
                f"{self._field}: {excerpt(value)} is decades after the first time; if that one "
                "stands for a missing time, delete its row, or else set workload.time_unit"
            )
        self._first_us = time_us
        self._reading.assumed_unit = None if self._has_dates or self._is_unit_stated else self._unit


@lru_cache(maxsize=4096)
def _days_by_order(text: str) -> dict[str, date]:
    """Return the date that the text means under each order in which it is one."""
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1 \2 \3", text.lower())
    words = re.findall(r"\d+|[^-/.,:_@ \d]+", spaced)
    words = [word if word.isdigit() else word[:3] for word in words]
    cleaned = " ".join(word for word in words if word not in _IGNORED_WORDS)
    days = {}
    for order, formats in _DAY_FORMATS.items():
        for form in formats:
            with suppress(ValueError):
                days[order] = datetime.strptime(cleaned, form).date()
    return days
