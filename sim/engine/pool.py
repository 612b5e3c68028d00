"""The block pool: reference counts, the free queue and the prefix cache's keys."""

from collections.abc import Iterable

from sim.core.bulk import gather
from sim.core.groups import NULL_BLOCK
from sim.engine.lru import EvictionQueue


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
        self._key_of: list[int | None] = [None] * num_blocks
        self._earliest: dict[int | None, int] = {}
        self._later: dict[int | None, list[int]] = {}
        self.find = self._earliest.get
        """The earliest block that still carries a key, or None."""

    def free_queue(self) -> list[int]:
        return [*reversed(self._keyless), *self._unused, *self._keyed]

    def count_free(self, blocks: list[int]) -> int:
        """How many of these cached blocks are in the free queue."""
        return gather(self._references, blocks).count(0) - blocks.count(NULL_BLOCK)

    def take(self, count: int) -> list[int]:
        """Hand out the head of the free queue."""
        self.num_free -= count
        self.version += 1
        if count == 1 and self._keyless:
            block = self._keyless.pop()
            self._references[block] = 1
            return [block]
        blocks = self._keyless[: -count - 1 : -1]
        if blocks:
            del self._keyless[-len(blocks) :]
        if self._unused and len(blocks) < count:
            unused = self._unused[: count - len(blocks)]
            self._unused = self._unused[len(unused) :]
            blocks += unused
        if len(blocks) < count:
            evicted = self._keyed.pop(count - len(blocks))
            self._erase_keys(evicted)
            self.evictions += len(evicted)
            blocks += evicted
        references = self._references
        for block in blocks:
            references[block] = 1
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

    def release(self, blocks: Iterable[int]) -> None:
        """Drop a reference to each. Of those that become free, the first listed goes out first."""
        references, key_of = self._references, self._key_of
        keyless, keyed = [], []
        for block in filter(None, blocks):
            if references[block] != 1:
                references[block] -= 1
                continue
            references[block] = 0
            if key_of[block] is None:
                keyless.append(block)
            else:
                keyed.append(block)
        if keyless:
            self._keyless += keyless[::-1]
        if keyed:
            self._keyed.extend(keyed)
        self.num_free = len(self._keyless) + len(self._unused) + self._keyed.size
        self.version += 1

    def references(self, block: int) -> int:
        return self._references[block]

    def key_of(self, block: int) -> int | None:
        return self._key_of[block]

    def register(self, entries: Iterable[tuple[int, int]]) -> None:
        """Make each (block, key) findable, in place of any key that the block had."""
        key_of, earliest = self._key_of, self._earliest
        for block, key in entries:
            if not block:
                continue
            if key_of[block] is not None:
                self._erase_keys((block,))
            key_of[block] = key
            if earliest.setdefault(key, block) != block:
                self._later.setdefault(key, []).append(block)
        self.version += 1

    def unregister(self, blocks: Iterable[int]) -> None:
        """For blocks that are in use. Those without a key are passed over."""
        self._erase_keys([block for block in blocks if self._key_of[block] is not None])
        self.version += 1

    def _erase_keys(self, blocks: Iterable[int]) -> None:
        key_of, earliest, later = self._key_of, self._earliest, self._later
        for block in blocks:
            key = key_of[block]
            key_of[block] = None
            if not later or key not in later:
                del earliest[key]
                continue
            if earliest[key] == block:
                earliest[key] = later[key].pop(0)
            else:
                later[key].remove(block)
            if not later[key]:
                del later[key]
