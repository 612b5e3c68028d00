"""Rules that turn a parsed document into frozen dataclasses, or say exactly what is wrong."""

from collections.abc import Callable, Collection
from dataclasses import MISSING, Field, field, fields
from numbers import Integral, Real
from typing import Any, cast

from sim.errors import excerpt, suggest

Rule = Callable[[Any], Any]


class BadValue(Exception):
    """A value that breaks a rule. Each enclosing rule adds its key to the front of `path`."""

    def __init__(self, cause: str, *path: str | int, needs: str | None = None) -> None:
        super().__init__(cause)
        self.needs = needs
        """It names the key whose absence is the cause, if there is one."""
        self.cause = cause
        self.path = path

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))


def key(rule: Rule, default: Any = MISSING, *, repr: bool = True) -> Any:
    """Declare a dataclass field as a key of the file. A default of None also admits null.

    Stored sweep journals know a scenario by its repr, so a key added since stays out of that.
    """
    metadata = {"rule": nullable(rule) if default is None else rule}
    return field(default=default, repr=repr, metadata=metadata)


def within(name: str | int, rule: Rule, value: Any) -> Any:
    try:
        return rule(value)
    except BadValue as bad:
        raise BadValue(bad.cause, name, *bad.path, needs=bad.needs) from None


def table(cls: type, passed_over: Collection[str] = ()) -> Rule:
    """The rule for a dataclass of `key` fields. Keys in `passed_over` are someone else's."""
    keys: dict[str, Field[Any]] = {
        spec.name: spec for spec in fields(cls) if "rule" in spec.metadata
    }

    def rule(value: Any) -> Any:
        if not isinstance(value, dict):
            raise _expected("a table", value)
        for name in value:
            if name not in keys and name not in passed_over:
                raise BadValue(f"unknown key; {_advice(str(name), keys, passed_over)}", name)
        given = {
            name: within(name, spec.metadata["rule"], value[name])
            for name, spec in keys.items()
            if name in value
        }
        for name, spec in keys.items():
            if name not in given and spec.default is MISSING:
                raise BadValue("this key is required", name, needs=name)
        return cls(**given)

    rule.keys = keys  # type: ignore[attr-defined]
    return rule


def _advice(name: str, keys: dict[str, Field[Any]], passed_over: Collection[str]) -> str:
    if "[" in name:
        return "a list is indexed with a dot, as in config.groups.0.dtype"
    for parent, spec in keys.items():
        if name in getattr(spec.metadata["rule"], "keys", ()):
            return f"did you mean {parent}.{name}?"
    return suggest(name, [*keys, *passed_over])


def array(item: Rule, least: int = 0, most: int | None = None) -> Rule:
    def rule(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list):
            raise _expected("a list", value)
        if len(value) < least:
            raise BadValue("the list is empty")
        if most is not None and len(value) > most:
            raise BadValue(f"the list has {len(value):,} entries; the limit is {most:,}")
        return tuple(within(index, item, entry) for index, entry in enumerate(value))

    return rule


def one_or_many(item: Rule) -> Rule:
    """A list, or a lone value for a list of one."""
    return lambda value: array(item, least=1)(value) if isinstance(value, list) else (item(value),)


def prepared(prepare: Rule, inner: Rule) -> Rule:
    """`inner`, applied to what `prepare` makes of the value."""

    def rule(value: Any) -> Any:
        return inner(prepare(value))

    rule.keys = getattr(inner, "keys", ())  # type: ignore[attr-defined]
    return rule


def nullable(inner: Rule) -> Rule:
    return lambda value: None if value is None else inner(value)


def integer(least: int, most: int) -> Rule:
    def rule(value: Any) -> int:
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
            raise _expected("a whole number", value)
        return int(_bounded(int(value), least, most))

    return rule


def number(least: float, most: float) -> Rule:
    def rule(value: Any) -> float:
        if isinstance(value, bool) or not isinstance(value, Real):
            raise _expected("a number", value)
        return float(_bounded(cast(float, value), least, most))

    return rule


def boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false", value)
    return value


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise _expected("a string", value)
    return value


def choice(names: Collection[str]) -> Rule:
    def rule(value: Any) -> str:
        if text(value) not in names:
            raise BadValue(f"unknown value {excerpt(value)}; {suggest(value, names)}")
        return str(value)

    return rule


def _bounded(value: float, least: float, most: float) -> float:
    if not least <= value <= most:
        raise BadValue(f"must be between {least:,} and {most:,}, not {excerpt(value)}")
    return value


def _expected(what: str, value: Any) -> BadValue:
    shown = {True: "true", False: "false", None: "null"}
    found = shown[value] if value is None or isinstance(value, bool) else excerpt(value)
    return BadValue(f"expected {what}, not {found}")
