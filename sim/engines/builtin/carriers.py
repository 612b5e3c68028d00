"""Which blocks carry which keys of the prefix cache."""

from collections.abc import Iterable
from itertools import takewhile

from sim.caches.bulk import gather
from sim.caches.groups import NULL_BLOCK, ceil_div, round_up

_SHELF = 512
"""How many neighbouring keys are filed together."""
_SWEEP_AFTER = 4
"""New keys, as a multiple of the pool's size."""


class Run:
    """Blocks whose keys count up from `first`, `stride` apart."""

    __slots__ = ("blocks", "first", "stride")

    def __init__(self, first: int, stride: int, blocks: list[int]) -> None:
        self.first, self.stride, self.blocks = first, stride, blocks

    def keys(self) -> range:
        return range(self.first, self.first + len(self.blocks) * self.stride, self.stride)

    def goes_on_with(self, first: int, stride: int, blocks: list[int]) -> bool:
        """Decoding and small chunks bring keys a few at a time, and those make one run."""
        count = len(self.blocks)
        if stride != self.stride or first != self.first + count * stride or count >= _SHELF:
            return False
        if len(blocks) == 1:
            return blocks[0] not in self.blocks
        return set(blocks).isdisjoint(self.blocks)


class Carriers:
    """Keys count up along a run of tokens, so they are filed by the range and not one by one.

    A block carries a key for as long as `run_of` names the run that gave it. So an eviction only
    has to clear that entry, and runs with no carrier left are swept out now and then.
    """

    def __init__(self, num_blocks: int) -> None:
        self.run_of: list[Run | None] = [None] * num_blocks
        self._shelves: dict[int, list[Run]] = {}
        """Oldest first."""
        self._unswept = 0

    def add(self, first: int, stride: int, blocks: list[int]) -> None:
        """Each key replaces any that its block had. The null block gets none."""
        run_of, number = self.run_of, first // _SHELF
        shelf = self._shelves.get(number)
        if shelf and (run := shelf[-1]).goes_on_with(first, stride, blocks):
            run.blocks += blocks
            number += 1
        else:
            run = Run(first, stride, blocks)
        for block in blocks:
            run_of[block] = run
        run_of[NULL_BLOCK] = None
        while number * _SHELF <= first + (len(blocks) - 1) * stride:
            self._shelves.setdefault(number, []).append(run)
            number += 1
        self._unswept += len(blocks)
        if self._unswept > _SWEEP_AFTER * len(run_of):
            self._sweep()

    def find(self, ranges: Iterable[range]) -> list[int]:
        """The earliest block that carries each key, up to the first key that none does."""
        found: list[int] = []
        for keys in ranges:
            while keys:
                blocks = self._leading(keys)
                if not blocks:
                    return found
                found += blocks
                keys = keys[len(blocks) :]
        return found

    def key_of(self, block: int) -> int | None:
        run = self.run_of[block]
        return run.first + run.blocks.index(block) * run.stride if run else None

    def _leading(self, keys: range) -> list[int]:
        """The blocks of the first keys: of one at least, unless none carries it."""
        shelf = self._shelves.get(keys.start // _SHELF)
        if not shelf:
            return []
        oldest, given = shelf[0], shelf[0].keys()
        if keys.start in given:
            stop = min(keys.stop, given[-1] + 1)
            if blocks := self._carrying(oldest, given.index(keys.start), stop):
                return blocks
        return self._merged(shelf, keys)

    def _merged(self, shelf: list[Run], keys: range) -> list[int]:
        """Up to the shelf's end, whichever runs they are in."""
        start, stop = keys.start, min(keys[-1] + 1, round_up(keys.start + 1, _SHELF))
        run_of, earliest = self.run_of, dict[int, int]()
        for run in reversed(shelf):
            if run.first < stop:
                place = max(0, ceil_div(start - run.first, run.stride))
                given = range(run.first + place * run.stride, stop, run.stride)
                for key, block in zip(given, run.blocks[place : place + len(given)], strict=False):
                    if run_of[block] is run:
                        earliest[key] = block
        carried = takewhile(earliest.__contains__, range(start, stop, keys.step))
        return [earliest[key] for key in carried]

    def _carrying(self, run: Run, place: int, stop: int) -> list[int]:
        """From `place` on, up to key `stop`, an evicted block or a shelf with an older run."""
        edge = round_up(run.first + place * run.stride + 1, _SHELF)
        while edge < stop and self._shelves[edge // _SHELF][0] is run:
            edge += _SHELF
        blocks = run.blocks[place : ceil_div(min(edge, stop) - run.first, run.stride)]
        runs = gather(self.run_of, blocks)
        if runs.count(run) < len(blocks):
            del blocks[next(n for n, other in enumerate(runs) if other is not run) :]
        return blocks

    def _sweep(self) -> None:
        is_live, self._unswept = set(self.run_of).__contains__, 0
        self._shelves = {
            shelf: live
            for shelf, runs in self._shelves.items()
            if (live := [*filter(is_live, runs)])
        }
