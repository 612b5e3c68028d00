"""Shrink a failing case, and find out whether one side alone has its fault."""

import re
import time
from copy import copy
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from math import inf
from typing import NamedTuple

from sim.config.load import parse
from sim.findings import Finding, FindingKind
from sim.search.causes import Cause, features_of
from sim.search.review.diff import Block
from sim.search.review.exploring import Outcome, Pair, replay
from sim.search.review.neighbours import neighbours
from sim.search.review.sides import BASE, CHANGE, Sides
from sim.search.space import Document, Space
from sim.search.trial import Symptom, Trial

SHARE_FOR_SHRINKING = 0.55
LEAST_NEIGHBOURS, MOST_NEIGHBOURS = 40, 200
"""The least are tried even if the time is up, since a false alarm costs more than a few seconds."""


class Standing(StrEnum):
    NEW = "new"
    FIXED = "fixed"
    EXISTING = "existing"


@dataclass(eq=False)
class Fault:
    """This is a case that fails on at least one side."""

    standing: Standing
    case: Document
    outcomes: tuple[Outcome, Outcome]
    side: int
    """The finding that is told of is this side's."""
    reached: set[Block] = field(default_factory=set)
    cases: int = 1
    """It counts the cases of the search that this fault explains."""
    first_seconds: float = 0.0
    is_shrunk: bool = False
    is_minimal: bool = False
    """Shrinking came to its end, so the fault needs each of the case's features."""
    other_symptoms: list["Fault"] = field(default_factory=list)
    """These have the same cause."""

    @classmethod
    def of(cls, pair: Pair, files: set[str]) -> "Fault | None":
        old, new = (one.finding for one in pair.outcomes)
        if old and new and _are_alike(*pair.outcomes):
            standing, side = Standing.EXISTING, CHANGE
        elif new and not (old and (old.step or 0) < (new.step or 0)):
            standing, side = Standing.NEW, CHANGE
        elif old and (pair.outcomes[CHANGE].ran or pair.outcomes[CHANGE].is_refused):
            standing, side = Standing.FIXED, BASE
        else:
            return None
        return cls(standing, pair.case, pair.outcomes, side, pair.reached(files))

    @property
    def finding(self) -> Finding:
        finding = self.outcomes[self.side].finding
        assert finding
        return finding

    @property
    def other(self) -> Outcome:
        return self.outcomes[1 - self.side]

    @property
    def symptom(self) -> Symptom:
        return symptom_of(self.outcomes[self.side])

    @property
    def features(self) -> frozenset[str]:
        return features_of(parse(self.case))

    def take_for_old(self) -> None:
        """Both sides fail, in different ways. What was there already is what the base shows."""
        self.standing, self.side = Standing.EXISTING, BASE

    def explains(self, other: "Fault") -> bool:
        return self.symptom == other.symptom and self.features <= other.features


def symptom_of(outcome: Outcome) -> Symptom:
    """It leaves out the line's number, which moves from one side to the other."""
    assert outcome.finding
    place = re.sub(r":\d+", "", outcome.finding.source or "")
    return Symptom(outcome.finding.kind, f"{outcome.cache} {place}".strip())


def _are_alike(old: Outcome, new: Outcome) -> bool:
    """A change may rename or move the function that an old fault shows in."""
    return symptom_of(old) == symptom_of(new) or old.happens_as(new)


class Sorting(NamedTuple):
    sides: Sides
    space: Space
    fault: Fault
    files: set[str]
    until: float


