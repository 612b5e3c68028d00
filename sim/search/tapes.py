"""Hypothesis behind the generator: as a strategy, and to shrink a tape that the hot loop found."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from random import Random
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory
from hypothesis.errors import HypothesisException
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from sim.config.load import parse
from sim.config.rules import BadValue
from sim.search.causes import Cause, cause_of
from sim.search.choices import Choices, Tape
from sim.search.generate import generate
from sim.search.room import has_room
from sim.search.space import Document, Space
from sim.search.trial import attempt

MAX_RUNS = 200
"""After these the reducer is quicker, as it knows what a request is."""


@st.composite
def documents(draw: st.DrawFn, space: Space) -> Document | None:
    """None where the pinned keys do not go with what was drawn."""
    try:
        return generate(Choices(lambda count: draw(st.integers(0, count - 1))), space)
    except BadValue:
        return None


class _Failing(Exception):
    pass


class _Spent(BaseException):
    """Hypothesis has no limit on shrinking but the clock, and lets only this kind through."""


class _TapeProvider(PrimitiveProvider):
    """A backend, in Hypothesis's terms, whose one example is the tape."""

    lifetime = "test_case"
    tape: ClassVar[list[int]] = []

    def __init__(self, data: Any, /) -> None:
        super().__init__(data)
        self._choices = iter(self.tape)

    def draw_integer(self, *bounds: Any, **options: Any) -> int:
        return next(self._choices, 0)

    def _never(self, *bounds: Any, **options: Any) -> Any:
        raise NotImplementedError("the generator draws only integers")

    draw_boolean = draw_float = draw_string = draw_bytes = _never


def shrink_tape(tape: Tape, cause: Cause, space: Space, deadline: float) -> Document:
    """Return the smallest case with this cause that Hypothesis reaches in its runs and time."""
    best = generate(Choices.seeded(Random(0), tape), space)
    size, runs = _size(best), 0
    AVAILABLE_PROVIDERS["kvsan-tape"] = _TapeProvider
    _TapeProvider.tape = [choice for part in tape.values() for choice in part]

    @seed(0)
    @settings(
        backend="kvsan-tape",
        max_examples=2,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
    )
    @given(documents(space))
    def holds(document: Document | None) -> None:
        nonlocal best, size, runs
        runs += 1
        if runs > MAX_RUNS or time.monotonic() > deadline:
            raise _Spent
        if document and _fails_alike(document, cause, space):
            if _size(document) < size:
                best, size = document, _size(document)
            raise _Failing

    with _scratch_home(), suppress(_Failing, _Spent, HypothesisException):
        holds()
    return best


def _fails_alike(document: Document, cause: Cause, space: Space) -> bool:
    """The symptom alone would let it slip into another fault of the same kind."""
    if attempt(document, space.engine).symptom != cause.symptom:
        return False
    is_fair = cause.symptom.kind != "stall" or has_room(document)
    return is_fair and cause_of(parse(document), cause.symptom, space.engine).explains(cause)


def _size(document: Document) -> tuple[int, int]:
    return len(document["requests"]), len(repr(document))


@contextmanager
def _scratch_home() -> Iterator[None]:
    """Hypothesis would leave a folder of its own wherever the user runs kvsan."""
    before: Any = storage_directory(intent_to_write=False)
    with TemporaryDirectory(prefix="kvsan-") as scratch:
        set_hypothesis_home_dir(scratch)
        try:
            yield
        finally:
            set_hypothesis_home_dir(getattr(before, "path", before))
