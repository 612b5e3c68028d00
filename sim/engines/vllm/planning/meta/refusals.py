"""Tell vLLM's own refusal from a failure that a stand-in may have caused."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from sim.engines.vllm.planning.meta.shells import Shell, guesses, missing
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotDrive, InputError, Refusal

NEAR_LINES = 12
"""A guess within so many lines before a `raise` is taken to be a part of its condition."""
LONGEST_MESSAGE = 600


def judged(error: Exception) -> Exception:
    """Return a `Refusal`, with vLLM's message and its line, or else an `InputError`."""
    if isinstance(error, InputError | Refusal):
        return error
    traceback.print_exception(error)
    if (cause := _wrapped_by_pydantic(error)) is None:
        return Refusal(_fields_at_fault(error))
    if isinstance(cause, InputError):
        return cause
    message, source = " ".join(str(cause).split()), _source(cause)
    if all(map(_is_on_purpose, _chain(cause))):
        return Refusal(message or f"it requires `{_last(cause).line}`", source)
    what = f"{type(cause).__name__} at {source}: {message[:LONGEST_MESSAGE]}"
    return CannotDrive(
        f"vLLM's start-up, which may fail only for want of a GPU ({what})",
        f"try it on a GPU, or {PROJECT.log_advice}",
    )


def _wrapped_by_pydantic(error: Exception) -> BaseException | None:
    """Return what a validator raised. There is nothing if a value merely has the wrong type."""
    if type(error).__name__ != "ValidationError":
        return error
    problems = error.errors()  # type: ignore[attr-defined]
    cause = next(filter(None, (one.get("ctx", {}).get("error") for one in problems)), None)
    return _wrapped_by_pydantic(cause) if isinstance(cause, Exception) else None


def _fields_at_fault(error: Exception) -> str:
    if type(error).__name__ != "ValidationError":
        return str(error)
    problems = error.errors()  # type: ignore[attr-defined]
    return "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in problems)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and those that it was raised in answer to."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _is_on_purpose(error: BaseException) -> bool:
    """vLLM's authors wrote the `raise` or the `assert`, and no stand-in is seen to lead there."""
    if not error.__traceback__:
        return False
    last, (frame, line) = _last(error), [*traceback.walk_tb(error.__traceback__)][-1]
    is_stated = isinstance(error, AssertionError) or (last.line or "").startswith("raise")
    is_of_the_machine = isinstance(error, ImportError | OSError)
    if is_of_the_machine or not (is_stated and last.filename.startswith(_home())):
        return False
    # vLLM may have found a package lacking long before, and kept that in a flag.
    names_what_is_lacking = not missing.isdisjoint(re.findall(r"\w{4,}", str(error)))
    return not (names_what_is_lacking or _rests_on_a_guess(frame, line))


def _rests_on_a_guess(frame: FrameType, line: int) -> bool:
    if any(isinstance(value, Shell) for value in frame.f_locals.values()):
        return True
    return any((frame.f_code, near) in guesses for near in range(line - NEAR_LINES, line + 1))


def _home() -> str:
    return os.path.join(os.path.dirname(sys.modules["vllm"].__file__ or ""), "")


def _last(error: BaseException) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]


def _source(error: BaseException) -> str:
    """Name the last line of vLLM that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename.startswith(_home())] or frames
    name = "vllm/" + own[-1].filename.removeprefix(_home()) if own else ""
    return f"{name}:{own[-1].lineno} in {own[-1].name}" if own else "an unknown line"
