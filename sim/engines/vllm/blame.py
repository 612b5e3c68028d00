"""Tell whether an exception from vLLM is a refusal, a crash, or a gap in kvsan's adapter.

Each of these context managers also keeps standard output free for the report.
"""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sim.engines.real.blame import OUR_OWN, described, setting_up
from sim.errors import EngineCrash, Refusal


@contextmanager
def starting(version: str) -> Iterator[None]:
    """At start-up, what vLLM raises on purpose is its refusal of the configuration."""
    with setting_up(f"vLLM {version} cannot be started for this scenario"):
        try:
            yield
        except Exception as error:
            if isinstance(error, OUR_OWN) or not (reason := stated_reason(error)):
                raise
            raise Refusal(f"vLLM {version} will not start: {reason}") from None


@contextmanager
def serving(version: str, when: str, fails_any_request: Callable[[str], bool]) -> Iterator[None]:
    """While it serves, an exception is a crash, unless vLLM rejects the configuration only now.

    `fails_any_request` tells whether the smallest request ends at the same line.
    """
    with setting_up(f"{when}: kvsan cannot drive vLLM {version}"):
        try:
            yield
        except Exception as error:
            if isinstance(error, OUR_OWN) or not any(map(_is_in_vllm, _frames(error))):
                raise
            if (reason := stated_reason(error)) and fails_any_request(source_of(error)):
                raise Refusal(f"vLLM {version} serves no request: {reason}") from None
            message = f"{when}: vLLM {version} crashed: {described(error)}"
            raise EngineCrash(message, source_of(error)) from None


def source_of(error: Exception) -> str:
    frame = _frames(error)[-1]
    return f"{os.path.basename(frame.filename)}:{frame.lineno}"


def stated_reason(error: Exception) -> str | None:
    """Return vLLM's message, if a `raise` or an `assert` of its own gave one."""
    if hasattr(error, "errors"):  # pydantic wraps it in a report on every field.
        cause = error.errors()[0]
        if cause["type"] == "unexpected_keyword_argument":
            return None
        error = cause.get("ctx", {}).get("error") or ValueError(f"{cause['loc']}: {cause['msg']}")
        return " ".join(str(error).split())
    frame = _frames(error)[-1]
    on_purpose = isinstance(error, ValueError | NotImplementedError | AssertionError)
    by_statement = isinstance(error, AssertionError) or (frame.line or "").startswith("raise ")
    is_stated = on_purpose and by_statement and _is_in_vllm(frame)
    # The config package does nothing but validate, so even a bare assertion there is a refusal.
    unspoken = f"it requires `{frame.line}`" if _is_in_vllm(frame, "config") else None
    return (" ".join(str(error).split()) or unspoken) if is_stated else None


def _frames(error: Exception) -> traceback.StackSummary:
    return traceback.extract_tb(error.__traceback__)


def _is_in_vllm(frame: traceback.FrameSummary, *package: str) -> bool:
    folder = os.path.dirname(sys.modules["vllm"].__file__ or "")
    return frame.filename.startswith(os.path.join(folder, *package, ""))
