"""Choose which cases to vary: those in which the two sides differ, or that reach changed lines."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from math import log
from random import Random
from typing import Any

from sim.search.choices import ChoiceSequence
from sim.search.review.diff import Block, Diff
from sim.search.review.exploring import Pair

CASES_KEPT = 12
COMMON = 0.7
"""A feature that this share of the blind cases has needs no help."""
DIFFERENCES, APPROACHES, CHANGED_LINES, SURROUNDINGS = range(4)
SHARES = {DIFFERENCES: 0.25, APPROACHES: 0.2, CHANGED_LINES: 0.15, SURROUNDINGS: 0.15}
"""Each kind of feature gets this share of the search. What it cannot use goes to the next."""
MOST_APPROACHES = 60
"""In a wider change, there is no time to work towards each line."""


class Steering:
    """A feature is something that a case did. The rarer one is, the more its cases are varied."""

    def __init__(self, diff: Diff, rng: Random) -> None:
        self._targets, self._nearby, self._rng = diff.blocks, diff.nearby, rng
        ways = {one.approach: one.blocks for one in diff.statements if one.approach}
        self._unreached = dict(enumerate(ways.items())) if len(ways) <= MOST_APPROACHES else {}
        self._cases: list[defaultdict[Any, deque[ChoiceSequence]]] = [
            defaultdict(lambda: deque(maxlen=CASES_KEPT)) for _ in SHARES
        ]
        self._blind_cases, self._in_blind_cases = 0, Counter[Hashable]()
        self._chosen = Counter[Hashable]()

    def offer(self, pair: Pair, reached: set[Block]) -> None:
        changed = reached & self._targets
        # The way to a changed line that no case has reached leads through its function.
        around: set[Hashable] = {*(reached & self._nearby - changed)}
        if changed or pair.differences:
            around |= pair.paths
        self._blind_cases += not pair.is_mutant
        self._unreached = {at: one for at, one in self._unreached.items() if not one[1] & reached}
        ways = {(at, tuple(sorted(way & reached))) for at, (way, _) in self._unreached.items()}
        for kind, features in enumerate((pair.differences, ways, changed, around)):
            if not pair.is_mutant:
                self._in_blind_cases.update(features)
            if pair.choices and all(one.is_clean for one in pair.outcomes):
                for feature in sorted(features, key=repr):
                    self._cases[kind][feature].append(pair.choices)
        self._keep_the_nearest()

    def parent(self) -> ChoiceSequence | None:
        """Return None for a blind case."""
        draw = self._rng.random()
        for kind, share in SHARES.items():
            if (draw := draw - share) < 0 and (weights := self._weights(kind)):
                (feature,) = self._rng.choices(list(weights), list(weights.values()))
                self._chosen[feature] += 1
                return self._rng.choice(self._cases[kind][feature])
            if draw < 0 and kind >= CHANGED_LINES:
                break
        return None

    def _keep_the_nearest(self) -> None:
        """Of the cases on the way to a line, keep those that no other has gone beyond."""
        kept = self._cases[APPROACHES]
        for way, passed in (known := list(kept)):
            is_overtaken = any(way == other and set(passed) < set(more) for other, more in known)
            if is_overtaken or way not in self._unreached:
                del kept[way, passed]

    def _weights(self, kind: int) -> dict[Hashable, float]:
        shares = {
            feature: (self._in_blind_cases[feature] + 0.5) / (self._blind_cases + 1)
            for feature in self._cases[kind]
        }
        return {
            feature: log(share) ** 2 / (1 + self._chosen[feature]) ** 0.5
            for feature, share in shares.items()
            if share < COMMON
        }
