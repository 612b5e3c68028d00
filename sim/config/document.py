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
from sim.textfile import as_typed, byte_chunks, encoding_of, numbered_lines

MAX_BYTES = 256 << 20
MAX_DEPTH = 16

_SURELY_SHALLOW = 500  # So few brackets cannot exhaust the stack, and looking would cost time.
_JSON_START = re.compile(r"(?:\s+|//.*)*+\{")
_TABLE_START = re.compile(r"(?:\s*+#.*\n)*+\s*+(?:[^\n=\[{,;\t|]*+[,;\t|][^\n=]*+(?:\n|\Z)){2}")
_AS_A_TRACE = "a trace of requests goes after --trace, as in: kvsan run SCENARIO --trace FILE"
_STEP = re.compile(r'"step"\s*:\s*(\d{1,15})\s*,')


def read_document(path: Path) -> dict[str, Any]:
    """Parse TOML or JSON, told apart by content."""
    text = _read_text(path)
    is_json = _JSON_START.match(text) or path.suffix.lower() == ".json"
    try:
        document = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except ValueError as error:
        if not path.is_file() and '"streamed"' in text.partition("\n")[0]:
            raise InputError(
                f"{path}: a streamed recording cannot come through a pipe; save it as a file"
            ) from None
        if names_a_stream(path):
            raise InputError(
                f"{path}: line 1, before the first step: {_fault_of_head(text)}"
            ) from None
        if _TABLE_START.match(text):
            raise InputError(f"{path}: this is a table, not a scenario; {_AS_A_TRACE}") from None
        steps = _STEP.findall(text, 0, getattr(error, "pos", 0))
        place = f"in or after step {steps[-1]}: " if steps else ""
        language, cause = "JSON" if is_json else "TOML", str(error)
        if isinstance(error, json.JSONDecodeError):
            cause = f"{json_fault(error)} (at line {error.lineno} column {error.colno})"
            cause += f"; {_AS_A_TRACE}" * (error.msg == "Extra data")
        raise InputError(f"{path}: {place}not valid {language}: {cause}") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not document:
        raise InputError(f"{path}: the file is empty; config: this key is required")
    if not isinstance(document, dict):
        raise InputError(f"{path}: a scenario is one object, with the key 'config'; {_AS_A_TRACE}")
    if _nests_too_deep({**document, "steps": None}):
        raise _too_deep(path)
    return document


def _fault_of_head(text: str) -> str:
    head = text.lstrip().partition("\n")[0]
    try:
        if head.startswith("{"):
            json.loads(head)
    except json.JSONDecodeError as error:
        is_cut = head.rstrip() == text.strip() and not head.rstrip().endswith("}")
        if is_cut or '"streamed"' in head:
            return "the file is cut off" if is_cut else f"not valid JSON: {json_fault(error)}"
    except (ValueError, RecursionError):
        return "a value is too long or nested too deep"
    return (
        f'a streamed recording begins with one JSON object that has "streamed": true; {_AS_A_TRACE}'
    )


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
    if _nests_too_deep(head):
        raise _too_deep(path)
    return head


def stream_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the lines of a streamed recording after its head, with their numbers."""
    place = "the first step"
    try:
        for number, line in islice(numbered_lines(path, str(path)), 1, None):
            try:
                entry = json.loads(line)
            except (ValueError, RecursionError) as error:
                cause = "a value is too long or nested too deep"
                if isinstance(error, json.JSONDecodeError):
                    cause = json_fault(error)
                raise InputError(f"{path}: line {number}: not valid JSON: {cause}") from None
            if not isinstance(entry, dict):
                raise InputError(f"{path}: line {number}: expected an object")
            if line.count("[") + line.count("{") > _SURELY_SHALLOW and _nests_too_deep(entry):
                raise InputError(f"{path}: line {number}: nested more than {MAX_DEPTH} deep")
            place = f"the step after step {entry.get('step')}"
            yield number, entry
    except InputError as error:
        raise InputError(f"{error}; that is at {place}") from None


def _nests_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    return bool(level)


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path}: values are nested more than {MAX_DEPTH} deep")


def _read_text(path: Path) -> str:
    data = bytearray()
    with closing(byte_chunks(path, str(path))) as chunks:
        for chunk in chunks:
            data += chunk
            if len(data) > MAX_BYTES:
                raise InputError(f"{path}: the file may have {MAX_BYTES >> 20} MiB at most")
    try:
        text = data.decode(encoding_of(bytes(data[:2])))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8") from None
    return as_typed(text.replace("\r\n", "\n").replace("\r", "\n"))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r} is given twice in one object")
        found[name] = value
    return found
