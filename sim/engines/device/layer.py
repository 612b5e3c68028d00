"""One layer's cache in the engine's real tensors, in whatever layout the engine gave it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim.caches.codecs import Codecs
from sim.caches.groups import Blocks, Group
from sim.engines.device.tags import JUNK, ZEROS
from sim.trace.tokens import stable_hash

Words = NDArray[np.uint32]


@cache
def pattern(layer: str, part: int, first_head: int, heads: int, words: int) -> Words:
    """Each word of a slot is its tag XOR this pattern, so a word in the wrong place is junk."""
    seeds = (stable_hash(layer, part, first_head + head) for head in range(heads))
    rows = [np.random.default_rng(seed).integers(1 << 31, 1 << 32, words) for seed in seeds]
    return np.array(rows, np.uint32)


@dataclass
class Part:
    """These are a layer's keys, values or states, as words in [page, slot, head, word] order."""

    live: Words
    known: Words
    """This is the same view of the bytes that the events so far account for."""
    pattern: Words

    def store(self, index: Any, tags: Words) -> None:
        self.known[index] = self.live[index] = tags[:, None, None] ^ self.pattern

    def tags(self, index: Any) -> NDArray[np.int64]:
        words = self.live[index]
        plain = words ^ self.pattern
        first = plain[..., 0, 0]
        is_whole = (plain == first[..., None, None]).all(axis=(-1, -2))
        others = np.where(words.any(axis=(-1, -2)), JUNK, ZEROS)
        return np.where(is_whole & (others != ZEROS), first.astype(np.int64), others)


@dataclass(eq=False)
class Layer:
    name: str
    pool: str
    index: int
    """This is the number of its group."""
    group: Group
    codecs: Codecs
    tile: int
    num_blocks: int
    first_head: int = 0
    """Under tensor parallelism, a rank has the heads from this one on."""
    parts: list[Part] = field(default_factory=list)
    convolution: Part | None = None
    """Beside its state, a Mamba layer keeps the latest inputs in the slots of this part."""

    @property
    def page_size(self) -> int:
        """A kernel's page has so many slots."""
        return int(self.parts[0].live.shape[1])

    @property
    def unit(self) -> int:
        """Return the `unit` of this layer's events."""
        return self.page_size % self.group.page_slots

    @property
    def pages_apart(self) -> int:
        """The first pages of two blocks lie so many apart, which leaves gaps in some layouts."""
        return -(-len(self.parts[0].live) // self.num_blocks)

    def numbered(self, pages: Sequence[int]) -> Blocks:
        """Number a kernel's pages as events do, up to the first that lies in no block."""
        count, apart = self.group.page_slots // self.page_size, self.pages_apart
        limit = len(self.parts[0].live)
        if count == apart and (not pages or (min(pages) >= 0 and max(pages) < limit)):
            return tuple(pages)
        numbers = []
        for page in pages:
            if not (0 <= page < limit and page % apart < count):
                break
            numbers.append(page // apart * count + page % apart)
        return tuple(numbers)

    def share_of_zeros(self, block: int) -> float:
        first = block * self.pages_apart
        pages = slice(first, first + self.group.page_slots // self.page_size)
        return float(np.mean([np.mean(part.live[pages] == 0) for part in self.parts]))

    def tags(self, blocks: Sequence[int]) -> NDArray[np.int64]:
        """Return what each slot of each block holds."""
        count = self.group.page_slots // self.page_size
        pages = np.add.outer(np.array(blocks) * self.pages_apart, np.arange(count))
        tags, *others = (part.tags(pages) for part in self.parts)
        for other in others:
            tags = np.where(tags == other, tags, JUNK)
        return tags.reshape(len(blocks), -1)
