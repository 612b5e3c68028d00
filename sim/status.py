"""This module has the statuses of a result, and the rule that turns them into exit statuses."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, StrEnum


class Status(StrEnum):
    CLEAN = "clean"
    """Everything that was asked for was looked at, and holds."""
    FINDINGS = "findings"
    REFUSED = "refused"
    """The engine stops at start-up with a clear message of its own."""
    UNCHECKED = "unchecked"
    """Nothing was found, but part of what was asked for could not be looked at."""


@dataclass(frozen=True)
class Unchecked:
    """This is something that the user asked for and kvsan could not look at."""

    what: str
    advice: str
    """It tells the user what to do to get a verdict."""

    def __str__(self) -> str:
        return f"{self.what}; {self.advice}"


NO_LOAD = Unchecked(
    "the connector: it never loaded anything",
    "repeat a prompt of several blocks after it has ended, with config.prefix_caching = false or "
    "after other prompts have filled the pool",
)


class Exit(IntEnum):
    OK = 0
    FAULT = 1
    UNCHECKED = 2
    """Bad input exits with this status too."""
    DISAGREE = 3
    INTERRUPTED = 130


def worst(exits: Iterable[Exit]) -> Exit:
    """Return the exit status of several runs. A fault that was seen outranks what was not seen."""
    order = [Exit.OK, Exit.UNCHECKED, Exit.FAULT, Exit.DISAGREE, Exit.INTERRUPTED]
    return max(exits, key=order.index, default=Exit.UNCHECKED)


def exit_of_variation(outcomes: Iterable[str], expected: Iterable[str], unchecked: bool) -> Exit:
    """Judge one of many variations of a scenario. It may be clean, or end as the author expects."""
    if set(outcomes) - {Status.CLEAN, Status.UNCHECKED, *expected}:
        return Exit.FAULT
    return Exit.UNCHECKED if unchecked else Exit.OK
