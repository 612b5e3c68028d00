"""A turn's text and media become tokens, which are equal for equal content.

These fields count, in a row of AIPerf's, its `payload` or its `extra`:

- `max_tokens`, `max_completion_tokens` and `max_output_tokens` give the length to which every
  answer runs. In `extra`, they override `output_length`.
- `tools`, `system`, `instructions` and `tool_calls` count as text.
- `n` and `best_of` make so many requests with one prompt.
- No prefix is shared between two values of `cache_salt` or of `model`.
- `image`, `audio`, `video`, their plurals and `image_uuids` add `tokens_per_media` each.
- `priority` and a first turn's `delay` are not replayed, and `not_checked` says so.
- `forks`, `spawns`, a batch of prompts, `truncate_prompt_tokens`, `use_beam_search` and
  `previous_response_id` are errors.
"""

import json
import math
from typing import Any, NamedTuple

from sim.errors import excerpt
from sim.status import Unchecked
from sim.workload.cells import token_count
from sim.workload.mooncake import TOKENS_PER_ID, runs_of, shared_runs
from sim.workload.reading import (
    CONTENT,
    OUTPUT_LIMITS,
    BadLine,
    Entry,
    Reading,
    Runs,
    first_token_of,
)

USUAL_OUTPUT_LENGTH = 128
MAX_SAMPLES = 1024
MAX_TURNS = 4096
TOKENS_PER_PIECE = 64
"""Two texts share as many whole pieces as they have in common."""

_ANSWERING = ("gpt", "chatgpt", "assistant", "bard", "bing", "model", "bot", "function_call")
_TOOL_PARTS = ("tool_use", "tool_result")
_MEDIA_WITHOUT_LENGTH = Unchecked(
    "{n} images, sounds or videos in the trace's prompts, whose lengths in tokens are not known",
    "set workload.tokens_per_media to their length, or to 0 to leave them out",
)
_NOT_REPLAYED = ("truncate_prompt_tokens", "use_beam_search", "previous_response_id")
_PROMPT_KEYS = ("messages", "prompt", "input", "prompt_embeds")
_ASSUMED_OUTPUT = (
    f"the output lengths of {{n}} requests that give none: {USUAL_OUTPUT_LENGTH} tokens are "
    "assumed, and workload.output_length sets another number"
)


class Prompt(NamedTuple):
    runs: Runs
    """The prompt begins with these. The rest of its length is the session's own."""
    length: int
    is_whole: bool = False
    """Its form holds the history too, unless the file says otherwise."""
    first_id: int | None = None


def body_of(turn: Entry) -> Entry:
    """Return the request as the server gets it: a `payload` or the turn itself, under `extra`."""
    payload, extra = turn.get("payload"), turn.get("extra") or {}
    for key, value in (("payload", payload or {}), ("extra", extra)):
        if not isinstance(value, dict):
            raise BadLine(f"{key}: expected an object, not {excerpt(value)}")
    for key in extra.keys() & _PROMPT_KEYS:
        raise BadLine(f"extra: {key} would replace the prompt; give the request as a payload")
    body = {**(payload or turn), **extra}
    for key in filter(body.get, _NOT_REPLAYED):
        raise BadLine(f"{key}: kvsan cannot replay this; replay the run's profile_export.jsonl")
    return body


def prompt_of(turn: Entry, body: Entry, reading: Reading) -> Prompt:
    if turn.get("input_length") is not None:
        length = token_count("input_length", turn["input_length"])
        size = reading.workload.tokens_per_id or TOKENS_PER_ID
        runs = [*shared_runs(turn.get("hash_ids") or [], length, size, reading)]
        return Prompt(runs, length, first_id=runs[0][0] if runs else None)
    key = next((key for key in (*_PROMPT_KEYS[:3], "text_input") if body.get(key) is not None), "")
    if key == "messages" or (key == "input" and isinstance(body[key], list)):
        runs = [run for _, message in read_messages(key, body[key], reading) for run in message]
    elif key:
        runs = _completion_runs(key, body[key], reading)
    elif any(turn.get(key) is not None for key in CONTENT):
        runs = content_runs(turn, reading)
    else:
        raise BadLine("a row needs input_length, text, text_input, messages, or a payload's prompt")
    return Prompt(runs, length_of(runs), is_whole=bool(key) and not turn.get("text_input"))


