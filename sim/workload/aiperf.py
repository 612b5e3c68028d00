"""In AIPerf's input files, the rows with one `session_id` are the turns of a session.

A later turn arrives at its `timestamp`, or `delay` milliseconds after the turn before ends. Its
form decides what its prompt holds.

- With `input_length` or `text_input`, it has the earlier turns, their answers and the row. If its
  `hash_ids` begin as the last turn's did, it has the row alone.
- With `turns`, it has the earlier turns, their answers and the turn. A leading `system` turn of
  text alone begins every prompt, and is no request.
- With `text`, `texts`, `messages`, a `payload` or the `payloads` of `inputs.json`, it has the row
  alone. Several `texts` are the parts of one message.

A mode overrides that for the rest of its session. Any other mode is an error, and so are two.

- `context_mode` deltas_without_responses, `message_mode` delta and `assistant_responses` live give
  the earlier turns, their answers and the turn.
- `context_mode` deltas_with_responses gives the earlier turns and the turn.
- `context_mode` message_array_with_responses, `message_mode` history and `assistant_responses`
  recorded give the turn alone.
"""

from collections import OrderedDict
from copy import copy
from dataclasses import dataclass
from enum import Enum
from itertools import count
from typing import Any

from sim.config.limits import MAX_TOKENS
from sim.errors import excerpt
from sim.workload import turns
from sim.workload.arrival import Arrival, Shared
from sim.workload.cells import is_null
from sim.workload.reading import MEDIA, BadLine, BadTrace, Entry, Reading, Runs, first_token_of
from sim.workload.times import Clock

_BRANCHES = ("forks", "spawns", "pre_session_spawns", "rounds", "orchestrator")
_OF_A_REQUEST = ("timestamp", "delay", "output_length", "extra", "messages", *MEDIA)
_TURN_TIMES = "when later turns arrive: the end of the turn before is estimated from its length"
_FIRST_DELAYS = "the delays of {n} first turns: as in AIPerf, only a later turn waits"


class History(Enum):
    LIVE = "adds to the earlier turns and to the server's answers"
    RECORDED = "adds to the earlier turns, which hold the answers"
    WHOLE = "is a whole prompt"


# AIPerf has renamed message_mode to assistant_responses, and files have either.
_MODES = {
    "context_mode": {
        "deltas_without_responses": History.LIVE,
        "deltas_with_responses": History.RECORDED,
        "message_array_with_responses": History.WHOLE,
    },
    "message_mode": {"delta": History.LIVE, "history": History.WHOLE},
    "assistant_responses": {"live": History.LIVE, "recorded": History.WHOLE},
}


@dataclass
class _Session:
    base: int
    """This is the first of the session's own tokens."""
    turns: int = 0
    end_us: int = 0
    preamble: Shared = ()
    history: Shared = ()
    first_id: int | None = None
    mode: History | None = None

    def take_keys(self, entry: Entry) -> None:
        """Take what a row or a turn says of its whole session."""
        for key in filter(entry.get, _BRANCHES):
            raise BadTrace(
                f"{key}: kvsan does not replay sessions that start other sessions; "
                "replay the run's profile_export.jsonl"
            )
        for key, modes in _MODES.items():
            if entry.get(key) is None:
                continue
            mode = modes.get(str(entry[key]).strip().lower().replace("-", "_"))
            if mode is None:
                raise BadLine(f"{key}: expected {' or '.join(modes)}, not {excerpt(entry[key])}")
            if self.mode not in (None, mode):
                raise BadTrace(
                    f"{key}: this says that a turn {mode.value}, against what the session has "
                    "said before; give a session one mode"
                )
            self.mode = mode

    def fill(self, runs: Runs, length: int) -> None:
        """Add the session's own tokens to the runs, up to `length`."""
        position = turns.length_of(runs)
        if runs and sum(runs[-1]) == self.base + position:
            position -= runs.pop()[1]
        if length > position:
            runs.append((self.base + position, length - position))


