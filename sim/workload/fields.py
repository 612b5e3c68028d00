"""The formats that have a row for each request, told apart by the names of their fields."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sim.errors import excerpt
from sim.workload.cells import is_null, mark_shown_by, plain, token_count
from sim.workload.mooncake import TOKENS_PER_ID, hash_ids
from sim.workload.reading import Detail, Reading, Row, Unsettled
from sim.workload.sessions import stream_of
from sim.workload.times import Clock

ROLES = ("time", "prompt", "output", "hash_ids", "session")
BAILIAN_TOKENS_PER_ID = 16

_UNITS = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "millis", "millisecond", "milliseconds"),
    "us": ("us", "μs", "usec", "micros", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanosecond", "nanoseconds"),
    "days": ("days",),
}
_LAST_WORD = re.compile(r"(.*?)(?:[\W_]+|(?<=[a-z])(?=[A-Z]))([^\W_]+?)[\W_]*", re.DOTALL)


class Format(NamedTuple):
    names: dict[str, str]
    """Of the field that has each role."""
    unit: str | None = None
    needs_time: bool = True


def _format(names: str, unit: str | None, needs_time: bool = True) -> Format:
    pairs = zip(ROLES, names.split(","), strict=False)
    return Format({role: name for role, name in pairs if name}, unit, needs_time)


AZURE = _format("TIMESTAMP,ContextTokens,GeneratedTokens", None)
BURSTGPT = _format("Timestamp,Request tokens,Response tokens,,Session ID", "s")
VIDUR = _format("arrived_at,num_prefill_tokens,num_decode_tokens", "s", False)
MOONCAKE = _format("timestamp,input_length,output_length,hash_ids", "ms", False)
BAILIAN = MOONCAKE._replace(unit="s", needs_time=True)
OTHER = Format({}, None, False)


def unit_named(word: str) -> str | None:
    return next((unit for unit, words in _UNITS.items() if plain(word) in words), None)


def _without_unit(name: str) -> tuple[str, str | None]:
    """From `time (ms)`, `time_ms` or `timeMs`."""
    parts = _LAST_WORD.fullmatch(name[:200])
    unit = parts and unit_named(parts[2])
    return (plain(parts[1]), unit) if parts and unit else (plain(name), None)


class Fields:
    """Which field of a file has which role. Raises `Unsettled` if one is missing."""

    def __init__(self, names: Sequence[str], form: Format, reading: Reading, kind: str) -> None:
        self.format = form
        self._reading = reading
        self.places: dict[str, int] = {}
        given = reading.workload.columns
        spellings = [(plain(name), _without_unit(name)[0]) for name in names]
        for role in ROLES:
            mapped = getattr(given, role)
            wanted = form.names.get(role) if mapped is None else mapped
            if isinstance(wanted, str):
                found = [n for n, name in enumerate(names) if name.strip() == mapped]
                found = found or [n for n, both in enumerate(spellings) if plain(wanted) in both]
            else:
                found = [wanted - 1] if wanted and wanted <= len(names) else []
            needed = {"time": form.needs_time, "prompt": True, "output": self._needs_output}
            if len(found) > 1:
                raise Unsettled(f"the {kind} {wanted} is there twice")
            if found:
                self.places[role] = found[0]
            elif mapped is not None or needed.get(role):
                raise Unsettled(
                    f"the {kind} {wanted or f'for the {role}'} is missing from "
                    f"{excerpt(', '.join(names))}; workload.columns.{role} names it"
                )
        self.names = {role: names[place].strip() for role, place in self.places.items()}
        if not reading.tokens_per_id:
            reading.tokens_per_id = BAILIAN_TOKENS_PER_ID if form is BAILIAN else TOKENS_PER_ID
        self._has_ids = "hash_ids" in form.names or "hash_ids" in self.places
        self._mark = reading.workload.decimal_mark
        self._usual_output = reading.workload.output_length
        self._has_time = "time" in self.places
        time = self.names.get("time", "time")
        self.clock = Clock(time, form.unit, reading)
        self.clock.state_unit(_without_unit(time)[1])

    @property
    def _needs_output(self) -> bool:
        return self._reading.workload.output_length is None

    def row(self, time: Any, prompt: Any, output: Any, ids: Any = None, session: Any = None) -> Row:
        time = self.clock.microseconds(time) if self._has_time else None
        prompt_length = self.count("prompt", prompt)
        if self._usual_output and is_null(output):
            output = self._usual_output
        output_length = self.count("output", output)
        detail: Detail | None = None
        if ids is not None:
            detail = {"ids": hash_ids(ids, prompt_length, self._reading)}
        elif self._has_ids:
            detail = {"ids": None}
        if session is not None and not (detail and detail["ids"]) and not is_null(session):
            detail = {"session": stream_of(str(session).strip())}
        time = self._reading.invented_time() if time is None else time
        return time, prompt_length, output_length, detail

    def count(self, role: str, value: Any) -> int:
        if type(value) is str and len(value) < 15 and value.isdecimal():
            return int(value)
        if type(value) is int and 0 <= value < 10**15:
            return value
        self._mark = self._mark or mark_shown_by(value)
        return token_count(
            self.names.get(role, role), value, self._mark or self.clock.decimals.mark
        )


def recognise(names: Sequence[str], reading: Reading) -> Format | None:
    """The format whose header this is, by two of its fields, or one that the user names."""
    present = {spelling for name in names for spelling in (plain(name), _without_unit(name)[0])}
    given = [getattr(reading.workload.columns, role) for role in ROLES]
    mapped = sum(isinstance(name, str) and plain(name) in present for name in given)
    for form in (AZURE, BURSTGPT, VIDUR, MOONCAKE):
        hits = [plain(form.names[role]) in present for role in ROLES[:3]]
        if any(hits[1:]) and sum(hits) + mapped >= 2:
            return BAILIAN if form is MOONCAKE and "chatid" in present else form
    return OTHER if mapped and len(names) > 1 else None
