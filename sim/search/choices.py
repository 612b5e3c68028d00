"""Where the generator's choices come from. A choice of 0 is always the simplest."""

from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

Item = TypeVar("Item")
Tape = tuple[int, ...]
"""The choices that made a case. Replaying them makes it again."""


class Choices:
    def __init__(self, below: Callable[[int], int]) -> None:
        self._below = below
        self.made: list[int] = []

    @classmethod
    def seeded(cls, rng: Random, tape: Tape = ()) -> "Choices":
        """Follows `tape` as far as it goes. Only `random()` is the same in every Python."""
        given, random = iter(tape), rng.random

        def below(count: int) -> int:
            choice = next(given, None)
            return int(random() * count) if choice is None else choice % count

        return cls(below)

    def between(self, low: int, high: int) -> int:
        if high <= low:
            return low
        self.made.append(self._below(high - low + 1))
        return low + self.made[-1]

    def pick(self, items: Sequence[Item]) -> Item:
        return items[self.between(0, len(items) - 1)]

    def odds(self, chances: int, out_of: int) -> bool:
        return self.between(0, out_of - 1) >= out_of - chances


def mutated(tape: Tape, rng: Random) -> Tape:
    """A few choices nudged or drawn again; now and then, the whole tail."""

    def below(count: int) -> int:
        return int(rng.random() * count)

    choices = list(tape)
    for _ in range(1 + below(4) if tape else 0):
        place = below(len(choices))
        nudged = max(0, choices[place] + below(2) * 2 - 1)
        choices[place] = nudged if below(2) else below(1 << 30)
    return tuple(choices[: below(len(choices))] if tape and not below(4) else choices)
