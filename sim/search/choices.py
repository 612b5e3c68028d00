"""Where the generator's choices come from. A choice of 0 is always the simplest."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import TypeVar

Item = TypeVar("Item")
Tape = dict[str, list[int]]
"""The choices that made each part of a case. A change to one part leaves the others as they are."""


class Choices:
    def __init__(self, below: Callable[[int], int], tape: Tape | None = None) -> None:
        """Follows `tape` as far as it goes, and asks `below` for the rest."""
        self._below, self._tape = below, tape or {}
        self._given: Iterator[int] = iter(())
        self._part: list[int] = []
        self.made: Tape = {}

    @classmethod
    def seeded(cls, rng: Random, tape: Tape | None = None) -> "Choices":
        random = rng.random  # Only this method is the same in every Python.
        return cls(lambda count: int(random() * count), tape)

    def part(self, name: str) -> "Choices":
        self._given = iter(self._tape.get(name, ()))
        self._part = self.made[name] = []
        return self

    def between(self, low: int, high: int) -> int:
        if high <= low:
            return low
        given, count = next(self._given, None), high - low + 1
        self._part.append(self._below(count) if given is None else given % count)
        return low + self._part[-1]

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.between(0, len(items) - 1)]

    def odds(self, chances: int, out_of: int) -> bool:
        return self.between(0, out_of - 1) >= out_of - chances


def mutated(tape: Tape, rng: Random) -> Tape:
    """A few choices nudged or drawn again; now and then, a whole part."""
    choose = Choices.seeded(rng)
    mutant = {name: list(part) for name, part in tape.items()}
    for _ in range(choose.between(1, 4)):
        part = choose.pick(list(mutant.values()))
        if not part or choose.odds(1, 4):
            part.clear()
            continue
        place = choose.between(0, len(part) - 1)
        nudged = max(0, part[place] + choose.pick((1, -1)))
        part[place] = choose.pick((nudged, choose.between(0, 1 << 30)))
    return mutant
