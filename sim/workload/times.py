"""A trace's times: dates in any spelling, or numbers of some unit."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from unicodedata import normalize

from sim.config.workload import MICROSECONDS
from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload.cells import Decimals
from sim.workload.reading import Reading, Unsettled
from sim.workload.zones import Zones

MAX_TIME_US = 10**17

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_SPELLED = re.compile(
    r"(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})[-/., ]{1,2}(?P<b>\d{1,2}|[a-z]{3,9})[-/., ]{1,2}(?P<c>\d{1,4})"
    r"(?:,? at | @ |[t,:_ ]{1,3}))?"
    r"(?P<hour>\d{1,2})(?P<minute>:\d\d)(?P<second>:\d\d(?:[.,]\d+)?)? ?(?P<half>[ap]m)? ?"
    r"(?P<zone>[-+a-z(\[].*)?",
    re.ASCII,
)
_YEAR_LAST = re.compile(r"([a-z]{3} [a-z]{3} \d\d?)( \d\d:\S+(?: \S+){0,2}) (\d{4})", re.ASCII)
_DURATION = re.compile(r"(-?\d{1,5}) days?,? \+?(\d\d?):([0-5]\d):([0-5]\d(?:[.,]\d+)?)", re.ASCII)
_COMPACT = re.compile(
    r"(20\d\d(?:0[1-9]|1[0-2])[0-3]\d)[-T_ ]?([0-2]\d[0-5]\d[0-5]\d)(\.\d+|\d{3})?(Z|[-+]\d{4})?",
    re.ASCII,
)
_EPOCH = datetime(1970, 1, 1)
_ZONED_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_HALF_A_DAY = timedelta(hours=12)
_ERA_US = 25 * 365 * 86_400 * 10**6
"""No trace lasts this long, and the dates that stand for none are further from the present."""
_SERIAL_DATES = (36_526, 73_051)
"""The years 2000 to 2099, in a spreadsheet's days."""


