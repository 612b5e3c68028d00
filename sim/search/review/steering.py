"""Choose which cases to vary: those in which the two sides differ, or that reach changed lines."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from math import log
from random import Random

from sim.search.choices import ChoiceSequence
from sim.search.review.diff import Block, Diff
from sim.search.review.exploring import Pair

CASES_KEPT = 12
COMMON = 0.7
"""A feature that this share of the blind cases has needs no help."""
DIFFERENCES, CHANGED_LINES, SURROUNDINGS = range(3)
SHARES = {DIFFERENCES: 0.25, CHANGED_LINES: 0.25, SURROUNDINGS: 0.2}
"""At most this share of the search follows each kind of feature. The rest is blind."""


class Steering:
    """A feature is something that a case did. The rarer one is, the more its cases are varied."""

    def __init__(self, diff: Diff, rng: Random) -> None:
        self._targets, self._nearby, self._rng = diff.blocks, diff.nearby, rng
        self._cases: list[defaultdict[Hashable, deque[ChoiceSequence]]] = [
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
        for kind, features in enumerate((pair.differences, changed, around)):
            if not pair.is_mutant:
                self._in_blind_cases.update(features)
            if pair.choices and all(one.is_clean for one in pair.outcomes):
                for feature in sorted(features, key=repr):
                    self._cases[kind][feature].append(pair.choices)

    def parent(self) -> ChoiceSequence | None:
        """Return None for a blind case."""
        draw = self._rng.random()
        for kind, share in SHARES.items():
            if (draw := draw - share) < 0 and (weights := self._weights(kind)):
                (feature,) = self._rng.choices(list(weights), list(weights.values()))
                self._chosen[feature] += 1
                return self._rng.choice(self._cases[kind][feature])
            if draw < 0 and kind != DIFFERENCES:
                break
        return None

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
