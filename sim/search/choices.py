"""A case is generated from a sequence of choices, of which 0 is always the simplest."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import TypeVar

Item = TypeVar("Item")
ChoiceSequence = dict[str, list[int]]
"""It holds the choices that made each part of a case, so that one part can change alone."""

TRAFFIC = ("traffic", "request", "timing")
"""The parts whose names begin like this need no other engine when they change."""


class Choices:
    """It follows `given` as far as that goes, asks `below` for the rest, and records `made`."""

    def __init__(self, below: Callable[[int], int], given: ChoiceSequence | None = None) -> None:
        self._below, self._given = below, given or {}
        self._upcoming: Iterator[int] = iter(())
        self._part: list[int] = []
        self.made: ChoiceSequence = {}

    @classmethod
    def seeded(cls, rng: Random, given: ChoiceSequence | None = None) -> "Choices":
        random = rng.random  # Only this method is the same in every Python.
        return cls(lambda count: int(random() * count), given)

    def part(self, name: str) -> "Choices":
        self._upcoming = iter(self._given.get(name, ()))
        self._part = self.made[name] = []
        return self

    def between(self, low: int, high: int) -> int:
        if high <= low:
            return low
        given, count = next(self._upcoming, None), high - low + 1
        self._part.append(self._below(count) if given is None else given % count)
        return low + self._part[-1]

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.between(0, len(items) - 1)]

    def odds(self, chances: int, out_of: int) -> bool:
        return self.between(0, out_of - 1) >= out_of - chances


def mutated(sequence: ChoiceSequence, rng: Random) -> ChoiceSequence:
    """Return a copy in which a few choices, or now and then a whole part, have changed."""
    choose = Choices.seeded(rng)
    mutant = {name: list(part) for name, part in sequence.items()}
    for _ in range(choose.between(1, 4)):
        part = choose.pick(list(mutant.values()))
        if not part or choose.odds(1, 4):
            part.clear()
            continue
        place = choose.between(0, len(part) - 1)
        nudged = max(0, part[place] + choose.pick((1, -1)))
        part[place] = choose.pick((nudged, choose.between(0, 1 << 30)))
    return mutant


def engine_of(made: ChoiceSequence) -> ChoiceSequence:
    """Return the choices for the same engine, which leave its traffic open."""
    return {name: part for name, part in made.items() if not name.startswith(TRAFFIC)}


def with_other_traffic(made: ChoiceSequence, rng: Random) -> ChoiceSequence:
    """Return a mutant that keeps its engine."""
    traffic = {name: part for name, part in made.items() if name.startswith(TRAFFIC)}
    return made | mutated(traffic, rng) if traffic else made
