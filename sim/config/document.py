"""Read a scenario file into plain dicts and lists."""

import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from sim.config.jsontext import json_fault
from sim.errors import InputError
from sim.textfile import as_typed, numbered_lines, text_chunks

MAX_BYTES = 256 << 20
MAX_DEPTH = 16

_SURELY_SHALLOW = 500  # So few brackets cannot exhaust the stack, and looking would cost time.
_JSON_START = re.compile(r"(?:\s+|//.*)*+\{")
_TABLE_START = re.compile(r"(?:\s*+#.*\n)*+\s*+(?:[^\n=\[{,;\t|]*+[,;\t|][^\n=]*+(?:\n|\Z)){2}")
_AS_A_TRACE = "a trace of requests goes after --trace, as in: kvsan run SCENARIO --trace FILE"
_NO_HEAD = 'a streamed recording begins with one JSON object that has "streamed": true'
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
_STEP = re.compile(r'"step"\s*:\s*(\d{1,15})\s*,')


def read_document(path: Path) -> dict[str, Any]:
    """Parse TOML or JSON, told apart by content."""
    text = _read_text(path)
    is_json = _JSON_START.match(text) or path.suffix.lower() == ".json"
    try:
        document = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except ValueError as error:
        cause = _fault(path, text, error, "JSON" if is_json else "TOML")
        raise InputError(f"{path}: {cause}") from None
    except RecursionError:
        raise InputError(f"{path}: {_TOO_DEEP}") from None
    if not document:
        raise InputError(f"{path}: the file is empty")
    if not isinstance(document, dict):
        raise InputError(f"{path}: a scenario is one object, with the key 'config'; {_AS_A_TRACE}")
    _require_shallow({**document, "steps": None}, str(path))
    return document


def _fault(path: Path, text: str, error: ValueError, language: str) -> str:
    """Say why a text is no document. It may be a streamed recording or a trace instead."""
    head = text.lstrip().partition("\n")[0]
    if not path.is_file() and ('"streamed"' in head or '"event"' in head):
        what = "a streamed recording" if '"streamed"' in head else "a file of events"
        return f"{what} cannot come through a pipe; save it as a file"
    if '"event"' in head:
        return "this is a file of events, not a scenario; check it with: kvsan audit FILE"
    if names_a_stream(path):
        cause = f"{_NO_HEAD}; {_AS_A_TRACE}"
        if head.startswith("{") and head.rstrip() == text.strip() and head.rstrip()[-1] != "}":
            cause = "the file is cut off"
        elif '"streamed"' in head and getattr(error, "lineno", 1) == 1:
            cause = f"not valid JSON: {json_fault(error)}"
        return f"line 1, before the first step: {cause}"
    if _TABLE_START.match(text):
        return f"this is a table, not a scenario; {_AS_A_TRACE}"
    if not isinstance(error, json.JSONDecodeError):
        return f"not valid {language}: {error}"
    steps = _STEP.findall(text, 0, error.pos)
    place = f"in or after step {steps[-1]}: " if steps else ""
    cause = f"{json_fault(error)} (at line {error.lineno} column {error.colno})"
    has_rows = error.lineno > 1 and head.rstrip().endswith("}")
    return f"{place}not valid JSON: {cause}" + f"; {_AS_A_TRACE}" * has_rows


def names_a_stream(path: Path) -> bool:
    return ".jsonl" in path.suffixes[-2:]


def stream_head(path: Path) -> dict[str, Any] | None:
    """Return the first line of a streamed recording, or None for any other file."""
    try:
        with closing(numbered_lines(path, str(path))) as lines:
            head = json.loads(next(lines)[1]) if path.is_file() else None
    except (InputError, StopIteration, ValueError, RecursionError):
        return None  # Reading it as a document will say what is wrong.
    if not isinstance(head, dict) or head.pop("streamed", None) is not True:
        return None
    _require_shallow(head, str(path))
    return head


def stream_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the lines of a streamed recording after its head, with their numbers."""
    place = "the first step"
    try:
        for number, line in islice(numbered_lines(path, str(path)), 1, None):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = json_fault(error)
                raise InputError(f"{path}: line {number}: not valid JSON: {cause}") from None
            if not isinstance(entry, dict):
                raise InputError(f"{path}: line {number}: expected an object")
            if line.count("[") + line.count("{") > _SURELY_SHALLOW:
                _require_shallow(entry, f"{path}: line {number}")
            place = f"the step after step {entry.get('step')}"
            yield number, entry
    except InputError as error:
        raise InputError(f"{error}; that is at {place}") from None


def _require_shallow(value: Any, place: str, depth: int = 0) -> None:
    if depth == MAX_DEPTH:
        raise InputError(f"{place}: {_TOO_DEEP}")
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            _require_shallow(child, place, depth + 1)


def _read_text(path: Path) -> str:
    chunks, size = [], 0
    for chunk in text_chunks(path, str(path), "surrogateescape"):
        chunks.append(chunk)
        size += len(chunk)
        if size > MAX_BYTES:
            raise InputError(f"{path}: the file may have {MAX_BYTES >> 20} MiB at most")
    text = "".join(chunks)
    if not text.isascii() and (undecoded := re.search("[\udc80-\udcff]", text)):
        line = text.count("\n", 0, undecoded.start()) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8")
    return as_typed(text)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r} is given twice in one object")
        found[name] = value
    return found
