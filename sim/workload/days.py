"""Files that keep the date in one field, and the time of day in another."""

import re
from collections.abc import Sequence

from sim.errors import excerpt
from sim.workload.cells import plain
from sim.workload.reading import Reading, Unsettled

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[-+a-z][^,]{0,40})?", re.I)
_DATE = re.compile(
    r"\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2\d\d(?:\d\d)?|\d\d?\.\d\d?\.\d\d(?:\d\d)?"
    r"|(?:[a-z]{3,9},? )?(?:\d\d?[-/. ]{1,2}[a-z]{3,9}|[a-z]{3,9}[-/. ]{1,2}\d\d?)[-/., ]{1,2}"
    r"\d\d(?:\d\d)?",
    re.I,
)
_DIGITS = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)")
_MIDNIGHT = re.compile(r"[ T]00:00:00(?:\.0+)?Z?$")
_NAMES_OF_DATES = ("date", "day", "datum", "dt", "ds", "日期")


def date_and_time(
    names: Sequence[str], values: Sequence[object], place: int, reading: Reading
) -> tuple[int, int] | None:
    """The places of both halves, if the first row has only one of them at `place`."""
    texts = [_MIDNIGHT.sub("", str(value)[:99].strip()) for value in values[: len(names)]]
    named = [n for n in range(len(texts)) if plain(names[n]) in _NAMES_OF_DATES and n != place]
    times = [n for n, text in enumerate(texts) if _TIME_OF_DAY.fullmatch(text)]
    if place in times:
        dates = [n for n in named if _DATE.fullmatch(texts[n]) or _DIGITS.fullmatch(texts[n])]
        dates = dates or [n for n, text in enumerate(texts) if _DATE.fullmatch(text)]
        if named and not dates:
            reading.notes[f"the days in {names[named[0]].strip()}: they are no dates"] = 1
        return (_only(dates, names, "date"), place) if dates else None
    if times and _DATE.fullmatch(str(values[place]).strip()):
        return place, _only(times, names, "time of day")
    return None


def joined(date: object, time: object) -> str:
    day = _MIDNIGHT.sub("", str(date).strip())
    if digits := _DIGITS.fullmatch(day):
        day = "-".join(digits.groups())
    return f"{day or '(no date)'} {str(time).strip()}"


def _only(places: list[int], names: Sequence[str], what: str) -> int:
    if len(places) > 1:
        raise Unsettled(
            f"the date and the time of day are apart, and each of "
            f"{excerpt(', '.join(names[n] for n in places))} may hold the {what}; keep only one"
        )
    return places[0]
