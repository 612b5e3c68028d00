"""The time zone after a time of day: an offset, an abbreviation, or a place."""

import re
from datetime import datetime, timedelta, timezone

from sim.errors import excerpt
from sim.workload.reading import Unsettled

_NAMES = {
    -10: "hst",
    -9: "akst",
    -8: "pst akdt",
    -7: "mst pdt",
    -6: "cst mdt",
    -5: "est cdt",
    -4: "ast edt",
    -3: "adt",
    0: "z ut utc gmt wet",
    1: "cet west bst",
    2: "eet cest",
    3: "msk eest",
    8: "hkt sgt awst",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
_HOURS = {name: hours for hours, names in _NAMES.items() for name in names.split()}
# Several zones go by each of these names. Beside its other season, a name is sure.
_OTHER_SEASON = {"cst": "cdt", "ast": "adt", "bst": "gmt"}
_OFFSET = re.compile(r"(?:utc|gmt|z)? ?([-+])(\d\d?)(?::?([0-5]\d))?(?: [a-z]+| ?[(\[].*)?")
_ABBREVIATION = re.compile(r"[a-z]{1,4}t|wib|wita")
_PLACE = re.compile(r"[a-z]+(?:/[a-z_-]+){1,2}")


class Zones:
    """Only differences in time count, so any abbreviation will do while it is the only one."""

    def __init__(self, field: str) -> None:
        self._field = field
        self._names: set[str] = set()
        self._places: dict[str, str] = {}

    def place(self, moment: datetime, zone: str) -> datetime:
        """`zone` is in lower case. Raises `ValueError` if it is none."""
        if offset := _OFFSET.fullmatch(zone):
            ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
            return moment.replace(tzinfo=timezone(-ahead if offset[1] == "-" else ahead))
        name = zone.strip("()[]")
        if _PLACE.fullmatch(name):
            return self._in_place(moment, name)
        if name not in _HOURS and not _ABBREVIATION.fullmatch(name):
            raise ValueError(zone)
        if name not in self._names:
            self._names.add(name)
            self._require_sure_names()
        if name not in _HOURS:
            return moment
        return moment.replace(tzinfo=timezone(timedelta(hours=_HOURS[name])))

    def _require_sure_names(self) -> None:
        for name in sorted(self._names) if len(self._names) > 1 else ():
            if name not in _HOURS or _OTHER_SEASON.get(name, name) not in self._names:
                raise Unsettled(
                    f"{self._field}: the times are in several zones, and {name.upper()} does not "
                    "say how far it is from UTC; write offsets such as +05:30"
                )

    def _in_place(self, moment: datetime, name: str) -> datetime:
        from zoneinfo import ZoneInfo, available_timezones

        self._places = self._places or {key.lower(): key for key in available_timezones()}
        if name not in self._places:
            raise Unsettled(f"{self._field}: the zone {excerpt(name)} is not known here")
        moment = moment.replace(tzinfo=ZoneInfo(self._places[name]))
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise Unsettled(
                f"{self._field}: the clocks of {self._places[name]} change in this hour; "
                "write offsets such as +01:00"
            )
        return moment
