"""Hypothesis strategies for the cases that `fuzz` makes, for other projects' tests."""

import os
from collections.abc import Mapping
from typing import Any

from hypothesis import strategies as st

from sim.config.load import load, parse
from sim.config.schema import Scenario
from sim.errors import InputError
from sim.search import tapes
from sim.search.batch import Batch, run_batch
from sim.search.room import has_room
from sim.search.space import Space, space_around
from sim.search.trial import attempt

__all__ = ["documents", "scenarios"]

Base = Scenario | str | os.PathLike[str] | None


def documents(
    base: Base = None, *, settings: Mapping[str, Any] | None = None
) -> st.SearchStrategy[dict[str, Any]]:
    """Small, tight scenarios that start, as the plain dicts and lists of a scenario file.

    `base` keeps its groups, design and kernel, and `settings` keeps dotted keys. All else varies.
    Raises `InputError` if no case can start with those.
    """
    if not (base is None or isinstance(base, Scenario)):
        base = load(base)
    kept, given = space_around(base, {}).pinned, space_around(None, settings or {}).pinned
    if "design.preset" in given:
        kept["design"] = {}  # A preset is a whole design.
    space = Space({"name": "a generated case", **kept, **given})
    trial = run_batch(Batch(space, seed=0, number=0, size=30, parents=(), until=float("inf")))
    if not trial.cases:
        raise InputError(f"no case could start: {next(iter(trial.examples.values()))}")
    cases = tapes.documents(space).filter(lambda case: case is not None and _starts(case))
    return cases.map(lambda case: dict(case or {}))


def scenarios(
    base: Base = None, *, settings: Mapping[str, Any] | None = None
) -> st.SearchStrategy[Scenario]:
    """As `documents`, ready for `sim.run` and `sim.assert_clean`."""
    return documents(base, settings=settings).map(parse)


def _starts(case: dict[str, Any]) -> bool:
    return attempt({**case, "requests": []}, "builtin").result is not None and has_room(case)
