"""Read a model's JSON files, and the header of a safetensors file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sim.config.jsontext import json_fault
from sim.errors import InputError, excerpt
from sim.textfile import as_typed

MAX_FILE_BYTES = 128 << 20
MAX_DEPTH = 32

Json = Mapping[str, Any]


def read_object(path: Path, name: str) -> Json:
    """`name` is the file's name in errors."""
    return _parse_object(as_typed(read_text(path, name)), name)


def safetensors_header(path: Path) -> Json:
    """Its length stands in the first eight bytes."""
    try:
        with path.open("rb") as file:
            header = file.read(min(int.from_bytes(file.read(8), "little"), MAX_FILE_BYTES))
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
    return _parse_object(header.decode(errors="replace"), str(path))


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{name}: this is a Git LFS pointer; fetch the file with git lfs pull")
    # Only ASCII names and numbers carry meaning, so other text may be in any encoding.
    return content.decode(json.detect_encoding(content), errors="replace")


def _parse_object(text: str, name: str) -> Json:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{name}: {place}: not valid JSON: {json_fault(error)}") from None
    except RecursionError:
        raise InputError(f"{name}: nested more than {MAX_DEPTH} deep") from None
    except ValueError:
        raise InputError(f"{name}: a number has too many digits") from None
    if not isinstance(document, dict):
        raise InputError(f"{name}: expected a JSON object, got {excerpt(document)}")
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        members = (node.values() if isinstance(node, dict) else node for node in level)
        level = [child for each in members for child in each if isinstance(child, dict | list)]
    if level:
        raise InputError(f"{name}: nested more than {MAX_DEPTH} deep")
    return document
