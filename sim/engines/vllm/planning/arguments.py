"""Cut a command's words into flags with their values, in the order that vLLM's parser sees them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sim.engines.vllm.planning.fields import MAX_DEPTH
from sim.errors import InputError, excerpt

_FLAG = re.compile(r"--?[A-Za-z][^\s=]*(=.*)?", re.DOTALL)
_JOINED = re.compile(r"(-[qnr]|-O=?)([^=].*)")
_SECRETS = ("--api-key", "--hf-token")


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
