"""Tell vLLM's own refusal from a failure that a stand-in may have caused."""

import traceback

from sim.engines.planning.meta.refusals import is_on_purpose, message_of, source_of
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotDrive, InputError, Refusal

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
    message, source = " ".join(str(cause).split()), source_of(cause, PROJECT)
    if is_on_purpose(cause, PROJECT):
        return Refusal(message_of(cause), source)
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
