"""Tell an engine's own refusal from a failure that a stand-in may have caused."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from sim.engines.planning.meta.shells import Shell, guesses, missing
from sim.engines.real.project import Project

NEAR_LINES = 12
"""A guess within so many lines before a `raise` is taken to be a part of its condition."""


def is_on_purpose(error: BaseException, project: Project) -> bool:
    """The engine's authors wrote each `raise` or `assert`, and no stand-in leads there."""
    return all(_is_stated(one, _home(project)) for one in _chain(error))


def message_of(error: BaseException) -> str:
    return " ".join(str(error).split()) or f"it requires `{_last(error).line}`"


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and those that it was raised in answer to."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _is_stated(error: BaseException, home: str) -> bool:
    if not error.__traceback__:
        return False
    last, (frame, line) = _last(error), [*traceback.walk_tb(error.__traceback__)][-1]
    is_stated = isinstance(error, AssertionError) or (last.line or "").startswith("raise")
    is_of_the_machine = isinstance(error, ImportError | OSError)
    if is_of_the_machine or not (is_stated and last.filename.startswith(home)):
        return False
    # It may have found a package lacking long before, and kept that in a flag.
    names_what_is_lacking = not missing.isdisjoint(re.findall(r"\w{4,}", str(error)))
    return not (names_what_is_lacking or _rests_on_a_guess(frame, line))


def _rests_on_a_guess(frame: FrameType, line: int) -> bool:
    if any(isinstance(value, Shell) for value in frame.f_locals.values()):
        return True
    return any((frame.f_code, near) in guesses for near in range(line - NEAR_LINES, line + 1))


def _home(project: Project) -> str:
    return os.path.join(os.path.dirname(sys.modules[project.package].__file__ or ""), "")


def _last(error: BaseException) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]


def source_of(error: BaseException, project: Project) -> str:
    """Name the last line of the engine that ran."""
    home = _home(project)
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(home)] or frames
    name = f"{project.package}/" + own[-1].filename.removeprefix(home) if own else ""
    return f"{name}:{own[-1].lineno} in {own[-1].name}" if own else "an unknown line"
