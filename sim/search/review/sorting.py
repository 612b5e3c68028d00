"""Shrink a failing case, and find out whether one side alone has its fault."""

import re
import time
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from sim.config.load import parse
from sim.config.overrides import assign
from sim.config.rules import BadValue
from sim.findings import Finding, FindingKind
from sim.search.causes import Cause, features_of
from sim.search.generate import APART
from sim.search.review.diff import Block
from sim.search.review.exploring import Outcome, Pair, replay
from sim.search.review.sides import BASE, CHANGE, Side, Sides
from sim.search.room import end_of, needs_of
from sim.search.space import Document, Space
from sim.search.trial import Symptom, Trial

SHARE_FOR_SHRINKING = 0.7
LEAST_VARIATIONS = 8
"""So many are tried even if the time is up, since a false alarm costs more than a few seconds."""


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
    elif fault.other.ran and (twin := _on_the_other_side(fault, sides[1 - fault.side], job.until)):
        (pair,) = replay((sides, [(twin, {})], time.time() + 1))
        if (both := Fault.of(pair, job.files)) and both.standing == Standing.EXISTING:
            fault.case, fault.outcomes = both.case, both.outcomes
        fault.standing = Standing.EXISTING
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
            (pair,) = replay((job.sides, [(case, {})], time.time() + 1))
            if pair.outcomes[fault.side].finding and (
                pair.outcomes[1 - fault.side].is_clean or not differs
            ):
                fault.case, fault.outcomes, fault.is_shrunk = case, pair.outcomes, True
                fault.is_minimal = case is best and not shrinker.timed_out
                fault.reached = pair.reached(job.files)
                break
    return fault


def _on_the_other_side(fault: Fault, other: Side, until: float) -> Document | None:
    """Return a variation of the case in which the other side harms the same token in the same way.

    Whether an old fault shows often depends on which block is reused or evicted, or on which step
    a request runs in. A harmless change moves those, and so does each variation.
    """
    wanted = fault.outcomes[fault.side].victim
    for number, case in enumerate(_variations(fault)):
        if number >= LEAST_VARIATIONS and time.time() > until:
            break
        if Outcome.of(other.attempt(case, confirms=False)).victim != wanted:
            continue
        twin = Outcome.of(other.attempt(case))
        if twin.finding and (
            wanted == twin.victim if twin.finding.request else symptom_of(twin) == fault.symptom
        ):
            return case
    return None


def _variations(fault: Fault) -> Iterator[Document]:
    """The requests keep their shapes, since another shape may meet another fault altogether."""
    case = fault.case
    try:
        names = [one.id or f"r{at}" for at, one in enumerate(parse(case).requests)]
    except BadValue:
        return
    requests = [{"id": name} | one for name, one in zip(names, case["requests"], strict=True)]
    case, config = case | {"requests": requests}, case["config"]
    pool, least = config["num_blocks"], 1 + max(needs_of(case), default=1)
    # Any engine stalls in a pool that is small enough.
    smallest = pool if fault.finding.kind == FindingKind.STALL else 2
    pools = [
        pool - 1,
        pool + 1,
        least,
        pool - 2,
        pool + 2,
        least + 1,
        least + 2,
        2 * pool,
        pool - 3,
    ]
    longest = max(map(end_of, requests))
    length = min(config.get("max_model_len", 2 * longest) - 1, 2 * longest)
    ways = [
        [assign(case, "config.num_blocks", one) for one in dict.fromkeys(pools) if one >= smallest],
        [_after_another(case, max(1, length * part // 4)) for part in (4, 2, 1, 3)],
        [_delayed(case, at, by) for by in (1, -1, 2, -2) for at in range(len(requests))[:0:-1]],
        [case | {"seed": seed} for seed in range(3) if "transfer" in case],
    ]
    if budget := config.get("max_num_batched_tokens"):
        key = "config.max_num_batched_tokens"
        ways.append(
            [assign(case, key, one) for one in (budget - 1, budget + 1, budget // 2, 2 * budget)]
        )
    for place in range(max(map(len, ways))):
        yield from (way[place] for way in ways if place < len(way) and way[place] != case)


def _after_another(case: Document, length: int) -> Document:
    """A request that has come and gone leaves the free queue in another order."""
    wait = 3 + length // case["config"].get("max_num_batched_tokens", length)
    for at in range(len(case["requests"])):
        case = _delayed(case, at, wait)
    earlier = {"id": "earlier", "prompt": [[31 * APART, length]], "max_tokens": 1}
    calls = [call | {"step": call["step"] + wait} for call in case.get("calls", ())]
    return case | {"requests": [*case["requests"], earlier], **({"calls": calls} if calls else {})}


def _delayed(case: Document, place: int, steps: int) -> Document:
    request = dict(case["requests"][place])
    steps = max(steps, -request.get("arrival", 0))
    if steps:
        request["arrival"] = request.get("arrival", 0) + steps
    if request.get("abort_step") is not None:
        request["abort_step"] += steps
    return case | {"requests": [*case["requests"][:place], request, *case["requests"][place + 1 :]]}
