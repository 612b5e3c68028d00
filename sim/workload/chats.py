"""Traces that hold text or turns: ShareGPT, and AIPerf's input files."""

import heapq
import json
import math
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

from sim.core.errors import excerpt
from sim.core.textfile import BadLine
from sim.scenario.limits import MAX_TOKENS
from sim.workload.cells import is_null, token_count
from sim.workload.mooncake import TOKENS_PER_ID, hash_ids, runs_of
from sim.workload.reading import Detail, Reading, Row, Runs, Unsettled
from sim.workload.sessions import Recent, stream_of
from sim.workload.times import Clock

MAX_TURNS = 4096
PAUSE_US = 5_000_000
"""Between the end of an answer and the next question."""
TOKENS_PER_PIECE = 64
"""Two texts share as many whole pieces as they have in common."""

_ANSWERING = ("gpt", "chatgpt", "assistant", "bard", "bing", "model", "bot", "function_call")
_TURN_TIMES = "when later turns arrive: the end of the turn before is estimated from its length"


class Message(NamedTuple):
    is_answer: bool
    runs: Runs

    @property
    def length(self) -> int:
        return sum(tokens for _, tokens in self.runs)


def _message(is_answer: bool, content: Any, reading: Reading) -> Message:
    reading.notes["exact lengths: text is counted at workload.bytes_per_token, not tokenised"] = 1
    if not isinstance(content, str):
        content = "" if content is None else json.dumps(content, ensure_ascii=False)
    data, per_token = content.encode(errors="replace"), reading.workload.bytes_per_token
    # An answer is one run, as a request's output is.
    size = max(1, len(data)) if is_answer else round(TOKENS_PER_PIECE * per_token)
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    runs = [(stream_of(piece), math.ceil(round(len(piece) / per_token, 1))) for piece in pieces]
    return Message(is_answer, [(first, max(1, tokens)) for first, tokens in runs])


def _messages(field: str, turns: Any, reading: Reading) -> list[Message]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise BadLine(f"{field}: expected a list of messages, not {excerpt(turns)}")
    if len(turns) > 2 * MAX_TURNS:
        raise BadLine(f"{field}: a conversation may have {MAX_TURNS:,} turns at most")
    messages = []
    for place, turn in enumerate(turns):
        role = turn.get("from", turn.get("role"))
        is_answer = place % 2 == 1 if role is None else str(role).strip().lower() in _ANSWERING
        key = next((key for key in ("value", "content", "text", "tool_calls") if key in turn), None)
        if key is None:
            raise BadLine(f"{field}: message {place} has no value or content")
        content = turn[key]
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            if any("text" not in part for part in content):
                reading.notes["{n} messages' images and other parts that are not text"] += 1
            content = "".join(str(part.get("text", "")) for part in content)
        messages.append(_message(is_answer, content, reading))
    return messages


class ShareGpt:
    """Each answer is a request, whose prompt is all that was said before it."""

    def __init__(self, field: str, reading: Reading) -> None:
        self._field = field
        self._reading = reading
        self._waiting: list[tuple[int, int, Row]] = []
        self._order = count()

    def rows(self, entry: dict[str, Any]) -> Iterator[Row]:
        """Later turns wait for their time, so rows leave in order and a limit ends the reading."""
        reading = self._reading
        messages = _messages(self._field, entry.get(self._field), reading)
        if not messages or not messages[-1].is_answer:
            unwritten = reading.workload.output_length or 0
            messages.append(Message(True, [(stream_of(str(next(self._order))), unwritten)]))
        start = time = reading.invented_time()
        history: Runs = []
        length = 0
        for message in messages:
            if message.is_answer:
                detail: Detail = {"runs": history[:] if length < MAX_TOKENS else []}
                detail["output_base"] = message.runs[0][0] if message.runs else 0
                row = time, length, message.length, detail
                heapq.heappush(self._waiting, (time, next(self._order), row))
                time += message.length * reading.step_us + PAUSE_US
            history += message.runs
            length += message.length
        return self.due(start)

    def due(self, now: float = math.inf) -> Iterator[Row]:
        while self._waiting and self._waiting[0][0] <= now:
            yield heapq.heappop(self._waiting)[2]


