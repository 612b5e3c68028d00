"""Read AIPerf's input files, whose rows are turns or whole sessions."""

from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from sim.config.limits import MAX_TOKENS
from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload import keys
from sim.workload.cells import is_null
from sim.workload.history import History, stated_history
from sim.workload.mooncake import TOKENS_PER_ID
from sim.workload.reading import BadTrace, Detail, Entry, Reading, Row, Runs
from sim.workload.sessions import Recent, first_token_of
from sim.workload.texts import MAX_TURNS, length_of
from sim.workload.times import Clock
from sim.workload.turns import (
    Prompt,
    body_of,
    content_runs,
    output_of,
    preamble_of,
    prompt_of,
    samples_of,
)

_BRANCHES = ("forks", "spawns", "pre_session_spawns", "rounds", "orchestrator")
_OF_A_REQUEST = ("timestamp", "delay", "output_length", "extra", "messages", *keys.MEDIA)
_TURN_TIMES = "when later turns arrive: the end of the turn before is estimated from its length"
_FIRST_DELAYS = "the delays of {n} first turns: as in AIPerf, only a later turn waits"
_PRIORITIES = "the priorities of {n} requests of the trace"


class _Session(NamedTuple):
    turns: int = 0
    end_us: int = 0
    history: tuple[tuple[int, int], ...] = ()
    first_id: int | None = None
    stated: History | None = None
    preamble: tuple[tuple[int, int], ...] = ()


class AiperfInput:
    """This reads the Mooncake, single-turn, multi-turn and payload formats, mixed or not."""

    def __init__(self, reading: Reading, has_times: bool | None) -> None:
        self._reading = reading
        self._clock = Clock("timestamp", "ms", reading)
        self._delays = Clock("delay", "ms", reading)
        self._sessions: Recent[_Session] = Recent(reading)
        self._has_times = has_times
        self._unnamed_sessions = count()
        self._first_model: Any = None
        reading.tokens_per_id = reading.tokens_per_id or TOKENS_PER_ID

    def rows(self, entry: Entry) -> Iterator[Row]:
        if keys.is_inputs_file(entry):
            for saved in _objects("data", entry):
                yield from self.rows(saved)
            return
        _refuse_branches(entry)
        name = entry.get("session_id")
        is_named = not is_null(name)
        base = first_token_of(f"session {name}" if is_named else f"{next(self._unnamed_sessions)}")
        session = self._sessions.get(base) or _Session()
        session = session._replace(stated=stated_history(entry, session.stated))
        if entry.get("turns") is not None or entry.get("payloads") is not None:
            rows, session = self._conversation(entry, base, session)
        else:
            # Unlike text_input, the single-turn format's text never adds to a history.
            is_alone = entry.get("input_length") is None and entry.get("text_input") is None
            rows, session = self._turn(entry, base, session, History.WHOLE if is_alone else None)
        if is_named:
            self._sessions.put(base, session)
        yield from rows

    def _conversation(
        self, entry: Entry, base: int, session: _Session
    ) -> tuple[list[Row], _Session]:
        if entry.get("turns") is None:
            turns = [{"payload": payload} for payload in _objects("payloads", entry)]
            usual = History.WHOLE
        else:
            turns, usual = _objects("turns", entry), History.LIVE
        for key in ("timestamp", "delay", "output_length"):
            if entry.get(key) is not None:
                raise BadLine(f"{key}: it belongs in a turn, not beside the list of them")
        rows: list[Row] = []
        for place, turn in enumerate(turns):
            try:
                _refuse_branches(turn)
                session = session._replace(stated=stated_history(turn, session.stated))
                if place == session.turns == 0 and _opens_with_system_prompt(turns):
                    session = session._replace(preamble=(*content_runs(turn, self._reading),))
                    continue
                more, session = self._turn(turn, base, session, usual)
            except BadLine as bad:
                raise type(bad)(f"turn {place + 1}: {bad}") from None
            rows += more
        return rows, session

    def _turn(
        self, turn: Entry, base: int, before: _Session, usual: History | None
    ) -> tuple[list[Row], _Session]:
        """Return a turn's requests, and its session after it. `usual` is its format's mode."""
        reading, body = self._reading, body_of(turn)
        if before.turns >= MAX_TURNS:
            raise BadLine(f"session_id: a session may have {MAX_TURNS:,} turns at most")
        prompt, samples = prompt_of(turn, body, reading), samples_of(body)
        output, time = output_of(turn, body, reading), self._time(turn, before)
        mode = before.stated or usual or _guessed_history(prompt, before)
        # A whole request brings its own tools. Otherwise the last that were given still hold.
        kept = () if mode is History.WHOLE and prompt.is_whole else before.preamble
        given = preamble_of(body, reading) if turn.get("input_length") is None else []
        preamble = given or list(kept)
        runs = [*preamble, *(() if mode is History.WHOLE else before.history)]
        length = length_of(runs) + prompt.length
        runs += prompt.runs
        _extend(runs, base, length)

        offset = self._cache_offset(body)
        shared: Detail = {"runs": [(first + offset, tokens) for first, tokens in runs]}
        answered = shared.copy()
        if mode is not History.RECORDED:
            answered["output_base"] = base + length + offset
            _extend(runs, base, length + output)
        if body.get("priority"):
            reading.notes[_PRIORITIES] += 1
        after = before._replace(
            turns=before.turns + 1,
            end_us=time + min(output, MAX_TOKENS) * reading.step_us,
            history=tuple(runs[len(preamble) :]),
            first_id=prompt.first_id,
            preamble=tuple(preamble),
        )
        return [(time, length, output, shared if n else answered) for n in range(samples)], after

    def _cache_offset(self, body: Entry) -> int:
        """Another salt or another model shares no cache, so its tokens are moved elsewhere."""
        model, salt = body.get("model"), body.get("cache_salt") or None
        self._first_model = self._first_model or model
        other_model = None if model == self._first_model else model
        if salt is None and other_model is None:
            return 0
        return first_token_of(repr((salt, other_model))) % (1 << 45)

    def _time(self, turn: Entry, before: _Session) -> int:
        stamp, reading = turn.get("timestamp"), self._reading
        if before.turns and stamp is None:
            reading.notes[_TURN_TIMES] = 1
            return before.end_us + self._delay_us(turn)
        if self._has_times is (stamp is None):
            raise BadTrace("timestamp: some requests have one, and some do not")
        self._has_times = stamp is not None
        if stamp is None and not is_null(turn.get("delay")) and self._delay_us(turn):
            reading.notes[_FIRST_DELAYS] += 1
        return reading.invented_time() if stamp is None else self._clock.microseconds(stamp)

    def _delay_us(self, turn: Entry) -> int:
        delay = self._delays.duration_us(turn.get("delay") or 0)
        if delay < 0:
            raise BadLine(f"delay: expected 0 or more, not {excerpt(turn['delay'])}")
        return delay


