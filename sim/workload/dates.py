"""Read the dates and times that are not ISO 8601. Most traces never need this module."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from unicodedata import normalize

from sim.errors import excerpt
from sim.workload.reading import BadTrace

_CELL = re.compile(
    r"(?P<day>.*?)(?<!\d)(?P<hour>\d\d?)(?P<minute>:\d\d)(?P<second>:\d\d(?:[.,]\d+)?)?"
    r" ?(?P<half>[AaPp][Mm]\b)? ?(?P<zone>.*?) ?(?P<year>\b(?<![-+])\d{4})?"
)
_OFFSET = re.compile(r"(?:UTC|GMT|Z)? ?([-+])(\d\d?)(?::?([0-5]\d))?(?: [A-Z]+| ?[(\[].*)?", re.I)
_WORD = re.compile(r"\d+|[^-/.,:_@ \d]+")
_IGNORED_WORDS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun", "at", "t")
_IN_ANY_ORDER = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_FORMATS = {
    "day-first": (*_IN_ANY_ORDER, "%d %m %Y", "%d %m %y"),
    "month-first": (*_IN_ANY_ORDER, "%m %d %Y", "%m %d %y"),
    "year-first": (*_IN_ANY_ORDER, "%y %m %d"),
}
_DAY_ZERO = date(1970, 1, 1)


class Dates:
    """This reads one column, and learns from it whether the day or the month comes first."""

    def __init__(self, field: str, order: str | None) -> None:
        self._field = field
        self._orders = {order} if order else set(_FORMATS)
        self._ambiguous: dict[str, date] | None = None
        self._last_undated = datetime.min

    def parse(self, cell: str, is_first: bool) -> tuple[datetime, str | None]:
        """Return the moment and any abbreviation of a zone, or raise `ValueError`."""
        parts = _CELL.fullmatch(" ".join(normalize("NFKC", cell[:99]).split()))
        if not parts or not (parts["day"] or parts["second"]):
            raise ValueError(cell)
        hour = int(parts["hour"])
        if parts["half"]:
            hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
        clock = time.fromisoformat(f"{hour:02}{parts['minute']}{parts['second'] or ''}")
        # The date command puts the year last, after the zone.
        if day := parts["day"] + (parts["year"] or ""):
            return self._in_zone(datetime.combine(self._day(day, is_first), clock), parts["zone"])
        moment = datetime.combine(_DAY_ZERO, clock)
        if self._last_undated - moment > timedelta(hours=12):
            raise BadTrace(f"{self._field}: {excerpt(cell)} may be past midnight; add the dates")
        self._last_undated = moment
        return self._in_zone(moment, parts["zone"])

    def _day(self, text: str, is_first: bool) -> date:
        days = {order: day for order, day in _days_by_order(text).items() if order in self._orders}
        if not days:
            raise ValueError(text)
        # Only differences in time count, so the order does not matter while there is just one date.
        is_ambiguous = len(set(days.values())) > 1
        if is_ambiguous and is_first:
            self._ambiguous = days
        if (is_ambiguous or self._ambiguous) and days != self._ambiguous:
            raise BadTrace(
                f"{self._field}: at {excerpt(text.strip())}, the dates may have the day or the "
                "month first; set workload.date_order to day-first, month-first or year-first"
            )
        self._orders = set(days)
        return next(iter(days.values()))

    def _in_zone(self, moment: datetime, zone: str) -> tuple[datetime, str | None]:
        if offset := _OFFSET.fullmatch(zone):
            ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return moment.replace(tzinfo=timezone(-ahead if offset[1] == "-" else ahead)), None
        name = zone.strip("()[]")
        if name.upper() in ("Z", "UT", "UTC", "GMT"):
            return moment.replace(tzinfo=UTC), None
        if not name or re.fullmatch(r"[A-Z]{1,4}T|MSK|WIB|WITA", name.upper()):
            return moment, name.upper() or None
        if not re.fullmatch(r"[A-Za-z]+(/[A-Za-z][\w+-]*){1,2}", name):
            raise ValueError(zone)
        from zoneinfo import ZoneInfo

        try:
            moment = moment.replace(tzinfo=ZoneInfo(name))
        except (LookupError, OSError):
            raise ValueError(zone) from None
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise BadTrace(
                f"{self._field}: the clocks of {name} change in this hour; "
                "write offsets such as +01:00"
            )
        return moment, None


@lru_cache(maxsize=4096)
def _days_by_order(text: str) -> dict[str, date]:
    """Return the date that the text means under each order in which it is one."""
    if duration := re.fullmatch(r"(-?\d{1,5}) days?,? \+?", text):
        return dict.fromkeys(_FORMATS, _DAY_ZERO + timedelta(days=int(duration[1])))
    spaced = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1 \2 \3", text.lower())
    words = [word if word.isdigit() else word[:3] for word in _WORD.findall(spaced)]
    cleaned = " ".join(word for word in words if word not in _IGNORED_WORDS)
    days = {}
    for order, formats in _FORMATS.items():
        for form in formats:
            with suppress(ValueError):
                days[order] = datetime.strptime(cleaned, form).date()
    return days
