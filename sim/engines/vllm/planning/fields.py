"""Read a model's JSON files, and hand out their fields checked."""

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sim.config.jsontext import json_fault
from sim.errors import CannotCheck, InputError, excerpt, suggest

MAX_FILE_BYTES = 32 << 20
MAX_DEPTH = 32
MAX_SIZE = 1 << 26

Json = Mapping[str, Any]


def read_text(path: Path, name: str) -> str:
    """`name` is the file's name in errors."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot read the file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name}: larger than {MAX_FILE_BYTES >> 20} MiB, so no config")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{name}: this is a Git LFS pointer; fetch the file with git lfs pull")
    # Only ASCII names and numbers carry meaning, so other text may be in any encoding.
    return content.decode(json.detect_encoding(content), errors="replace")


def parse_object(text: str, name: str) -> Json:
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


class Fields:
    """This JSON object remembers which keys were asked for, so that the rest can be checked."""

    def __init__(self, values: Json, file: str, prefix: str = "") -> None:
        self.values = values
        self.file = file
        self.prefix = prefix
        self.asked: set[str] = set()

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.file}: {self.prefix}{key}: {cause}")

    def unmodelled(self, key: str, cause: str) -> CannotCheck:
        advice = "test this model on a GPU; docs/planning.md lists what kvsan can plan"
        return CannotCheck(f"{self.file}: {self.prefix}{key}: {cause}", advice)

    def get(self, key: str) -> Any:
        self.asked.add(key)
        return self.values.get(key)

    def size(
        self, key: str, default: int | None = None, least: int = 1, most: int = MAX_SIZE
    ) -> int:
        """Return a whole number. Without a default the key is required."""
        value = self.get(key)
        if value is None:
            if default is None:
                raise self.error(key, "is missing, and the cache's size depends on it")
            return default
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int or not least <= value <= most:
            raise self.error(
                key, f"expected a whole number from {least} to {most:,}, got {excerpt(value)}"
            )
        return value

    def count(self, *keys: str) -> int:
        """Return the first of `keys` that is there and not 0, or else 0."""
        return next(filter(None, [self.size(key, 0, least=0) for key in keys]), 0)

    def switch(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        if value is not None and not isinstance(value, bool):
            raise self.error(key, f"expected true or false, got {excerpt(value)}")
        return default if value is None else value

    def text(self, key: str, choices: Collection[str] | None = None) -> str | None:
        value = self.get(key)
        if value is not None and not isinstance(value, str):
            raise self.error(key, f"expected a string, got {excerpt(value)}")
        if value is not None and choices is not None and value not in choices:
            raise self.unmodelled(key, f"{excerpt(value)} is not known ({suggest(value, choices)})")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        value = self.get(key)
        if value is None:
            return []
        if not isinstance(value, list) or any(type(item) is not kind for item in value):
            wanted = "strings" if kind is str else "whole numbers"
            raise self.error(key, f"expected a list of {wanted}, got {excerpt(value)}")
        return value

    def table(self, key: str, defaults: Json | None = None) -> "Fields":
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise self.error(key, f"expected an object, got {excerpt(value)}")
        return Fields({**(defaults or {}), **(value or {})}, self.file, f"{self.prefix}{key}.")
