"""Shrink a failing scenario with Hypothesis, which chooses among its simplifications."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from math import inf

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from sim.config.load import parse
from sim.config.overrides import assign
from sim.search.causes import Cause, cause_of
from sim.search.room import has_room, needs_of
from sim.search.simplifications import Simplification, stages, with_short_token_ids
from sim.search.space import Document, Space
from sim.search.trial import attempt

FEW_STEPS = 12
"""A simplification may make the run longer only up to this many steps."""

AT_ONCE = 8
"""Hypothesis gets this many simplifications at a time, since its work grows with their square."""

Numbers = tuple[int, ...]


class Shrinker:
    """At any moment, `best` fails for the given cause. Keys that `space` pins stay as they are."""

    def __init__(
        self,
        document: Document,
        cause: Cause,
        space: Space,
        seconds: float = inf,
        max_runs: float = inf,
        progress: Callable[[int, int], None] = lambda runs, requests: None,
    ) -> None:
        self.best = document
        self.runs = 0
        self.timed_out = False
        self._cause, self._space, self._progress = cause, space, progress
        self._deadline, self._max_runs = time.monotonic() + seconds, max_runs
        self._tried: set[int] = set()
        # In a pool that is too small, a request stalls even once the fault is fixed.
        self._keeps_room = has_room(document)
        self._most_steps = FEW_STEPS
        self._suspects: set[str | None] = set()
        if result := attempt(document, space.engine).result:
            self._most_steps = max(result.stats.steps, FEW_STEPS)
            for finding in result.findings[:1]:
                named = {finding.request, *(entry.request for entry in finding.history)}
                self._suspects = named - {None}

    def shrink(self) -> Document:
        """Go through the stages until none helps, or the time or the runs are used up."""
        before = None
        while self.best is not before:
            before = self.best
            for stage in stages(self._suspects):
                allowed = [one for one in stage(self.best) if self._allows(one)]
                for start in range(0, len(allowed), AT_ONCE):
                    self._minimise(allowed[start : start + AT_ONCE])
        if self._fails_alike(renumbered := with_short_token_ids(self.best)):
            self.best = renumbered
        return self.best

    def _allows(self, simplification: Simplification) -> bool:
        key, _, value, least = simplification
        return value > least and not self._space.holds(key)

    def _minimise(self, simplifications: Sequence[Simplification]) -> None:
        """Let Hypothesis find the lowest numbers at which the scenario still fails."""
        if self.timed_out:
            return
        base, unchanged = self.best, tuple(one.value for one in simplifications)
        lowest = sum(unchanged)

        @cache  # Hypothesis needs the same answer each time that it asks.
        def fails(numbers: Numbers) -> bool:
            nonlocal lowest
            if sum(numbers) >= lowest:
                return numbers == unchanged
            candidate = base
            for one, number in zip(simplifications, numbers, strict=True):
                if number < one.value:
                    candidate = one.apply(candidate, one.key, number)
            if not any(map(self._offer, self._in_fitting_pools(candidate))):
                return False
            lowest = sum(numbers)
            return True

        _shrink_example(_numbers(simplifications), fails)

    def _in_fitting_pools(self, candidate: Document) -> Iterator[Document]:
        """Where the requests need more or fewer blocks, the fault may need another pool too."""
        yield candidate
        if self.timed_out or self._space.holds("config.num_blocks"):
            return
        needs = needs_of(candidate)
        saved = sum(needs_of(self.best)) - sum(needs)
        if not (needs and saved):
            return
        pool, least = self.best["config"]["num_blocks"], 1 + max(needs)
        for size in (pool - saved, least, least + 1, (least + sum(needs)) // 2, sum(needs)):
            if 2 <= size < pool or (size > pool and saved < 0):
                yield assign(candidate, "config.num_blocks", size)

    def _offer(self, candidate: Document) -> bool:
        """Run a candidate, and make it the best if it fails for the cause."""
        self.timed_out = time.monotonic() > self._deadline or self.runs >= self._max_runs
        if self.timed_out or candidate == self.best:
            return False
        fingerprint = hash(json.dumps(candidate, sort_keys=True))
        if fingerprint in self._tried or (self._keeps_room and not has_room(candidate)):
            return False
        self._tried.add(fingerprint)
        self.runs += 1
        self._progress(self.runs, len(self.best["requests"]))
        if not self._fails_alike(candidate):
            return False
        self.best = candidate
        return True

    def _fails_alike(self, candidate: Document) -> bool:
        """The remedy must agree too, or shrinking could drift to another fault of the same kind."""
        symptom, engine = self._cause.symptom, self._space.engine
        trial = attempt(candidate, engine)
        steps = trial.result.stats.steps if trial.result else 0
        if trial.symptom != symptom or steps > self._most_steps:
            return False
        if cause_of(parse(candidate), symptom, engine).remedy != self._cause.remedy:
            return False
        self._most_steps = max(steps, FEW_STEPS)
        return True


@st.composite
def _numbers(draw: st.DrawFn, simplifications: Sequence[Simplification]) -> Numbers:
    """Draw a number for each simplification.

    Hypothesis shrinks only what it has drawn itself, so a first choice leads it to the scenario
    as it is. It shrinks that choice to False at once, which leaves it free to lower the numbers.
    """
    unchanged = draw(st.booleans())
    return tuple(
        draw(st.integers(one.value if unchanged else one.least, one.value))
        for one in simplifications
    )


class _StillFails(Exception):
    pass


def _shrink_example(strategy: st.SearchStrategy[Numbers], fails: Callable[[Numbers], bool]) -> None:
    """Have Hypothesis look for an example that fails and shrink it, in the same way each time."""
    # Otherwise, it would leave a folder of caches wherever the user runs kvsan.
    os.environ.setdefault("HYPOTHESIS_STORAGE_DIRECTORY", os.devnull)

    @seed(0)
    @settings(
        max_examples=1000,
        database=None,
        deadline=None,
        phases=(Phase.generate, Phase.shrink),
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(strategy)
    def holds(numbers: Numbers) -> None:
        if fails(numbers):
            raise _StillFails

    with suppress(_StillFails):
        holds()