class AiperfInput:
    """This reads the Mooncake, single-turn, multi-turn and payload formats, mixed or not."""

    def __init__(self, reading: Reading, has_times: bool | None) -> None:
        self._reading = reading
        self._clock = Clock("timestamp", "ms", reading)
        self._delays = Clock("delay", "ms", reading)
        self._sessions: OrderedDict[int, _Session] = OrderedDict()
        self._has_times = has_times
        self._unnamed_sessions = count()
        self._first_model: Any = None

    def rows(self, entry: Entry) -> list[Arrival]:
        name = entry.get("session_id")
        is_named = not is_null(name)
        base = first_token_of(f"session {name}" if is_named else f"{next(self._unnamed_sessions)}")
        session = copy(self._sessions.get(base)) or _Session(base)  # A bad row changes nothing.
        session.take_keys(entry)
        if entry.get("turns") is not None:
            rows = self._conversation(entry, _objects("turns", entry), session, History.LIVE)
        elif entry.get("payloads") is not None:
            payloads = [{"payload": payload} for payload in _objects("payloads", entry)]
            rows = self._conversation(entry, payloads, session, History.WHOLE)
        else:
            # Unlike text_input, the single-turn format's text never adds to a history.
            is_alone = entry.get("input_length") is None and entry.get("text_input") is None
            rows = self._turn(entry, session, History.WHOLE if is_alone else None)
        if is_named:
            self._reading.remember(self._sessions, base, session)
        return rows

    def _conversation(
        self, entry: Entry, listed: list[Entry], session: _Session, usual: History
    ) -> list[Arrival]:
        for key in ("timestamp", "delay", "output_length"):
            if entry.get(key) is not None:
                raise BadLine(f"{key}: it belongs in a turn, not beside the list of them")
        rows: list[Arrival] = []
        for place, turn in enumerate(listed):
            try:
                session.take_keys(turn)
                if place == session.turns == 0 and _opens_with_system_prompt(listed):
                    session.preamble = tuple(turns.content_runs(turn, self._reading))
                else:
                    rows += self._turn(turn, session, usual)
            except BadLine as bad:
                raise type(bad)(f"turn {place + 1}: {bad}") from None
        return rows

    def _turn(self, turn: Entry, session: _Session, usual: History | None) -> list[Arrival]:
        """Add a turn to its session, and return its requests. `usual` is its format's mode."""
        reading, body = self._reading, turns.body_of(turn)
        if session.turns >= turns.MAX_TURNS:
            raise BadLine(f"session_id: a session may have {turns.MAX_TURNS:,} turns at most")
        prompt, samples = turns.prompt_of(turn, body, reading), turns.samples_of(body)
        output, time = turns.output_of(turn, body, reading), self._time(turn, session)
        # A turn whose hash ids begin as those of the turn before did holds its history already.
        repeats = prompt.first_id is not None and prompt.first_id == session.first_id
        guessed = History.WHOLE if prompt.is_whole or repeats else History.LIVE
        mode = session.mode or usual or guessed
        # A whole request brings its own tools. Otherwise the last that were given still hold.
        kept = () if mode is History.WHOLE and prompt.is_whole else session.preamble
        given = turns.preamble_of(body, reading) if turn.get("input_length") is None else []
        session.preamble = tuple(given) or kept
        runs = [*session.preamble, *(() if mode is History.WHOLE else session.history)]
        length = turns.length_of(runs) + prompt.length
        runs += prompt.runs
        session.fill(runs, length)

        offset = self._cache_offset(body)
        shared = tuple((first + offset, tokens) for first, tokens in runs)
        rows = [Arrival(time, length, output, shared)] * samples
        if mode is not History.RECORDED:
            rows[0] = rows[0]._replace(output_base=session.base + length + offset)
            session.fill(runs, length + output)
        if body.get("priority"):
            reading.notes["the priorities of {n} requests of the trace"] += 1
        session.turns += 1
        session.end_us = time + min(output, MAX_TOKENS) * reading.step_us
        session.history, session.first_id = tuple(runs[len(session.preamble) :]), prompt.first_id
        return rows

    def _cache_offset(self, body: Entry) -> int:
        """Another salt or another model shares no cache, so its tokens are moved elsewhere."""
        model, salt = body.get("model"), body.get("cache_salt") or None
        self._first_model = self._first_model or model
        other_model = None if model == self._first_model else model
        if salt is None and other_model is None:
            return 0
        return first_token_of(repr((salt, other_model))) % (1 << 45)

    def _time(self, turn: Entry, session: _Session) -> int:
        stamp, reading = turn.get("timestamp"), self._reading
        if session.turns and stamp is None:
            reading.notes[_TURN_TIMES] = 1
            return session.end_us + self._delay_us(turn)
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


def _opens_with_system_prompt(listed: list[Entry]) -> bool:
    """AIPerf puts such a turn before every request, and sends none for the turn itself."""
    is_system = [str(turn.get("role")).strip().lower() == "system" for turn in listed[:2]]
    has_text = bool(listed[0].get("text") or listed[0].get("texts"))
    is_plain = all(listed[0].get(key) is None for key in _OF_A_REQUEST)
    return is_system == [True, False] and has_text and is_plain


def _objects(key: str, entry: Entry) -> list[Entry]:
    items = entry[key]
    if not isinstance(items, list) or not items or not all(type(one) is dict for one in items):
        raise BadLine(f"{key}: expected a list of objects, not {excerpt(items)}")
    return items