def sort(job: Sorting) -> Fault:
    """Return the fault with a smaller case, and with the standing that further runs give it."""
    fault, sides, start = copy(job.fault), job.sides, time.time()
    if fault.standing == Standing.EXISTING:
        return _shrunk(job, fault, job.until, differs=False)
    shrink_until = start + SHARE_FOR_SHRINKING * (job.until - start)
    # If the other side is not clean, the reason may lie in a part of the case that can go.
    fault = _shrunk(job, fault, shrink_until, differs=fault.other.is_clean)
    if fault.other.finding:
        fault.take_for_old()
    elif fault.other.ran and (twin := _on_the_other_side(fault, sides, job.until)):
        fault.standing = Standing.EXISTING
        (pair,) = replay((sides, [(twin, {})], inf))
        if pair.outcomes[BASE].finding:  # Its replay should show the fault where it was before.
            fault.case, fault.outcomes, fault.side = twin, pair.outcomes, BASE
    return fault


def _shrunk(job: Sorting, fault: Fault, until: float, differs: bool) -> Fault:
    """While it `differs`, a smaller case must stay clean on the other side."""
    from sim.search.shrinker import Shrinker  # Hypothesis is slow to import.

    failing, other = job.sides[fault.side], job.sides[1 - fault.side]
    wanted, smaller = fault.symptom, [fault.case]

    def quickly(case: Document, engine: str) -> Trial:
        """No source line is traced here, so only a crash is held to its place."""
        outcome = Outcome.of(trial := failing.attempt(case, confirms=False))
        is_alike = outcome.finding and (
            symptom_of(outcome) == wanted
            if wanted.kind == FindingKind.CRASH
            else (outcome.finding.kind, outcome.cache)
            == (wanted.kind, fault.outcomes[fault.side].cache)
        )
        if not is_alike or (
            differs and not Outcome.of(other.attempt(case, confirms=False)).is_clean
        ):
            return Trial()
        smaller.append(case)
        return trial._replace(symptom=wanted)

    if (seconds := until - time.time()) > 0:
        cause = Cause(wanted, frozenset(), None)
        shrinker = Shrinker(fault.case, cause, job.space, seconds, attempt=quickly)
        best = shrinker.shrink()
        if len(smaller) <= 2 and shrinker.timed_out:  # Only the case itself has run.
            return fault
        # A reused worker may have shown what a new one does not. An earlier case then serves.
        for case in (best, smaller[len(smaller) // 2]):
            (pair,) = replay((job.sides, [(case, {})], inf))
            if pair.outcomes[fault.side].finding and (
                pair.outcomes[1 - fault.side].is_clean or not differs
            ):
                fault.case, fault.outcomes, fault.is_shrunk = case, pair.outcomes, True
                fault.is_minimal = case is best and not shrinker.timed_out
                fault.reached = pair.reached(job.files)
                break
    return fault


def _on_the_other_side(fault: Fault, sides: Sides, until: float) -> Document | None:
    """Return a case nearby that shows the other side to have this fault too.

    Whether an old fault shows often depends on which block is reused or evicted, or on where a
    chunk or a hit ends. A harmless change moves those, and so does each neighbour. The other side
    has the fault if it harms the same token of the same request, or if it has the same symptom in
    a case that this side passes. An unrelated old fault does neither, since both sides show it.
    """
    own, other, outcome = sides[fault.side], sides[1 - fault.side], fault.outcomes[fault.side]
    for number, near in enumerate(islice(neighbours(fault.case, fault.finding), MOST_NEIGHBOURS)):
        if number >= LEAST_NEIGHBOURS and time.time() > until:
            break
        twin = Outcome.of(other.attempt(near.case, confirms=False))
        if not twin.finding or (twin.finding.kind, twin.cache) != (
            fault.finding.kind,
            outcome.cache,
        ):
            continue
        is_same_harm = near.keeps_the_victim and twin.victim == outcome.victim
        if not (is_same_harm or Outcome.of(own.attempt(near.case, confirms=False)).is_clean):
            continue
        twin = Outcome.of(other.attempt(near.case))
        is_proof = is_same_harm and fault.finding.request and twin.victim == outcome.victim
        if twin.finding and (is_proof or symptom_of(twin) == fault.symptom):
            return near.case
    return None