def preamble_of(body: Entry, reading: Reading) -> Runs:
    """Return the tools and the system text, which a server puts before the messages."""
    parts = filter(None, map(body.get, ("tools", "system", "instructions")))
    return [run for part in parts for run in text_runs(part, reading)]


def content_runs(turn: Entry, reading: Reading) -> Runs:
    """AIPerf sends a turn's texts and media to a chat endpoint as the parts of one message."""
    texts = _contents(turn, "text")
    if not all(isinstance(text, str) for text in texts):
        raise BadLine(f"text: expected text, not {excerpt(turn.get('text') or turn['texts'])}")
    return text_runs("".join(texts), reading) + media_of(turn, reading)


def media_of(turn: Entry, reading: Reading) -> Runs:
    """Return the tokens of the images, sounds and videos that stand beside a turn's text."""
    media = turn.get("image_uuids") or _contents(turn, "image")
    if not isinstance(media, list):
        raise BadLine(f"image_uuids: expected a list, not {excerpt(media)}")
    media = [*media, *_contents(turn, "audio"), *_contents(turn, "video")]
    return media_runs(media, reading)


def output_of(turn: Entry, body: Entry, reading: Reading) -> int:
    extra = turn.get("extra") or {}
    sources = [*((key, extra) for key in OUTPUT_LIMITS), ("output_length", turn)]
    for key, source in (*sources, *((key, body) for key in OUTPUT_LIMITS)):
        if source.get(key) is not None:
            return token_count(key, source[key])
    if reading.workload.output_length:
        return reading.workload.output_length
    if turn.get("input_length") is not None:
        raise BadLine("the key output_length is missing; workload.output_length stands in for it")
    reading.notes[_ASSUMED_OUTPUT] += 1  # AIPerf leaves it to a flag, or to the model.
    return USUAL_OUTPUT_LENGTH


def samples_of(body: Entry) -> int:
    """Return how many answers the server computes for the one prompt."""
    key = "n" if body.get("best_of") is None else "best_of"
    count = 1 if body.get(key) is None else token_count(key, body[key])
    if not 1 <= count <= MAX_SAMPLES:
        raise BadLine(f"{key}: expected 1 to {MAX_SAMPLES:,} answers, not {count:,}")
    return count


def _contents(turn: Entry, key: str) -> list[Any]:
    """A turn has one item under `key`, or under its plural a list of items or of named lists."""
    if turn.get(key) not in (None, ""):
        if turn.get(f"{key}s"):
            raise BadLine(f"{key} and {key}s: a turn may have only one of them")
        return [turn[key]]
    items, contents = turn.get(f"{key}s") or [], []
    for item in items if isinstance(items, list) else [items]:
        inner = item.get("uuids") or item.get("contents") if isinstance(item, dict) else [item]
        if not isinstance(inner, list):
            raise BadLine(f"{key}s: expected an object with a list contents, not {excerpt(item)}")
        contents += inner
    return contents


def _completion_runs(key: str, prompt: Any, reading: Reading) -> Runs:
    """A completion's prompt is text or token ids, perhaps in a batch."""
    if isinstance(prompt, list) and len(prompt) == 1 and isinstance(prompt[0], str | list):
        prompt = prompt[0]
    if not isinstance(prompt, list):
        return text_runs(prompt, reading)
    if not all(type(token) is int and 0 <= token < 1 << 32 for token in prompt):
        raise BadLine(f"{key}: expected one text or one list of token ids; give each prompt a row")
    return [*runs_of(prompt, len(prompt), 1)] if prompt else []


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
        reading.notes[_MEDIA_WITHOUT_LENGTH] += len(items)
    return [(first_token_of(f"media {_as_text(item)}"), tokens) for item in items] if tokens else []


def read_messages(field: str, turns: Any, reading: Reading) -> list[tuple[bool, Runs]]:
    """Return for each message whether it is an answer, and its tokens."""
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
        messages.append((is_answer, runs))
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
