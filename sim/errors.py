"""These are the ways in which a run ends before it has a result of its own."""

from collections.abc import Iterable

from sim.findings import Finding, FindingKind
from sim.status import Unchecked


class InputError(Exception):
    """The input is bad, or the run cannot be made here. The message names place and cause."""


class CannotCheck(InputError):
    """The input is sound, but kvsan can look at none of it. The verdict is `unchecked`."""

    def __init__(self, what: str, advice: str) -> None:
        super().__init__(what, advice)  # A worker process sends it back by these arguments.
        self.unchecked = Unchecked(what, advice)

    def __str__(self) -> str:
        return str(self.unchecked)


class Lacking(CannotCheck):
    """The installed release of the engine does not have a feature."""


class FailsToStart(Lacking):
    """The engine raises an exception as it starts, and has no message of its own for it."""


class CannotDrive(CannotCheck):
    """kvsan's stand-ins do not fit the engine's code, so a part of that code goes unseen."""


class WriteError(InputError):
    """An output file could not be written."""

    result: object = None
    """It is the Result of the run, if that went on to its end without the file."""


class EngineCrash(Exception):
    """The engine under test raised an exception while it served requests."""

    def __init__(self, message: str, source: str) -> None:
        super().__init__(message, source)
        self.message, self.source = message, source
        self.step: object = None
        """It is the Step that the engine was deciding."""

    @property
    def finding(self) -> Finding:
        index = getattr(self.step, "index", None)
        return Finding(kind=FindingKind.CRASH, step=index, message=self.message, source=self.source)


class Refusal(Exception):
    """The design under test stops at start-up. That is an outcome, not a finding."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Name the nearest of `known`, or all of them when none is near."""
    from difflib import get_close_matches  # Only bad input pays for this import.

    names = list(known)
    near = [name for name in names if word and name.startswith(word.lower())]
    near = near or get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    return f"did you mean {near[0]!r}?" if near else f"choose from {', '.join(names)}"


def excerpt(value: object) -> str:
    """Quote a user's value, cut to a length that fits a message."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