def _guessed_history(prompt: Prompt, before: _Session) -> History:
    """A turn whose hash ids begin as those of the turn before did holds its history already."""
    repeats = prompt.first_id is not None and prompt.first_id == before.first_id
    return History.WHOLE if prompt.is_whole or repeats else History.LIVE


def _opens_with_system_prompt(turns: list[Entry]) -> bool:
    """AIPerf puts such a turn before every request, and sends none for the turn itself."""
    is_system = [str(turn.get("role")).strip().lower() == "system" for turn in turns[:2]]
    has_text = bool(turns[0].get("text") or turns[0].get("texts"))
    is_plain = all(turns[0].get(key) is None for key in _OF_A_REQUEST)
    return is_system == [True, False] and has_text and is_plain


def _objects(key: str, entry: Entry) -> list[Entry]:
    items = entry[key]
    if not isinstance(items, list) or not items or not all(type(one) is dict for one in items):
        raise BadLine(f"{key}: expected a list of objects, not {excerpt(items)}")
    return items


def _refuse_branches(entry: Entry) -> None:
    for key in filter(entry.get, _BRANCHES):
        raise BadTrace(
            f"{key}: kvsan does not replay sessions that start other sessions; "
            "replay the run's profile_export.jsonl"
        )


def _extend(runs: Runs, base: int, length: int) -> None:
    """Fill up to `length` with the session's own tokens."""
    position = length_of(runs)
    if runs and sum(runs[-1]) == base + position:
        position -= runs.pop()[1]
    if length > position:
        runs.append((base + position, length - position))
