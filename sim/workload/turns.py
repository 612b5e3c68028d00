"""Read one turn of an AIPerf input file: its prompt, and what else it asks of the server."""

from typing import Any, NamedTuple

from sim.errors import excerpt
from sim.textfile import BadLine
from sim.workload import keys
from sim.workload.cells import token_count
from sim.workload.mooncake import hash_ids, runs_of
from sim.workload.reading import Entry, Reading, Runs
from sim.workload.texts import length_of, media_runs, read_messages, text_runs

USUAL_OUTPUT_LENGTH = 128
MAX_SAMPLES = 1024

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
        ids = hash_ids(turn.get("hash_ids") or [], length, reading)
        runs = runs_of(ids, length, reading.tokens_per_id) if ids else []
        return Prompt(runs, length, first_id=ids[0] if ids else None)
    key = next((key for key in (*_PROMPT_KEYS[:3], "text_input") if body.get(key) is not None), "")
    if key == "messages" or (key == "input" and isinstance(body[key], list)):
        runs = [run for each in read_messages(key, body[key], reading) for run in each.runs]
    elif key:
        runs = _completion_runs(key, body[key], reading)
    elif any(turn.get(key) is not None for key in keys.CONTENT):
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
    sources = [*((key, extra) for key in keys.OUTPUT_LIMITS), ("output_length", turn)]
    for key, source in (*sources, *((key, body) for key in keys.OUTPUT_LIMITS)):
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
    return runs_of(prompt, len(prompt), 1) if prompt else []
