"""Read the slips, and plant one in the running process. No file is ever changed."""

import ast
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType
from typing import NamedTuple

SLIPS = Path(__file__).with_name("mutations.toml")


class Slip(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    unmodelled: str = ""

    @property
    def in_worker(self) -> bool:
        return self.file.startswith("sim/engines/worker/")


def read_slips() -> list[Slip]:
    files = tomllib.loads(SLIPS.read_text())
    return [Slip(name, file, **keys) for file in files for name, keys in files[file].items()]


@contextmanager
def planted(slip: Slip) -> Iterator[None]:
    """The function gets new code in place, so whoever has imported it runs the slip too."""
    function, code = compiled(slip)
    original, function.__code__ = function.__code__, code
    try:
        yield
    finally:
        function.__code__ = original


def compiled(slip: Slip) -> tuple[FunctionType, CodeType]:
    """The function that the slip lies in, and its code with the slip."""
    module = import_module(slip.file.removesuffix(".py").replace("/", "."))
    path = str(module.__file__)
    source = Path(path).read_text()
    if (matches := source.count(slip.old)) != 1:
        raise ValueError(f"{SLIPS.name}: {slip.name} matches {slip.file} {matches} times, not once")
    line = source.count("\n", 0, source.index(slip.old)) + 1
    names = list(_scopes_around(ast.parse(source), line))
    function = reduce(getattr, names, module)
    if not isinstance(function, FunctionType):
        raise ValueError(f"{SLIPS.name}: {slip.name} lies in no plain function of {slip.file}")
    code = compile(source.replace(slip.old, slip.new), path, "exec")
    for name in names:
        code = next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)
    return function, code


def _scopes_around(scope: ast.Module | ast.ClassDef, line: int) -> Iterator[str]:
    for node in scope.body:
        around = node.lineno <= line <= (node.end_lineno or 0)
        if around and isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
            if isinstance(node, ast.ClassDef):
                yield from _scopes_around(node, line)
