"""Read a scenario file into plain dicts and lists."""

import codecs
import json
import tomllib
from pathlib import Path
from typing import Any

from sim.core.errors import InputError

MAX_BYTES = 64 << 20
MAX_DEPTH = 16


def read_document(path: Path) -> dict[str, Any]:
    """Parse TOML or JSON, told apart by content."""
    text = _read_text(path)
    is_json = text.lstrip().startswith("{") or path.suffix.lower() == ".json"
    try:
        document = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{path}: not valid {'JSON' if is_json else 'TOML'}: {error}") from None
    except RecursionError:
        raise _too_deep(path) from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: a scenario is one object, with the key 'config'")
    if nests_too_deep(document):
        raise _too_deep(path)
    return document


def nests_too_deep(value: Any) -> bool:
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
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the scenario: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a scenario may have {MAX_BYTES >> 20} MiB at most")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise ValueError(f"the key {name!r} is given twice in one object")
        found[name] = value
    return found
