"""The block pool: reference counts, the free queue and the prefix cache's keys."""

from collections.abc import Iterable
from itertools import chain, islice

from sim.caches.groups import NULL_BLOCK
from sim.engines.builtin.cached_blocks import CachedBlocks
from sim.engines.builtin.eviction_queue import EvictionQueue


class BlockPool:
    """All groups share blocks 1 to `num_blocks - 1`.

    The free queue has three stretches. At its head are the released blocks without a key, latest
    first. Then come the blocks never used, and last the released blocks with a key, oldest first.
    Only the last stretch can lose a block from its middle, so the others are a stack and a range.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_free = num_blocks - 1
        self.newly_cached: list[int] = []
        self.newly_evicted: list[int] = []
        self._references = [0] * num_blocks
        self._keyless: list[int] = []
        self._unused = range(1, num_blocks)
        self._keyed = EvictionQueue()
        self._cached_blocks = CachedBlocks(num_blocks)
        self._run_of = self._cached_blocks.run_of
        self.find, self.key_of = self._cached_blocks.find, self._cached_blocks.key_of

    def free_queue(self) -> list[int]:
        return [*reversed(self._keyless), *self._unused, *self._keyed]

    def free_queue_ends(self, head: int, tail: int) -> tuple[list[int], list[int], int]:
        """Return the first and the last blocks of the free queue, and its length."""
        first = islice(chain(reversed(self._keyless), self._unused, self._keyed), head)
        backwards = chain(reversed(self._keyed), reversed(self._unused), self._keyless)
        last = islice(backwards, max(0, min(tail, self.num_free - head)))
        return list(first), list(last)[::-1], self.num_free

    def cache_changes(self) -> tuple[list[int], list[int]]:
        """Return the blocks that have got keys since the last call, and those that lost theirs."""
        cached, evicted = self.newly_cached, self.newly_evicted
        self.newly_cached, self.newly_evicted = [], []
        return list(filter(self._run_of.__getitem__, cached)) if evicted else cached, evicted

    def count_free(self, blocks: list[int]) -> int:
        """Return how many of these cached blocks are in the free queue."""
        return list(map(self._references.__getitem__, blocks)).count(0) - blocks.count(NULL_BLOCK)

    def take(self, count: int) -> list[int]:
        """Hand out the head of the free queue."""
        self.num_free -= count
        references, run_of = self._references, self._run_of
        if count == 1 and self._keyless:
            block = self._keyless.pop()
            references[block] = 1
            return [block]
        blocks = self._take_keyless(count) if self._keyless or self._unused else []
        for block in blocks:
            references[block] = 1
        if len(blocks) < count:
            evicted = self._keyed.pop(count - len(blocks))
            for block in evicted:
                references[block], run_of[block] = 1, None
            self.newly_evicted += evicted
            blocks += evicted
        return blocks

    def touch(self, blocks: Iterable[int]) -> None:
        """Add a reference to each block of a prefix hit."""
        references = self._references
        for block in blocks:
            if block != NULL_BLOCK:
                if not references[block]:
                    self._keyed.remove(block)
                    self.num_free -= 1
                references[block] += 1

    def release(self, blocks: list[int]) -> None:
        """Drop a reference to each. Of those that become free, the last listed goes out first."""
        references, run_of, keyless = self._references, self._run_of, self._keyless
        keyed = []
        for block in filter(None, blocks):
            if references[block] != 1:
                references[block] -= 1
                continue
            references[block] = 0
            if run_of[block] is None:
                keyless.append(block)
            else:
                keyed.append(block)
        if keyed:
            self._keyed.extend(keyed[::-1])
        self.num_free = len(keyless) + len(self._unused) + self._keyed.size

    def references(self, block: int) -> int:
        return self._references[block]

    def register(self, first_key: int, stride: int, blocks: list[int]) -> None:
        """Make the blocks findable by keys `stride` apart, in place of any that they had."""
        self.newly_cached += blocks
        self._cached_blocks.add(first_key, stride, blocks)

    def unregister(self, blocks: Iterable[int]) -> None:
        """Take the keys from blocks that are in use."""
        for block in filter(self._run_of.__getitem__, blocks):
            self.newly_evicted.append(block)
            self._run_of[block] = None

    def _take_keyless(self, most: int) -> list[int]:
        blocks = self._keyless[: -most - 1 : -1]
        if blocks:
            del self._keyless[-len(blocks) :]
        unused = self._unused[: most - len(blocks)]
        self._unused = self._unused[len(unused) :]
        blocks += unused
        return blocks
