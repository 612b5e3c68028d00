"""The `fault` decorator makes a function a named fault, which `design.faults` can list."""

from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from sim.faults.hooks import SOUND

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class Fault(NamedTuple):
    hook: str
    """This is the field of `Policies` that the fault replaces."""
    policy: str
    """`design.HOOK = POLICY` is the other way to select the fault."""
    mechanism: Callable[..., Any]


FAULTS: dict[str, Fault] = {}
"""Import this from decisions.py, which loads the files that fill it."""


def fault(
    name: str, replaces: Callable[Arguments, Answer], policy: str | None = None
) -> Callable[[Callable[Arguments, Answer]], Callable[Arguments, Answer]]:
    """Register a function that stands in for `replaces`, a hook of `SOUND` with the same type.

    `policy` is the fault's name as a value of its hook's key, if that differs from `name`.
    """
    (hook,) = (hook for hook, sound in vars(SOUND).items() if sound is replaces)

    def register(mechanism: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
        FAULTS[name] = Fault(hook, policy or name, mechanism)
        return mechanism

    return register
