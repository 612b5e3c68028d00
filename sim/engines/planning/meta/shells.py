"""Put shells in the place of the libraries that only a GPU's machine has.

A shell's answer is a guess, and so is the lack of any other module. Each is noted with the lines
that asked, so that what follows from it is not taken for the engine's own judgement.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from importlib import metadata
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import CodeType, FrameType, ModuleType
from typing import Any
from unittest.mock import MagicMock

VERSION = "99.0.0"

guesses: set[tuple[CodeType, int]] = set()
missing: set[str] = set()
"""These packages were looked for, and are not here."""


def note_guess() -> None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        guesses.add((frame.f_code, frame.f_lineno))
        frame = frame.f_back


class Shell(MagicMock):
    """It may be called and inherited from, and says yes to every question."""

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (type("Shell", (), {}),)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> dict[str, str]:
        return {"type": "any"}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        type(self).__bool__ = _yes


def _yes(shell: Shell) -> bool:
    note_guess()
    return True


Picker = Callable[[str, Sequence[str] | None], bool]


def install(packages: Collection[str], picks: Picker) -> None:
    """Put shells for these packages, and for each module that `picks` by its name and path."""
    sys.meta_path[:] = [_Shells(packages, picks), *sys.meta_path, _Missing()]


class _Shells(MetaPathFinder, Loader):
    def __init__(self, packages: Collection[str], picks: Picker) -> None:
        self._packages, self._picks = packages, picks

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_wanted = name.partition(".")[0] in self._packages or self._picks(name, path)
        return ModuleSpec(name, self, is_package=True) if is_wanted else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return Shell(__name__=spec.name, __path__=[], __spec__=spec, __version__=VERSION)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def find_distributions(self, context: Any) -> list[metadata.Distribution]:
        """An engine asks some packages for their versions."""
        return [_Distribution()] * (str(context.name).replace("-", "_") in self._packages)


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: shell\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


class _Missing(MetaPathFinder):
    """It is asked last, and so only for a module that is nowhere."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        note_guess()
        if path is None:
            missing.add(name)
