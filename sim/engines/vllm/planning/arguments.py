"""Cut a command's words and its `--config` file into flags, in the order that vLLM sees them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sim.engines.vllm.planning.fields import MAX_DEPTH, read_text
from sim.errors import InputError, excerpt

_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(=.*)?", re.DOTALL)
_JOINED = re.compile(r"(-[qnr]|-O=?)([^=].*)")
_SECRETS = ("--api-key", "--hf-token")

MAX_EXPANDED = 1 << 20
"""Aliases may grow a file to this many characters."""


class Argument(NamedTuple):
    name: str
    """It is as typed, but with dashes for underscores before any dot. It is empty for the model."""
    values: tuple[str, ...] = ()
    joined: bool = False
    """The first value followed an equals sign."""


def arguments_in(words: Iterable[str]) -> list[Argument]:
    """What precedes the first flag comes first, with no name."""
    found = [Argument("")]
    for word in words:
        last = found[-1]
        # A key may begin with a dash, and must not then be quoted as an unknown flag.
        secret = last.name in _SECRETS and not last.values and len(word) > 5 and word[1] != "-"
        if secret or not _FLAG.fullmatch(word):
            found[-1] = last._replace(values=(*last.values, word))
        elif short := _JOINED.fullmatch(word):
            found.append(Argument(_dashed(short[1].rstrip("=")), (short[2],), True))
        else:
            name, equals, value = word.partition("=")
            found.append(Argument(_dashed(name), (value,) if equals else (), bool(equals)))
    return found


def _dashed(name: str) -> str:
    head, dot, keys = name.partition(".")
    return "--optimization-level" if name == "-O" else head.replace("_", "-") + dot + keys


def with_tables(arguments: Iterable[Argument]) -> Iterator[Argument]:
    """Gather dotted keys into JSON. That comes last, and so replaces JSON that was given whole."""
    tables: dict[str, dict[str, Any]] = {}
    for argument in arguments:
        head, *keys = argument.name.removesuffix("+").split(".")
        if len(keys) > MAX_DEPTH:
            raise InputError(f"{excerpt(argument.name)}: nested more than {MAX_DEPTH} deep")
        if not keys or len(argument.values) != 1:
            yield argument._replace(name=head)
            continue
        value: Any = argument.values[0]
        with suppress(ValueError, RecursionError):
            value = value.split(",") if argument.name.endswith("+") else json.loads(value)
        tables[head] = _with_key(tables.get(head), keys, value)
    yield from (Argument(head, (json.dumps(table),), True) for head, table in tables.items())


def _with_key(table: Any, keys: list[str], value: Any) -> Any:
    if not keys:
        return value
    table = table if isinstance(table, dict) else {}
    return {**table, keys[0]: _with_key(table.get(keys[0]), keys[1:], value)}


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
