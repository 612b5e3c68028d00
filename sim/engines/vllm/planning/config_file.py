"""Turn a `--config` file into flags, as vLLM does."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from sim.engines.vllm.planning.fields import read_text
from sim.errors import InputError, excerpt

MAX_EXPANDED = 1 << 20
"""Aliases may grow a file to this many characters."""


def read_config(path: str) -> Iterator[tuple[str, list[str] | None]]:
    """Yield each key with its values, or with None if it is false."""
    for key, value in _document(path).items():
        if isinstance(value, bool):
            yield str(key), [] if value else None
        elif isinstance(value, dict):
            yield str(key), [_as_json(value, f"{path}: {excerpt(key)}")]
        elif value != []:
            yield str(key), [*map(str, value if isinstance(value, list) else [value])]


def _document(path: str) -> dict[Any, Any]:
    import yaml

    @cache
    def expanded(node: yaml.Node) -> int:
        if isinstance(node, yaml.ScalarNode):
            return 1 + len(node.value)
        pairs = node.value if isinstance(node, yaml.MappingNode) else [node.value]
        return 1 + sum(expanded(child) for pair in pairs for child in pair)

    text = read_text(Path(path), f"--config {path}")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        if root and expanded(root) > max(MAX_EXPANDED, 2 * len(text)):
            raise InputError(f"{path}: its aliases expand to more than {MAX_EXPANDED:,} characters")
        document = yaml.safe_load(text)
    except RecursionError:
        raise InputError(f"{path}: it is nested too deep, or an alias holds itself") from None
    except (yaml.YAMLError, ValueError) as error:
        # The library's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        cause = f": {error.problem}" if isinstance(error, yaml.scanner.ScannerError) else ""
        raise InputError(f"{path}: {place}not valid YAML{cause}") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: expected lines such as 'kv-cache-dtype: fp8'")
    return document


def _as_json(value: Any, place: str) -> str:
    try:
        return json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        raise InputError(f"{place}: cannot be written as JSON") from None
