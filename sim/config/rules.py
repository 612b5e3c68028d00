"""Turn a parsed document into frozen dataclasses, or say exactly what is wrong with it.

The annotations of a dataclass are its schema, and msgspec checks them. This file adds what msgspec
lacks for dataclasses: unknown keys, other spellings of a value, and errors in a user's words.
"""

import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from numbers import Integral, Real
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Meta

from sim.errors import excerpt, suggest

Table = TypeVar("Table")
Reader = Callable[[Any], Any]

NOT_A_KEY = {"key": False}
"""A field with this metadata is set by kvsan, and no file can give it."""

# msgspec raises the second for a misplaced string that is not valid Unicode, and older releases
# raise the third for a whole number that no float can hold.
_REFUSED = (msgspec.ValidationError, UnicodeEncodeError, SystemError)
_TYPE_NAMES = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "a string",
    list: "a list",
    tuple: "a list",
}


class BadValue(Exception):
    """A value breaks a rule. Each enclosing table or list adds its key to the front of `path`."""

    def __init__(self, cause: str, *path: str | int, needs: str | None = None) -> None:
        super().__init__(cause)
        self.needs = needs
        """It names the key whose absence is the cause, if there is one."""
        self.cause = cause
        self.path = path

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))


@dataclass(frozen=True)
class ReadBy:
    """In a key's annotation, this names a function that reads the value before msgspec does."""

    reader: Reader


def one_of(names: Collection[str]) -> Meta:
    return Meta(pattern=rf"\A(?:{'|'.join(map(re.escape, names))})\Z", examples=list(names))


def one_or_many(kind: Any) -> ReadBy:
    """A lone value stands for a list of one."""
    return ReadBy(lambda value: value if isinstance(value, list) else [convert(value, kind)])


def within(name: str | int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the function, and add `name` to the path of a `BadValue` that it raises."""
    try:
        return function(*arguments)
    except BadValue as bad:
        raise BadValue(bad.cause, name, *bad.path, needs=bad.needs) from None


def keys_of(cls: Any) -> dict[str, Any]:
    """Return the annotation of each field that a file can give."""
    return {field.name: field.type for field in fields(cls) if field.metadata != NOT_A_KEY}


def table(cls: type[Table], passed_over: Collection[str] = ()) -> Callable[[Any], Table]:
    """Return the function that reads a table as `cls`. It ignores the keys in `passed_over`."""
    keys = keys_of(cls)
    readers = {name: reader for name, kind in keys.items() if (reader := _reader(kind))}
    required = [name for name in keys if not hasattr(cls, name)]  # The others have a default.

    def read(value: Any) -> Table:
        if not isinstance(value, dict):
            raise _error(value, cls)
        given = {name: entry for name, entry in value.items() if name not in passed_over}
        for name, entry in given.items():
            if name not in keys:
                raise BadValue(f"unknown key; {_advice(str(name), keys, passed_over)}", name)
            if name in readers and entry is not None:
                given[name] = within(name, readers[name], entry)
        for name in required:
            if name not in given:
                raise BadValue("this key is required", name, needs=name)
        made: Table = convert(given, cls)
        return made

    return read


def convert(value: Any, kind: Any) -> Any:
    """Call `msgspec.convert`, but take 16.0 and numpy's 16 for 16, and raise `BadValue`."""
    with suppress(*_REFUSED):
        return msgspec.convert(value, kind)
    with suppress(*_REFUSED):
        return msgspec.convert(_with_plain_numbers(value), kind)
    for name, kind_of_part in _parts(value, kind):
        within(name, convert, value[name], kind_of_part)
    raise _error(value, kind)


def between(value: Any, least: float, most: float) -> Any:
    """Check a bound that `Meta` cannot state, such as one beyond 64 bits."""
    if not least <= value <= most:
        raise _out_of_range(value, least, most)
    return value


def check_choice(value: Any, names: Collection[str]) -> None:
    """Check a choice that `one_of` cannot state, because plugins add to it."""
    if convert(value, str) not in names:
        raise _unknown(value, names)


@cache
def _reader(kind: Any) -> Reader | None:
    """Return the function that has to read a key before msgspec does, if there is one."""
    base, notes = _unwrap(kind)
    if ReadBy in notes:
        reader: Reader = notes[ReadBy].reader
        return reader
    if isinstance(base, type) and is_dataclass(base):
        return table(base)
    if get_origin(base) is tuple and (read := _reader(get_args(base)[0])):
        return lambda value: [
            within(index, read, entry) for index, entry in enumerate(convert(value, list))
        ]
    return None


def _unwrap(kind: Any) -> tuple[Any, dict[type, Any]]:
    """Return the type inside `Annotated` and `| None`, and its annotations by their class."""
    if get_origin(kind) not in (Annotated, Union, UnionType):
        return kind, {}
    base, notes = _unwrap(get_args(kind)[0])
    return base, notes | {type(note): note for note in getattr(kind, "__metadata__", ())}


def _with_plain_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_plain_numbers(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return [_with_plain_numbers(entry) for entry in value]
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    if isinstance(value, Integral):
        return int(value)
    number = float(value)
    return int(number) if number.is_integer() else number


def _parts(value: Any, kind: Any) -> Iterable[tuple[Any, Any]]:
    """Return the keys or indices in a value, each with the annotation that holds for it."""
    base, _ = _unwrap(kind)
    origin, inner = get_origin(base), get_args(base)
    if isinstance(value, dict) and is_dataclass(base):
        return [(name, keys_of(base)[name]) for name in value]
    if isinstance(value, dict) and origin is dict:
        return [(name, inner[1]) for name in value]
    if isinstance(value, list) and (origin is list or ... in inner):
        return enumerate([inner[0]] * len(value))
    if isinstance(value, list) and origin is tuple and len(value) == len(inner):
        return enumerate(inner)
    return ()


def _error(value: Any, kind: Any) -> BadValue:
    """Say why msgspec refused a value, none of whose parts is at fault."""
    base, notes = _unwrap(kind)
    base, meta = get_origin(base) or base, notes.get(Meta, Meta())
    if meta.le is not None and type(_with_plain_numbers(value)) in (int, base):
        return _out_of_range(value, meta.ge, meta.le)
    if meta.examples is not None and isinstance(value, str):
        return _unknown(value, meta.examples)
    if meta.min_length and base is tuple and isinstance(value, list):
        too_long = f"the list has {len(value):,} entries; the limit is {meta.max_length or 0:,}"
        return BadValue(too_long if value else "the list is empty")
    if meta.min_length and base is str and value == "":
        return BadValue("the name is empty")
    found = excerpt(value)
    if value is None or isinstance(value, bool):
        found = msgspec.json.encode(value).decode()
    return BadValue(f"expected {meta.description or _TYPE_NAMES.get(base, 'a table')}, not {found}")


def _out_of_range(value: Any, least: float, most: float) -> BadValue:
    return BadValue(f"must be between {least:,} and {most:,}, not {excerpt(value)}")


def _unknown(value: str, names: Collection[str]) -> BadValue:
    return BadValue(f"unknown value {excerpt(value)}; {suggest(value, names)}")


def _advice(name: str, keys: dict[str, Any], passed_over: Collection[str]) -> str:
    if "[" in name:
        return "a list is indexed with a dot, as in config.groups.0.dtype"
    for parent, kind in keys.items():
        base, _ = _unwrap(kind)
        if is_dataclass(base) and name in keys_of(base):
            return f"did you mean {parent}.{name}?"
    return suggest(name, dict.fromkeys([*keys, *passed_over]))
