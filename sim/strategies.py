"""These Hypothesis strategies give other projects' tests the cases that `fuzz` makes."""

import os
from collections.abc import Mapping
from typing import Any

from hypothesis import reject
from hypothesis import strategies as st

from sim.config.load import load, parse
from sim.config.rules import BadValue
from sim.config.schema import Scenario
from sim.errors import InputError
from sim.search.batch import Batch, run_batch
from sim.search.choices import Choices
from sim.search.generate import generate
from sim.search.room import has_room
from sim.search.space import Document, Space, space_around
from sim.search.trial import attempt

__all__ = ["documents", "scenarios"]

Base = Scenario | str | os.PathLike[str] | None


def documents(
    base: Base = None, *, settings: Mapping[str, Any] | None = None
) -> st.SearchStrategy[dict[str, Any]]:
    """Draw small, tight scenarios that start, as the plain dicts and lists of a scenario file.

    `base` keeps its groups, design and kernel, and `settings` keeps dotted keys. All else varies.
    It raises `InputError` if no case can start with those.
    """
    if not (base is None or isinstance(base, Scenario)):
        base = load(base)
    kept, given = space_around(base, {}).pinned, space_around(None, settings or {}).pinned
    if "design.preset" in given:
        kept["design"] = {}  # A preset is a whole design.
    space = Space({"name": "a generated case", **kept, **given})
    sample = run_batch(Batch(space, seed=0, number=0, size=30, parents=(), until=float("inf")))
    if not sample.cases:
        raise InputError(f"no case could start: {sample.why_skipped}")
    return cases(space).filter(_starts)


def scenarios(
    base: Base = None, *, settings: Mapping[str, Any] | None = None
) -> st.SearchStrategy[Scenario]:
    """Draw the same cases as `documents`, ready for `sim.run` and `sim.assert_clean`."""
    return documents(base, settings=settings).map(parse)


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Document:
    """Generate a valid case as the fuzzer does, with Hypothesis making the choices."""
    try:
        return generate(Choices(lambda count: draw(st.integers(0, count - 1))), space)
    except BadValue:
        reject()


def _starts(case: Document) -> bool:
    return attempt({**case, "requests": []}, "builtin").result is not None and has_room(case)
