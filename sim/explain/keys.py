"""Describe the keys of a file by the records that it is read into."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, is_dataclass
from typing import Any

from msgspec import NODEFAULT
from msgspec import inspect as types

from sim.explain.entries import Entry, of_definition, of_field, owner_of

_WORDS = {
    types.IntType: "a whole number",
    types.FloatType: "a number",
    types.BoolType: "true or false",
    types.StrType: "a string",
    types.DictType: "a table",
    types.DataclassType: "a table",
    types.StructType: "a table",
}
_LISTS = types.ListType, types.VarTupleType
_RECORDS = types.DataclassType, types.StructType


@dataclass(frozen=True)
class Format:
    """A format says where a file differs from its records. Fields are named as in "Pool.name"."""

    written_as: Mapping[str, Any] = field(default_factory=dict)
    """The file has a value of this type in the field's place."""
    filled_in: Collection[str] = ()
    """The reader has a default for these, which their docstrings give."""
    hidden: Collection[str] = ()
    further: Mapping[type, type] = field(default_factory=dict)
    """A record is also given the keys of this other one, which its reader takes out."""
    is_input: bool = True
    """The keys of an output are neither required nor have a default."""

    def table(self, name: str, record: type, text: str = "") -> Entry:
        return Entry(name, text or of_definition(record), parts=tuple(self.keys(name, record)))

    def keys(self, table: str, record: type) -> Iterator[Entry]:
        info = types.type_info(record)
        assert isinstance(info, _RECORDS)
        for key in info.fields:
            place = f"{owner_of(record, key.name).__name__}.{key.name}"
            if place not in self.hidden:
                yield self._key(f"{table}.{key.name}".lstrip("."), record, key, place)
        if record in self.further:
            yield from self.keys(table, self.further[record])

    def _key(self, name: str, record: type, key: types.Field, place: str) -> Entry:
        kind = types.type_info(self.written_as[place]) if place in self.written_as else key.type
        facts = {"value": _described(kind)}
        if self.is_input and place not in self.filled_in:
            facts |= {"required": "yes"} if key.required else _default(key.default)
        text = of_field(record, key.name)
        if inner := _record_in(kind):
            text = f"{text}\n{of_definition(inner)}".strip()
        return Entry(name, text, facts, tuple(self.keys(name, inner)) if inner else ())


def _default(value: Any) -> dict[str, str]:
    if value in (NODEFAULT, None, (), ""):
        return {}
    if is_dataclass(value) and not isinstance(value, type):
        # A table whose keys all have their own defaults says nothing new.
        usual = asdict(type(value)())
        value = {key: one for key, one in asdict(value).items() if one != usual[key]}
    return {"default": json.dumps(value)} if value != {} else {}


def _record_in(kind: types.Type) -> type | None:
    if isinstance(kind, types.Metadata):
        return _record_in(kind.type)
    if isinstance(kind, _LISTS):
        return _record_in(kind.item_type)
    if isinstance(kind, types.UnionType):
        return next(filter(None, map(_record_in, kind.types)), None)
    return kind.cls if isinstance(kind, _RECORDS) else None


def _described(kind: types.Type) -> str:
    match kind:
        case types.Metadata(extra_json_schema={"examples": names}):
            return f"one of {', '.join(names)}"
        case types.Metadata(extra_json_schema={"description": words}):
            return str(words)
        case types.Metadata():
            return _described(kind.type)
        case types.EnumType():
            return f"one of {', '.join(member.value for member in kind.cls)}"
        case types.UnionType():
            return " or ".join(_described(one) for one in kind.types if one != types.NoneType())
        case types.ListType() | types.VarTupleType():
            most = f" of at most {kind.max_length:,}" if kind.max_length else ""
            return f"a list{most}, each {_described(kind.item_type)}"
        case types.TupleType():
            return f"a list of {len(kind.item_types)}"
        case types.IntType() | types.FloatType() if kind.le is not None:
            return f"{_WORDS[type(kind)]} from {kind.ge:,} to {kind.le:,}"
    return _WORDS.get(type(kind), "any value")
