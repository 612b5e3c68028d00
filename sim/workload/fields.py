"""These formats have a row for each request, and are recognised by their fields.

- Azure, 2023 to 2025: `TIMESTAMP`, `ContextTokens` and `GeneratedTokens`.
- Mooncake: `timestamp` in ms, `input_length`, `output_length`, and `hash_ids` of 512 tokens each.
- Qwen-Bailian: Mooncake's fields and `chat_id`, in seconds, and with 16 tokens for each id.
- BurstGPT: `Timestamp` in seconds, `Request tokens`, `Response tokens` and perhaps `Session ID`.
- Vidur: `num_prefill_tokens`, `num_decode_tokens` and perhaps `arrived_at` in seconds.

With a session id and lengths alone, each prompt begins with the turns before it, outputs included.
A prompt that is shorter than the last had its history cut, and shares nothing. A session of NULL,
NaN, <NA>, - or the like is none.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sim.errors import excerpt
from sim.workload.arrival import Arrival
from sim.workload.cells import MAX_COUNT, counts_by_mark, is_null, normalised, token_count
from sim.workload.mooncake import TOKENS_PER_ID, shared_runs
from sim.workload.reading import BadTrace, Reading, first_token_of
from sim.workload.times import Clock

ROLES = ("time", "prompt", "output", "hash_ids", "session", "date")
"""`Fields.row` takes these. A date has a field of its own if `time` is only the time of day."""

_UNITS = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "millis", "millisecond", "milliseconds"),
    "us": ("us", "μs", "usec", "micros", "microsecond", "microseconds"),
    "ns": ("ns", "nsec", "nanos", "nanosecond", "nanoseconds"),
    "days": ("days",),
}
_TIME_OF_DAY = r"\d\d?:\d\d"
_DATE = (
    r"(?i)\d{4}[-/.]\d\d?[-/.]\d\d?"
    r"|([a-z]+,? )?(\d\d?|[a-z]{3,9})[-/. ]+(\d\d?|[a-z]{3,9})[-/., ]+\d\d(\d\d)?"
)
_NAMES_OF_DATES = ("date", "day", "datum", "dt", "ds", "日期")
_LAST_WORD = re.compile(r"(.*?)(?:[\W_]+|(?<=[a-z])(?=[A-Z]))([^\W_]+?)[\W_]*", re.DOTALL)


class Format(NamedTuple):
    names: tuple[str, ...]
    """These are the names of the fields that it has, in the order of `ROLES`."""
    unit: str | None = None
    needs_time: bool = True
    tokens_per_id: int = TOKENS_PER_ID


AZURE = Format(("TIMESTAMP", "ContextTokens", "GeneratedTokens"))
BURSTGPT = Format(("Timestamp", "Request tokens", "Response tokens", "", "Session ID"), "s")
VIDUR = Format(("arrived_at", "num_prefill_tokens", "num_decode_tokens"), "s", False)
MOONCAKE = Format(("timestamp", "input_length", "output_length", "hash_ids"), "ms", False)
BAILIAN = Format(MOONCAKE.names, "s", tokens_per_id=16)
OTHER = Format((), needs_time=False)


def recognise(names: Sequence[str], reading: Reading) -> Format | None:
    """Return the format of a header that has two of a format's fields, or one the user names."""
    present = {spelling for name in names for spelling in _spellings(name)}
    given = reading.columns.values()
    mapped = sum(type(name) is str and normalised(name) in present for name in given)
    for form in (AZURE, BURSTGPT, VIDUR, MOONCAKE):
        time, prompt, output = (normalised(name) in present for name in form.names[:3])
        if (prompt or output) and time + prompt + output + mapped >= 2:
            return BAILIAN if form is MOONCAKE and "chatid" in present else form
    return OTHER if mapped and len(names) > 1 else None


