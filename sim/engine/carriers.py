"""Which blocks carry which keys of the prefix cache."""

from collections.abc import Iterable

from sim.core.bulk import gather
from sim.core.groups import NULL_BLOCK, ceil_div, round_up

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
        run_of, shelf = self.run_of, self._shelves.get(first // _SHELF)
        self._unswept += len(blocks)
        if shelf and len(blocks) == 1:  # A decoder's keys come one by one, and make one run.
            run, block = shelf[-1], blocks[0]
            follows = run.stride == stride and run.first + len(run.blocks) * stride == first
            if follows and block not in run.blocks:
                run.blocks.append(block)
                run_of[block] = run if block else None
                return
        run = Run(first, stride, blocks)
        for block in blocks:
            run_of[block] = run
        run_of[NULL_BLOCK] = None
        for number in range(first // _SHELF, run.keys()[-1] // _SHELF + 1):
            self._shelves.setdefault(number, []).append(run)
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
        """The first key's block, and the next keys' for as long as the same run has first say."""
        key, stop = keys.start, keys.stop
        for run in self._shelves.get(key // _SHELF, ()):
            given = run.keys()
            if key in given and self.run_of[run.blocks[given.index(key)]] is run:
                return self._carrying(run, given.index(key), min(stop, given[-1] + 1))
            if given.stop > key:  # It is older, so it has the first say from its start on.
                stop = min(stop, max(run.first, key + 1))
        return []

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
