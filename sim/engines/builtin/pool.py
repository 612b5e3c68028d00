"""The block pool: reference counts, the free queue and the prefix cache's keys."""

from collections.abc import Iterable

from sim.caches.bulk import gather
from sim.caches.groups import NULL_BLOCK
from sim.engines.builtin.carriers import Carriers
from sim.engines.builtin.lru import EvictionQueue


class BlockPool:
    """Blocks 1 to `num_blocks - 1`, shared by all groups.

    The free queue has three stretches. From its head: released blocks without a key, latest
    first; blocks never used; released blocks with a key, oldest first. Only the last stretch can
    lose a block from its middle, so the first two are a stack and a range.
    """

    def __init__(self, num_blocks: int) -> None:
        self.num_free = num_blocks - 1
        self.evictions = 0
        self.version = 0
        """Rises with every change, so that a failed admission need not be tried again."""
        self._references = [0] * num_blocks
        self._keyless: list[int] = []
        self._unused = range(1, num_blocks)
        self._keyed = EvictionQueue()
        self._carriers = Carriers(num_blocks)
        self._run_of = self._carriers.run_of
        self.find, self.key_of = self._carriers.find, self._carriers.key_of

    def free_queue(self) -> list[int]:
        return [*reversed(self._keyless), *self._unused, *self._keyed]

    def count_free(self, blocks: list[int]) -> int:
        """How many of these cached blocks are in the free queue."""
        return gather(self._references, blocks).count(0) - blocks.count(NULL_BLOCK)

    def take(self, count: int) -> list[int]:
        """Hand out the head of the free queue."""
        self.num_free -= count
        self.version += 1
        references, run_of = self._references, self._run_of
        if count == 1 and self._keyless:
            block = self._keyless.pop()
            references[block] = 1
            return [block]
        blocks = self._take_keyless(count) if self._keyless or self._unused else []
        if len(blocks) < count:
            evicted = self._keyed.pop(count - len(blocks))
            self.evictions += len(evicted)
            blocks += evicted
        for block in blocks:
            references[block] = 1
            run_of[block] = None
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
        self.version += 1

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
        self.version += 1

    def references(self, block: int) -> int:
        return self._references[block]

    def register(self, first_key: int, stride: int, blocks: list[int]) -> None:
        """Make the blocks findable by keys `stride` apart, in place of any that they had."""
        self._carriers.add(first_key, stride, blocks)
        self.version += 1

    def unregister(self, blocks: Iterable[int]) -> None:
        """For blocks that are in use."""
        for block in blocks:
            self._run_of[block] = None
        self.version += 1

    def _take_keyless(self, most: int) -> list[int]:
        blocks = self._keyless[: -most - 1 : -1]
        if blocks:
            del self._keyless[-len(blocks) :]
        unused = self._unused[: most - len(blocks)]
        self._unused = self._unused[len(unused) :]
        blocks += unused
        return blocks
