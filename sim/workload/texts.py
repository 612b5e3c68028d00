"""Turn text, media and chat messages into runs of tokens, so that equal content is shared."""

import json
import math
from typing import Any, NamedTuple

from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload.reading import MEDIA_WITHOUT_LENGTH, Reading, Runs
from sim.workload.sessions import first_token_of

MAX_TURNS = 4096
TOKENS_PER_PIECE = 64
"""Two texts share as many whole pieces as they have in common."""

_ANSWERING = ("gpt", "chatgpt", "assistant", "bard", "bing", "model", "bot", "function_call")
_TOOL_PARTS = ("tool_use", "tool_result")


class Message(NamedTuple):
    is_answer: bool
    runs: Runs

    @property
    def length(self) -> int:
        return length_of(self.runs)


def length_of(runs: Runs) -> int:
    return sum(tokens for _, tokens in runs)


def text_runs(content: Any, reading: Reading, is_answer: bool = False) -> Runs:
    """What is not a string, such as a list of tools, counts as its JSON."""
    reading.notes["exact lengths: text is counted at workload.bytes_per_token, not tokenised"] = 1
    data, per_token = _as_text(content).encode(errors="replace"), reading.workload.bytes_per_token
    # An answer is one run, as a request's output is.
    size = max(1, len(data)) if is_answer else round(TOKENS_PER_PIECE * per_token)
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    return [
        (first_token_of(piece), max(1, math.ceil(round(len(piece) / per_token, 1))))
        for piece in pieces
    ]


def media_runs(items: list[Any], reading: Reading) -> Runs:
    """Only the model knows how many tokens an image takes, so the user has to say."""
    tokens = reading.workload.tokens_per_media
    if items and tokens is None:
        reading.notes[MEDIA_WITHOUT_LENGTH] += len(items)
    return [(first_token_of(f"media {_as_text(item)}"), tokens) for item in items] if tokens else []


def read_messages(field: str, turns: Any, reading: Reading) -> list[Message]:
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise BadLine(f"{field}: expected a list of messages, not {excerpt(turns)}")
    if len(turns) > 2 * MAX_TURNS:
        raise BadLine(f"{field}: a conversation may have {MAX_TURNS:,} turns at most")
    messages = []
    for place, turn in enumerate(turns):
        role = turn.get("from", turn.get("role"))
        is_answer = place % 2 == 1 if role is None else str(role).strip().lower() in _ANSWERING
        key = next((key for key in ("value", "content", "text") if key in turn), None)
        if key is None and "tool_calls" not in turn:
            raise BadLine(f"{field}: message {place} has no value or content")
        text, media = _split(turn[key] if key else None)
        text += _as_text(turn.get("tool_calls") or None)
        runs = text_runs(text, reading, is_answer) + media_runs(media, reading)
        messages.append(Message(is_answer, runs))
    return messages


def _split(content: Any) -> tuple[str, list[Any]]:
    """Return a message's text, and its parts that are media."""
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return _as_text(content), []
    texts, media = [], []
    for part in content:
        if "text" in part:
            texts.append(str(part["text"]))
        elif part.get("type") in _TOOL_PARTS:
            texts.append(_as_text(part))
        else:
            media.append(part)
    return "".join(texts), media


def _as_text(content: Any) -> str:
    if isinstance(content, str):
        return content
    return "" if content is None else json.dumps(content, ensure_ascii=False)
