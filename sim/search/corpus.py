"""Keep the first case to reach each combination of dangerous paths, for the fuzzer to mutate."""

from bisect import bisect_right
from collections import defaultdict
from itertools import combinations
from operator import itemgetter
from random import Random

from sim.search.choices import ChoiceSequence

Combination = frozenset[str]
"""These are the dangerous paths that one case reached."""

PARENTS = 12


def lag(batch: int) -> int:
    """A batch mutates only what was found this many batches before it, or more.

    So its cases follow from the seed alone, whatever the workers, and whichever finished first.
    """
    return max(8, batch // 4)


class Corpus:
    def __init__(self) -> None:
        self._seen: set[Combination] = set()
        self._by_pair: dict[tuple[str, str], list[tuple[int, ChoiceSequence]]] = defaultdict(list)

    def __len__(self) -> int:
        return len(self._seen)

    def offer(self, combination: Combination, sequence: ChoiceSequence, batch: int) -> None:
        if combination not in self._seen:
            self._seen.add(combination)
            for pair in combinations(sorted(combination), 2):
                self._by_pair[pair].append((batch, sequence))

    def parents(self, batch: int, rng: Random) -> tuple[ChoiceSequence, ...]:
        """Choose cases to mutate, and favour those in which two paths meet that seldom do."""
        newest = batch - lag(batch)
        ready = [
            (count, entries)
            for _, entries in sorted(self._by_pair.items())
            if (count := bisect_right(entries, newest, key=itemgetter(0)))
        ]
        ready.sort(key=itemgetter(0))
        chosen = (
            ready[int(rng.random() ** 3 * len(ready))] for _ in range(PARENTS if ready else 0)
        )
        return tuple(entries[int(rng.random() * count)][1] for count, entries in chosen)
