"""The reference is a tree of entries, whose texts are read from docstrings."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Entry:
    name: str
    """It is dotted, as in config.groups.dtype."""
    text: str = ""
    """Each of its lines is a paragraph, or an item of a list."""
    facts: dict[str, str] = field(default_factory=dict)
    parts: tuple["Entry", ...] = ()

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2]

    def walk(self) -> Iterator["Entry"]:
        yield self
        for part in self.parts:
            yield from part.walk()


def of_module(module: str) -> str:
    """The module is not imported, since many need vLLM or torch."""
    return _unwrapped(ast.get_docstring(_parsed(module)))


def of_definition(definition: Any) -> str:
    """Return the docstring of a class or a function. A dataclass's `__doc__` may be made up."""
    node = _definition(definition)
    return _unwrapped(ast.get_docstring(node) if node else None)


def of_field(record: type, name: str) -> str:
    """Return the string below a field, which Python itself does not keep."""
    node = _definition(owner_of(record, name))
    for statement, below in pairwise(node.body if node else ()):
        match statement, below:
            case ast.AnnAssign(ast.Name(found)), ast.Expr(ast.Constant(str(text))) if found == name:
                return _unwrapped(text)
    return ""


def owner_of(record: type, name: str) -> type:
    """Return the class, or the base of it, that declares a field."""
    return next(one for one in record.__mro__ if name in getattr(one, "__annotations__", ()))


def _definition(definition: Any) -> ast.ClassDef | ast.FunctionDef | None:
    if not definition.__module__.startswith("sim."):
        return None
    for node in _parsed(definition.__module__).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == definition.__name__:
            return node
    return None


@cache
def _parsed(module: str) -> ast.Module:
    place = _ROOT.joinpath(*module.split("."))
    path = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
    return ast.parse(path.read_text("utf-8"))


def _unwrapped(docstring: str | None) -> str:
    paragraphs = re.split(r"\n\s*\n|\n(?= *- )", (docstring or "").strip())
    return "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
