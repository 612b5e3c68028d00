"""A trace's times are dates, durations or numbers of some unit.

A date needs its year. It may be ISO 8601, have its day or month first, name its month, be Kibana's
"Feb 1, 2024 @ 10:00:00.100", or be 20231116181556 if no unit is given. The order of 01/02/2024 is
learnt if the first date allows only one, and otherwise needs `date_order`. A date and a time of day
in two columns are joined. A duration is written "0 days 00:00:04.6".

A zone is +01:00, GMT+1, UTC or Europe/Berlin, or an abbreviation such as PDT if all times have the
same. It is an error if only some times have an offset. The years 1 and 9999 make a bad row, and so
does 1970 or 0 among present-day times. If that is the first time, its row must be deleted.

If a format's own unit gives over 500 requests a second, or under one in 150 seconds, `not_checked`
says so.
"""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from sim.config.workload import MICROSECONDS
from sim.errors import excerpt
from sim.workload.cells import numbers_by_mark, unknown_mark
from sim.workload.reading import BadLine, BadTrace, Reading

if TYPE_CHECKING:
    from sim.workload.dates import Dates

MAX_TIME_US = 10**17

_COMPACT = r"(20\d\d[01]\d[0-3]\d)[-T_ ]?(\d{6})(?:\.(\d+)|(\d{3}))?(Z|[-+]\d{4})?"
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MAX_SPAN_US = 25 * 365 * 86_400 * 10**6
"""No trace lasts this long, so a time that is further from the first one is a placeholder."""


class Clock:
    """This reads one field's times. `usual_unit` is the unit that the file's format has."""

    def __init__(self, field: str, usual_unit: str | None, reading: Reading) -> None:
        self._field = field
        self._reading = reading
        self._unit = reading.workload.time_unit or usual_unit
        self._is_unit_stated = bool(reading.workload.time_unit)
        self.decimal_mark = reading.workload.decimal_mark
        self.expects_points = True
        self._last_number = 0.0
        self._dates: Dates | None = None
        self._has_dates: bool | None = None
        self._zones: set[timedelta | str | None] = set()
        self._first_us = 0

    def state_unit(self, unit: str | None) -> None:
        """A unit that the file names overrides its format's, and the user's overrides both."""
        if unit and not self._reading.workload.time_unit:
            self._unit, self._is_unit_stated = unit, True

    def microseconds(self, value: object) -> int:
        if type(value) is str and ":" in value:
            moment, abbreviation = self._parse_date(value)
        elif self._has_dates is not False and (compact := self._compact_date(value)):
            moment, abbreviation = compact, None
        else:
            time = self.duration_us(value)
            if self._has_dates is None or abs(time - self._first_us) > _MAX_SPAN_US:
                self._admit(time, value, None)
            return time
        time = (moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)) // _MICROSECOND
        if not self._has_dates or abs(time - self._first_us) > _MAX_SPAN_US:
            self._admit(time, value, moment)
        if (zone := abbreviation or moment.utcoffset()) not in self._zones:
            self._add_zone(zone, value)
        return time

    def duration_us(self, value: object) -> int:
        """Read a number of the field's unit."""
        number = self._parse_number(value) if type(value) is str else value
        if (type(number) is not int and type(number) is not float) or number != number:
            raise self._expected(value)
        if self._has_dates:
            raise self._expected(value)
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

    def _parse_date(self, cell: str) -> tuple[datetime, str | None]:
        if not self._dates:
            with suppress(ValueError):
                if "M" not in cell.upper():  # fromisoformat may pass over a PM.
                    return datetime.fromisoformat(cell), None
            from sim.workload.dates import Dates

            self._dates = Dates(self._field, self._reading.workload.date_order)
        try:
            return self._dates.parse(cell, is_first=not self._has_dates)
        except ValueError:
            if self._has_dates is None and re.fullmatch(r"\d\d?:\d\d[.,]\d+", cell.strip()):
                raise BadTrace(
                    f"{self._field}: in {excerpt(cell)}, a spreadsheet has saved only minutes "
                    "and seconds, so export it again"
                ) from None
            raise self._expected(cell) from None

    def _compact_date(self, value: object) -> datetime | None:
        """20231116181556 is a date, unless the user or the file gives it a unit."""
        text = str(value).strip() if type(value) in (str, int) else ""
        is_number = self._is_unit_stated and text.replace(".", "").isdigit()
        if len(text) >= 14 and not is_number and (parts := re.fullmatch(_COMPACT, text)):
            with suppress(ValueError):
                fraction = parts[3] or parts[4] or 0
                return datetime.fromisoformat(f"{parts[1]}T{parts[2]}.{fraction}{parts[5] or ''}")
        return None

    def _admit(self, time: int, value: object, moment: datetime | None) -> None:
        """Look closer at the first time, and at one that lies decades from it."""
        missing = BadLine(f"{self._field}: {excerpt(value)} stands for a missing time")
        if moment and self._has_dates is False:
            raise self._expected(value)
        if moment and moment.year in (1, 9999):
            raise missing
        # Numbers may lie far apart in a wrong unit. Only 0 and below are placeholders.
        if self._has_dates is not None and (moment or min(time, self._first_us) <= 0):
            if time < self._first_us or self._first_us > _MAX_SPAN_US:
                raise missing
            raise BadTrace(
                f"{self._field}: {excerpt(value)} is decades after the first time; if that one "
                "stands for a missing time, delete its row, or else set workload.time_unit"
            )
        self._has_dates, self._first_us = bool(moment), time
        self._reading.assumed_unit = None if moment or self._is_unit_stated else self._unit

    def _add_zone(self, zone: timedelta | str | None, value: object) -> None:
        """Only differences in time count, so a zone of unknown offset will do while it is alone."""
        self._zones.add(zone)
        known = [each for each in self._zones if isinstance(each, timedelta)]
        if len(self._zones) not in (1, len(known)) and self._zones != {None, timedelta(0)}:
            raise BadTrace(
                f"{self._field}: at {excerpt(value)}, the times are in several zones, and some "
                "have none or only an abbreviation; give every time an offset such as +01:00"
            )

    def _expected(self, value: object) -> BadLine:
        wants_date = self._has_dates or (
            self._has_dates is None and (not self._unit or self._dates is not None)
        )
        what = "a date and time such as 2023-11-16 18:15:46.68" if wants_date else "a number"
        return BadLine(f"{self._field}: expected {what}, not {excerpt(value)}")
