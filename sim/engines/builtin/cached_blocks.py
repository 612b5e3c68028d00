"""The prefix cache's map from keys to blocks."""

from collections.abc import Iterable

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
        self._buckets: dict[int, Run] = {}
        """A bucket has the first run that brought a key of it."""
        self._later: dict[int, list[tuple[int, Run]]] = {}
        """Later runs file their blocks by key, oldest first. Equal prompts make many of them."""
        self._unswept = 0

    def add(self, first: int, stride: int, blocks: list[int]) -> None:
        """Each key replaces any that its block had. The null block gets none."""
        run_of, keys = self.run_of, range(first, first + len(blocks) * stride, stride)
        run = self._buckets.get(first // _BUCKET)
        goes_on = run and run.goes_on_with(first, stride, blocks)
        if run and goes_on and self._later.keys().isdisjoint(keys[: ceil_div(_BUCKET, stride)]):
            run.blocks += blocks
        else:
            run = Run(first, stride, blocks)
        for block in blocks:
            run_of[block] = run
        run_of[NULL_BLOCK] = None
        for number in range(first // _BUCKET, (keys.stop - stride) // _BUCKET + 1):
            if self._buckets.setdefault(number, run) is not run:
                low = max(0, ceil_div(number * _BUCKET - first, stride))
                high = ceil_div((number + 1) * _BUCKET - first, stride)
                for key, block in zip(keys[low:high], blocks[low:high], strict=True):
                    self._later.setdefault(key, []).append((block, run))
        self._unswept += len(blocks)
        if self._unswept > _SWEEP_AFTER * len(run_of):
            self._sweep()

    def find(self, ranges: Iterable[range]) -> list[int]:
        """Return the earliest block that carries each key, up to the first key that none does."""
        found: list[int] = []
        for keys in ranges:
            while keys:
                blocks = self._of_first_run(keys) or self._of_later_run(keys.start)
                if not blocks:
                    return found
                found += blocks
                keys = keys[len(blocks) :]
        return found

    def key_of(self, block: int) -> int | None:
        run = self.run_of[block]
        return run.first + run.blocks.index(block) * run.stride if run else None

    def _of_first_run(self, keys: range) -> list[int]:
        """Return the blocks of the leading keys, up to an eviction or another run's bucket."""
        run = self._buckets.get(keys.start // _BUCKET)
        if run is None or keys.start not in (given := run.keys()):
            return []
        edge = round_up(keys.start + 1, _BUCKET)
        while edge < keys.stop and self._buckets.get(edge // _BUCKET) is run:
            edge += _BUCKET
        stop = ceil_div(min(edge, keys.stop) - run.first, run.stride)
        blocks = run.blocks[given.index(keys.start) : stop]
        runs = list(map(self.run_of.__getitem__, blocks))
        if runs.count(run) < len(blocks):
            del blocks[next(n for n, other in enumerate(runs) if other is not run) :]
        return blocks

    def _of_later_run(self, key: int) -> list[int]:
        filed = self._later.get(key)
        while filed:
            block, run = filed[0]
            if self.run_of[block] is run:
                return [block]
            del filed[0]
        return []

    def _sweep(self) -> None:
        """A bucket keeps a dead run while later ones live, or a newcomer would pass for older."""
        run_of, self._unswept = self.run_of, 0
        self._later = {
            key: live
            for key, filed in self._later.items()
            if (live := [(block, run) for block, run in filed if run_of[block] is run])
        }
        runs, needed = set(run_of), {key // _BUCKET for key in self._later}
        self._buckets = {
            number: run for number, run in self._buckets.items() if run in runs or number in needed
        }
