"""The cached blocks that are free, in the order in which they will be evicted."""

from collections.abc import Iterator
from itertools import islice

_SLACK = 256


class EvictionQueue:
    """Blocks come and go in runs, so this is a list with a moving head.

    A prefix hit takes a block from the middle. Its entry stays, and is passed over later.
    """

    def __init__(self) -> None:
        self.size = 0
        self._entries: list[int] = []
        self._head = 0
        self._void: dict[int, int] = {}
        """So many of each block's entries no longer count. They are its earliest."""

    def __iter__(self) -> Iterator[int]:
        void = self._void.copy()
        for place in range(self._head, len(self._entries), _SLACK):
            yield from _without(self._entries[place : place + _SLACK], void)

    def __reversed__(self) -> Iterator[int]:
        """Yield the newest first. It looks through the whole queue only after a prefix hit."""
        return reversed(list(self)) if self._void else islice(reversed(self._entries), self.size)

    def extend(self, blocks: list[int]) -> None:
        if len(self._entries) > 2 * self.size + _SLACK:
            del self._entries[: self._head]
            self._head = 0
            if 2 * len(self._entries) > 3 * self.size:
                self._entries, self._void = list(self), {}
        self._entries += blocks
        self.size += len(blocks)

    def remove(self, block: int) -> None:
        self._void[block] = self._void.get(block, 0) + 1
        self.size -= 1

    def pop(self, count: int) -> list[int]:
        """Remove and return the oldest `count`, or all if there are fewer."""
        blocks = self._entries[self._head : self._head + count]
        self._head += len(blocks)
        if self._void and not self._void.keys().isdisjoint(blocks):
            blocks = _without(blocks, self._void)
            while len(blocks) < count and self._head < len(self._entries):
                run = self._entries[self._head : self._head + count - len(blocks)]
                self._head += len(run)
                blocks += _without(run, self._void)
        self.size -= len(blocks)
        return blocks


def _without(entries: list[int], void: dict[int, int]) -> list[int]:
    """Drop the void entries, and strike them from `void`."""
    blocks = []
    for block in entries:
        if block not in void:
            blocks.append(block)
        elif void[block] > 1:
            void[block] -= 1
        else:
            del void[block]
    return blocks