class Clock:
    """Reads one file's times. `unit` is the one that its format has."""

    def __init__(self, field: str, unit: str | None, reading: Reading) -> None:
        self._field = field
        self._reading = reading
        self._assumed = None if reading.workload.time_unit else unit
        self._unit = reading.workload.time_unit or unit
        self._calendar = _Calendar(field, reading.workload.date_order)
        self._has_dates: bool | None = None
        self.decimals = Decimals(field, reading.workload.decimal_mark)
        self._before = 0.0
        self._zone: tzinfo | None = None
        self._epoch = _EPOCH
        self._has_local_dates = self._has_offsets = False
        self._first: tuple[int, object] | None = None
        self._earliest = self._latest = 0
        """The times between these need no second look."""

    def state_unit(self, unit: str | None) -> None:
        """The file's own word stands over its format's, and the user's over both."""
        if unit and not self._reading.workload.time_unit:
            self._unit, self._assumed = unit, None

    def microseconds(self, value: object) -> int:
        if type(value) is str and ":" in value:
            try:
                moment = datetime.fromisoformat(value)
            except ValueError:
                moment = self._calendar.moment(value, not self._has_dates)
        elif self._has_dates is False or not (compact := self._compact(value)):
            time = self._counted(value)
            if not self._earliest < time < self._latest:
                self._admit(time, value, is_date=False)
            return time
        else:
            moment = compact
        if moment.tzinfo != self._zone or not self._has_dates:
            self._enter_zone(moment, value)
        time = (moment - self._epoch) // _MICROSECOND
        if not self._earliest < time < self._latest:
            self._admit(time, value, is_date=True)
        return time

    def _compact(self, value: object) -> datetime | None:
        """20231116181556 is a date, unless the user or the file gives it a unit."""
        parts = _COMPACT.fullmatch(str(value).strip()) if type(value) in (str, int) else None
        if not parts or (self._unit and not self._assumed and parts[0].replace(".", "").isdigit()):
            return None
        date, time, fraction, zone = parts.groups("")
        try:
            return datetime.fromisoformat(f"{date}T{time}.{fraction.lstrip('.') or 0}{zone}")
        except ValueError:
            return None

    def _enter_zone(self, moment: datetime, value: object) -> None:
        if self._has_dates is False:
            raise self._expected(value)
        if moment.year in (1, 9999) or (self._first and moment.year < 1971 and self._earliest > 0):
            raise self._null(value)
        self._zone, self._epoch = moment.tzinfo, _ZONED_EPOCH if moment.tzinfo else _EPOCH
        self._has_local_dates |= not moment.tzinfo
        self._has_offsets |= bool(moment.utcoffset())
        if self._has_local_dates and self._has_offsets:
            raise Unsettled(
                f"{self._field}: at {excerpt(value)}, some times have a zone and some have none, "
                "so their order is not known; give every time a zone, or none"
            )

    def _admit(self, time: int, value: object, *, is_date: bool) -> None:
        """The first time, or one that is decades from it."""
        if self._first:
            first, spelled = self._first
            # Numbers may lie far apart in a wrong unit. Only 0 and below stand for none.
            if is_date or min(time, first) <= 0:
                if time < first or first > _ERA_US:
                    raise self._null(value)
                raise Unsettled(
                    f"{self._field}: {excerpt(value)} is decades after the first time, "
                    f"{excerpt(spelled)}; if that stands for a missing time, delete its row"
                    + "; workload.time_unit sets the unit"
                    * (not is_date)
                )
        self._has_dates, self._first = is_date, (time, value)
        self._reading.assumed_unit = None if is_date else self._assumed
        self._earliest, self._latest = time - _ERA_US, time + _ERA_US

    def _null(self, value: object) -> BadLine:
        return BadLine(f"{self._field}: {excerpt(value)} stands for a missing time")

    def _counted(self, value: object) -> int:
        number = value
        if type(value) is str:
            is_plain = len(value) < 20 and value.replace(".", "", 1).isdecimal()
            if is_plain and "." not in value:
                number = int(value)
            elif is_plain and self.decimals.mark == ".":
                number = float(value)
            else:
                number = self.decimals.number(value, self._before)
        if (type(number) is not int and type(number) is not float) or self._has_dates:
            raise self._expected(value)
        if not self._unit and _SERIAL_DATES[0] <= number < _SERIAL_DATES[1]:
            raise Unsettled(
                f"{self._field}: {excerpt(value)} may be a date that a spreadsheet saved as a "
                "count of days; set workload.time_unit to days, or else to s, ms, us or ns"
            )
        if not self._unit:
            raise Unsettled(
                f"{self._field}: {excerpt(value)} may count seconds or milliseconds; "
                "set workload.time_unit to s, ms, us or ns"
            )
        if number != number:
            raise self._expected(value)
        if abs(number) > MAX_TIME_US / MICROSECONDS[self._unit]:
            raise BadLine(
                f"{self._field}: {excerpt(value)} is no time in {self._unit}; "
                "workload.time_unit sets the unit"
            )
        self._before = number
        # A double cannot hold the nanoseconds since 1970.
        return (
            int(number // 1000) if self._unit == "ns" else round(number * MICROSECONDS[self._unit])
        )

    def _expected(self, value: object) -> BadLine:
        wants_date = self._has_dates or (self._has_dates is None and not self._unit)
        what = "a date and time such as 2023-11-16 18:15:46.68" if wants_date else "a number"
        return BadLine(f"{self._field}: expected {what}, not {excerpt(value)}")


class _Calendar:
    """Dates that are not ISO 8601. It learns whether the file puts the day or the month first."""

    def __init__(self, field: str, order: str | None) -> None:
        self._field = field
        self._order = order
        self._guessed: tuple[int, int, int] | None = None
        self._undated: datetime | None = None
        self._zones = Zones(field)

    def moment(self, cell: str, is_first: bool) -> datetime:
        text = " ".join(normalize("NFKC", cell[:99]).lower().split())
        if "day" in text and (lasted := _DURATION.fullmatch(text)):
            days, hours, minutes, seconds = (float(n.replace(",", ".")) for n in lasted.groups())
            return _EPOCH + timedelta(days, seconds, minutes=minutes, hours=hours)
        if text[:1].isalpha():
            text = _YEAR_LAST.sub(r"\1 \3\2", text)
        try:
            if not (parts := _SPELLED.fullmatch(text)) or not (parts["a"] or parts["second"]):
                return datetime.fromisoformat(text.upper())
            year, month, day = (
                self._date(*parts.group("a", "b", "c")) if parts["a"] else (1970, 1, 1)
            )
            hour = int(parts["hour"])
            if parts["half"]:
                hour = hour % 12 + 12 * (parts["half"] == "pm")
            rest = "".join(filter(None, parts.group("minute", "second")))
            moment = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{hour:02}{rest}")
            if parts["zone"]:
                moment = self._zones.place(moment, parts["zone"])
        except ValueError:
            cut = re.fullmatch(r"\d\d?:\d\d[.,]\d+", text)
            raise (Unsettled if cut and is_first else BadLine)(
                f"{self._field}: expected a date and time such as 2023-11-16 18:15:46.68, not "
                + excerpt(cell)
                + "; a spreadsheet has saved only minutes and seconds, so export it again"
                * bool(cut)
            ) from None
        if not parts["a"]:
            self._require_one_day(moment.replace(tzinfo=None), cell)
        return moment

    def _require_one_day(self, moment: datetime, cell: str) -> None:
        if self._undated and self._undated - moment > _HALF_A_DAY:
            raise Unsettled(f"{self._field}: {excerpt(cell)} may be past midnight; add the dates")
        self._undated = moment

    def _date(self, *words: str) -> tuple[int, int, int]:
        a, b, c = (int(word) if word.isdigit() else _MONTHS.index(word[:3]) + 1 for word in words)
        order = self._order
        if words[0].isalpha():
            order = "month-first"
        elif len(words[0]) == 4:
            order = "year-first"
        elif words[1].isalpha():
            order = "day-first"
        elif not order:
            order = self._guess(a, b, c, "/".join(words))
        orders = {"year-first": (a, b, c), "month-first": (c, a, b), "day-first": (c, b, a)}
        year, month, day = orders[order]
        return year + 2000 * (year < 100), month, day

    def _guess(self, a: int, b: int, c: int, date: str) -> str:
        # Only differences in time count, so a guess is harmless while the date stays the same.
        if self._guessed not in (None, (a, b, c)):
            raise Unsettled(
                f"{self._field}: {date} follows a date that may have the day or the month first; "
                "set workload.date_order to day-first, month-first or year-first"
            )
        order = "day-first" if a > 12 else "month-first"
        if b > 12 or (a > 12 and c > 99):
            self._order = order
        else:
            self._guessed = a, b, c
        return order
