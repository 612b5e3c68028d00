"""The prefix cache's map from keys to blocks."""

from collections.abc import Iterable
from itertools import takewhile

from sim.caches.groups import NULL_BLOCK, ceil_div, round_up

_BUCKET = 512
"""So many neighbouring keys are filed together."""
_SWEEP_AFTER = 4
"""Dead runs are swept out after this many times the pool's size in new keys."""


class Run:
    """The keys of these blocks count up from `first`, `stride` apart."""

    __slots__ = ("blocks", "first", "stride")

    def __init__(self, first: int, stride: int, blocks: list[int]) -> None:
        self.first, self.stride, self.blocks = first, stride, blocks

    def keys(self) -> range:
        return range(self.first, self.first + len(self.blocks) * self.stride, self.stride)

    def goes_on_with(self, first: int, stride: int, blocks: list[int]) -> bool:
        """Decoding and small chunks bring keys a few at a time, and those make one run."""
        count = len(self.blocks)
        if stride != self.stride or first != self.first + count * stride or count >= _BUCKET:
            return False
        if len(blocks) == 1:
            return blocks[0] not in self.blocks
        return set(blocks).isdisjoint(self.blocks)


class CachedBlocks:
    """Keys count up along a run of tokens, so they are filed by the range and not one by one.

    A block carries a key for as long as `run_of` names the run that gave it. So an eviction only
    has to clear that entry, and runs with no block left are swept out now and then.
    """

    def __init__(self, num_blocks: int) -> None:
        self.run_of: list[Run | None] = [None] * num_blocks
        self._buckets: dict[int, list[Run]] = {}
        """Each bucket has its oldest run first."""
        self._unswept = 0

    def add(self, first: int, stride: int, blocks: list[int]) -> None:
        """Each key replaces any that its block had. The null block gets none."""
        run_of, number = self.run_of, first // _BUCKET
        bucket = self._buckets.get(number)
        if bucket and (run := bucket[-1]).goes_on_with(first, stride, blocks):
            run.blocks += blocks
            number += 1
        else:
            run = Run(first, stride, blocks)
        for block in blocks:
            run_of[block] = run
        run_of[NULL_BLOCK] = None
        while number * _BUCKET <= first + (len(blocks) - 1) * stride:
            self._buckets.setdefault(number, []).append(run)
            number += 1
        self._unswept += len(blocks)
        if self._unswept > _SWEEP_AFTER * len(run_of):
            self._sweep()

    def find(self, ranges: Iterable[range]) -> list[int]:
        """Return the earliest block that carries each key, up to the first key that none does."""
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
        """Return the blocks of the first keys, and none only if the very first has no block."""
        bucket = self._buckets.get(keys.start // _BUCKET)
        if not bucket:
            return []
        oldest, given = bucket[0], bucket[0].keys()
        if keys.start in given:
            stop = min(keys.stop, given[-1] + 1)
            if blocks := self._carrying(oldest, given.index(keys.start), stop):
                return blocks
        return self._merged(bucket, keys)

    def _merged(self, bucket: list[Run], keys: range) -> list[int]:
        """Return the blocks up to the bucket's end, whichever runs they are in."""
        start, stop = keys.start, min(keys[-1] + 1, round_up(keys.start + 1, _BUCKET))
        run_of, earliest = self.run_of, dict[int, int]()
        for run in reversed(bucket):
            if run.first < stop:
                place = max(0, ceil_div(start - run.first, run.stride))
                given = range(run.first + place * run.stride, stop, run.stride)
                for key, block in zip(given, run.blocks[place : place + len(given)], strict=False):
                    if run_of[block] is run:
                        earliest[key] = block
        carried = takewhile(earliest.__contains__, range(start, stop, keys.step))
        return [earliest[key] for key in carried]

    def _carrying(self, run: Run, place: int, stop: int) -> list[int]:
        """Return a run's blocks from `place` to key `stop`, an eviction or an older run."""
        edge = round_up(run.first + place * run.stride + 1, _BUCKET)
        while edge < stop and self._buckets[edge // _BUCKET][0] is run:
            edge += _BUCKET
        blocks = run.blocks[place : ceil_div(min(edge, stop) - run.first, run.stride)]
        runs = list(map(self.run_of.__getitem__, blocks))
        if runs.count(run) < len(blocks):
            del blocks[next(n for n, other in enumerate(runs) if other is not run) :]
        return blocks

    def _sweep(self) -> None:
        is_live, self._unswept = set(self.run_of).__contains__, 0
        self._buckets = {
            bucket: live
            for bucket, runs in self._buckets.items()
            if (live := [*filter(is_live, runs)])
        }