class Fields:
    """This knows which field of a file has which role. `noun` is "column" or "key", for errors."""

    def __init__(self, names: Sequence[str], form: Format, reading: Reading, noun: str) -> None:
        workload = reading.workload
        self._names = [name.strip() for name in names]
        self._reading = reading
        self._usual_output = workload.output_length
        self.places: dict[str, int] = {}
        needed = {"time": form.needs_time, "prompt": True, "output": not self._usual_output}
        self.wanted = dict(zip(ROLES, form.names, strict=False)) | reading.columns
        for role in ROLES:
            name, is_given = self.wanted.get(role, ""), role in reading.columns
            found = self._find(name, is_given)
            if len(found) > 1:
                raise BadTrace(f"the {noun} {name} is there twice")
            if found:
                self.places[role] = found[0]
            elif is_given or needed.get(role):
                raise BadTrace(
                    f"the {noun} {name or f'for the {role}'} is missing from "
                    f"{excerpt(', '.join(names))}; workload.columns.{role} names it"
                )
        self._tokens_per_id = workload.tokens_per_id or form.tokens_per_id
        self._has_ids = bool(self.wanted.get("hash_ids"))
        self._has_times = "time" in self.places
        self._decimal_mark = workload.decimal_mark
        self.clock = Clock(self._name_of("time"), form.unit, reading)
        self.clock.state_unit(_split_unit(self._name_of("time"))[1])

    def find_date(self, first_row: Sequence[object]) -> None:
        """If the field of the time holds only a time of day or only a date, find the other half."""
        place = self.places.get("time")
        if place is None or type(first_row[place]) is not str:
            return
        cells = [str(value)[:99].strip() for value in first_row[: len(self._names)]]
        times = [n for n, cell in enumerate(cells) if re.match(_TIME_OF_DAY, cell)]
        if not times:
            return
        dates = [n for n, cell in enumerate(cells) if re.fullmatch(_DATE, _without_midnight(cell))]
        if place in times:
            named = [n for n, name in enumerate(self._names) if normalised(name) in _NAMES_OF_DATES]
            likely = [n for n in named if n in dates or re.fullmatch(r"\d{8}", cells[n])]
            times, dates = [place], likely or dates or [n for n in named if n != place]
        else:
            dates = [place] if place in dates and ":" not in cells[place] else []
        if dates and len(dates + times) > 2:
            raise BadTrace(
                "the date and the time of day are apart, and may be in any of "
                f"{excerpt(', '.join(self._names[n] for n in dates + times))}; keep one of each"
            )
        if dates:
            self.places |= {"date": dates[0], "time": times[0]}

    def row(self, time: Any, prompt: Any, output: Any, ids: Any, session: Any, day: Any) -> Arrival:
        reading = self._reading
        if "date" in self.places:
            time = f"{_without_midnight(str(day).strip()) or '(no date)'} {time}"
        time = self.clock.microseconds(time) if self._has_times else None
        if self._usual_output and is_null(output):
            output = self._usual_output
        prompt, output = self.count("prompt", prompt), self.count("output", output)
        shared = () if ids is None else shared_runs(ids, prompt, self._tokens_per_id, reading)
        if session is not None and not shared and not is_null(session):
            session = first_token_of(str(session).strip())
        else:
            session = None
            if ids is None and self._has_ids:
                reading.notes["prefix sharing of {n} trace rows that have no hash_ids"] += 1
        time = reading.invented_time() if time is None else time
        # This is twice as fast as Arrival(...), and every row of a long trace pays for it.
        return tuple.__new__(Arrival, (time, prompt, output, shared, None, None, session))

    def count(self, role: str, value: Any) -> int:
        """Read a number of tokens, and learn the decimal mark if the number shows it."""
        if type(value) is str and len(value) < 15 and value.isdecimal():
            return int(value)
        if type(value) is int and 0 <= value <= MAX_COUNT:
            return value
        if not self._decimal_mark and len(marks := counts_by_mark(value)) == 1:
            (self._decimal_mark,) = marks
        mark = self._decimal_mark or self.clock.decimal_mark
        return token_count(self._name_of(role), value, mark)

    def _find(self, wanted: str | int, is_given: bool) -> list[int]:
        if isinstance(wanted, int):
            return [wanted - 1] if wanted <= len(self._names) else []
        exact = [n for n, name in enumerate(self._names) if is_given and name == wanted]
        spelling = normalised(wanted)
        alike = [n for n, name in enumerate(self._names) if wanted and spelling in _spellings(name)]
        return exact or alike

    def _name_of(self, role: str) -> str:
        return self._names[self.places[role]] if role in self.places else role


def unit_named(word: str) -> str | None:
    spelling = normalised(word)
    return next((unit for unit, words in _UNITS.items() if spelling in words), None)


def _split_unit(name: str) -> tuple[str, str | None]:
    """Split a name such as `time (ms)`, `time_ms` or `timeMs` from its unit."""
    parts = _LAST_WORD.fullmatch(name[:200])
    unit = parts and unit_named(parts[2])
    return (parts[1], unit) if parts and unit else (name, None)


@lru_cache(maxsize=256)
def _spellings(name: str) -> tuple[str, str]:
    return normalised(name), normalised(_split_unit(name)[0])


def _without_midnight(date: str) -> str:
    """Remove the 00:00:00 that databases and spreadsheets write after a date."""
    return re.sub(r"[ T]00:00:00(\.0+)?Z?$", "", date)