class _Session(NamedTuple):
    turns: int = 0
    end_us: int = 0
    history: tuple[tuple[int, int], ...] = ()
    first_id: int | None = None


class AiperfInput:
    """Mooncake's keys, with text in place of lengths, and sessions whose turns add up."""

    KEYS = frozenset(("session_id", "delay", "text_input", "messages", "payload"))

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._clock = Clock("timestamp", "ms", reading)
        self._delays = Clock("delay", "ms", reading)
        self._sessions: Recent[_Session] = Recent(reading)
        self.has_times: bool | None = None
        self._strangers = count()
        reading.tokens_per_id = reading.tokens_per_id or TOKENS_PER_ID

    def row(self, entry: dict[str, Any]) -> Row:
        reading, name = self._reading, entry.get("session_id")
        name = None if is_null(name) else name
        stream = stream_of(f"{next(self._strangers)}" if name is None else f"session {name}")
        before = self._sessions.get(stream) or _Session()
        if before.turns >= MAX_TURNS:
            raise BadLine(f"session_id: a session may have {MAX_TURNS:,} turns at most")
        runs, length, first_id, is_whole = self._prompt(entry)
        output, time = self._output(entry), self._time(entry, before)
        # A turn that begins as the one before it did holds its history already.
        is_whole |= first_id is not None and first_id == before.first_id
        history = [] if is_whole else list(before.history)
        length += sum(tokens for _, tokens in history)
        history += runs
        _continue(history, stream, length)
        detail: Detail = {"runs": history[:], "output_base": stream + length}
        if name is not None:
            _continue(history, stream, length + output)
            end_us = time + min(output, MAX_TOKENS) * reading.step_us
            self._sessions.put(stream, _Session(before.turns + 1, end_us, tuple(history), first_id))
        return time, length, output, detail

    def _prompt(self, entry: dict[str, Any]) -> tuple[Runs, int, int | None, bool]:
        """The runs that begin it, its length, its first hash id, and whether it has its history."""
        reading, payload = self._reading, entry.get("payload")
        if entry.get("input_length") is not None:
            length = token_count("input_length", entry["input_length"])
            ids = hash_ids(entry.get("hash_ids") or [], length, reading.tokens_per_id)
            runs = runs_of(ids, length, reading.tokens_per_id) if ids else []
            return runs, length, ids[0] if ids else None, False
        body = payload if isinstance(payload, dict) else entry
        text = body.get("text_input") if body.get("prompt") is None else body["prompt"]
        if body.get("messages") is not None:
            messages = _messages("messages", body["messages"], reading)
            messages[:0] = [_message(False, body.get("tools"), reading)]
        elif text is not None:
            messages = [_message(False, text, reading)]
        else:
            raise BadLine("a row needs input_length, text_input, messages, or a payload's prompt")
        runs = [run for message in messages for run in message.runs]
        return runs, sum(message.length for message in messages), None, not entry.get("text_input")

    def _output(self, entry: dict[str, Any]) -> int:
        payload = entry.get("payload")
        body = payload if isinstance(payload, dict) else {}
        given = (
            entry.get("output_length"),
            body.get("max_completion_tokens"),
            body.get("max_tokens"),
        )
        for length in (*given, self._reading.workload.output_length):
            if length is not None:
                return token_count("output_length", length)
        raise BadLine("the key output_length is missing; workload.output_length stands in for it")

    def _time(self, entry: dict[str, Any], before: _Session) -> int:
        stamp = entry.get("timestamp")
        if before.turns and stamp is None:
            self._reading.notes[_TURN_TIMES] = 1
            unit = self._reading.assumed_unit
            delay = self._delays.microseconds(entry.get("delay") or 0)
            self._reading.assumed_unit = unit
            return before.end_us + delay
        if self.has_times is (stamp is None):
            raise Unsettled("timestamp: some requests have one, and some do not")
        self.has_times = stamp is not None
        return self._reading.invented_time() if stamp is None else self._clock.microseconds(stamp)


def _continue(runs: Runs, stream: int, length: int) -> None:
    """Fill up to `length` with the session's own tokens."""
    position = sum(tokens for _, tokens in runs)
    if runs and sum(runs[-1]) == stream + position:
        position -= runs.pop()[1]
    if length > position:
        runs.append((stream + position, length - position))
