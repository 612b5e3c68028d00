"""Watch a GPU's cache tensors, and tell of all that changes them but the forward pass.

Kernels and copies report the bytes that they touch, and torch's operations are noticed by
comparing the tensors with a copy. What the bytes then hold decides which event it was.
"""

import ctypes
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from sim.engines.device.layer import Layer, Part, Words, pattern
from sim.engines.device.log import Log
from sim.trace.events import Copy, Load, Transfer, Zero

Ranges = Iterable[tuple[int, int]]
"""Each is an address and a number of bytes."""
Places = Mapping[str, Sequence[int]]
"""Each pool has some blocks."""
Stretch = tuple[tuple[int, int] | None, int]
"""These are the `slots` and the `group` of a Transfer."""

WORD = 4
BYTES_COMPARED = 1 << 20
"""On average, a step compares no more than this without a reason to."""
_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t


class Buffer:
    """This is one allocation, of which layers have views."""

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self.address, self.size = storage.data_ptr(), storage.nbytes() // WORD * WORD
        self.live: Words = torch.empty(0, dtype=torch.int32).set_(storage).numpy().view(np.uint32)
        self.known = self.live.copy()
        self._known_address = self.known.ctypes.data

    @cached_property
    def places(self) -> NDArray[np.int32]:
        """Each word has the number of its pool and block, or -1 if it is padding."""
        return np.full(len(self.live), -1, np.int32)

    @cached_property
    def marks(self) -> Words:
        """While a transfer is being told of, its words have a 1 here."""
        return np.zeros(len(self.live), np.uint32)

    def view(self, words: NDArray[np.generic], like: Words) -> Words:
        """Return the view of `words` that `like` is of the live ones."""
        return np.ndarray(
            like.shape, np.uint32, words, like.ctypes.data - self.address, like.strides
        )

    def has_changed(self) -> bool:
        return bool(_memcmp(self.address, self._known_address, self.size))


class Pages:
    def __init__(self, log: Log) -> None:
        self.log = log
        self.layers: dict[tuple[str, int], Layer] = {}
        """They stand under their pool and their group."""
        self.takers: dict[int, int] = {}
        """Each block has the group that last took it."""
        self.expected_copies: Sequence[tuple[int, int]] = ()
        """The step asks for these copies, from one block to another."""
        self.is_watched_closely = False
        """A connector may change the pages at any time, with torch's operations."""
        self.loads = 0
        """It counts the times that a request's bytes have come from outside the pool."""
        self._buffers: dict[int, Buffer] = {}
        self._marks: dict[Layer, list[tuple[Buffer, Part]]] = defaultdict(list)
        self._pools: list[str] = []
        self._unmapped: list[tuple[Layer, Buffer, Part]] = []
        self._credit = 0

    @property
    def ranges(self) -> list[tuple[int, int]]:
        return [(buffer.address, buffer.size) for buffer in self._buffers.values()]

    def holds(self, address: int) -> bool:
        return any(0 <= address - one.address < one.size for one in self._buffers.values())

    def add(self, layer: Layer, tensors: Sequence[torch.Tensor], *more: torch.Tensor) -> None:
        """Watch a layer's parts, in [page, slot, head, element] order, and its convolution."""
        parts = []
        for number, tensor in enumerate((*tensors, *more)):
            storage = tensor.untyped_storage()
            if (buffer := self._buffers.get(storage.data_ptr())) is None:
                buffer = self._buffers[storage.data_ptr()] = Buffer(storage)
            live = tensor.view(torch.int32).numpy().view(np.uint32)
            shape = pattern(layer.name, number, layer.first_head, *live.shape[2:])
            parts.append(Part(live, buffer.view(buffer.known, live), shape))
            self._unmapped.append((layer, buffer, parts[-1]))
            self._marks[layer].append((buffer, parts[-1]))
        layer.parts, layer.convolution = parts[: len(tensors)], parts[-1] if more else None
        self.layers[layer.pool, layer.index] = layer
        self._pools += [layer.pool] * (layer.pool not in self._pools)

    def clear(self, log: Log) -> None:
        """Begin a run with memory that holds zeros."""
        self.log, self.takers, self.expected_copies = log, {}, ()
        self._credit = self.loads = 0
        for buffer in self._buffers.values():
            buffer.live[:] = buffer.known[:] = 0

    def transfer(
        self, stream: str, reads: Ranges, writes: Ranges, source: str | None, failed: bool = False
    ) -> None:
        """Tell that a transfer of these bytes is issued. Those outside the cache do not count."""
        sides: dict[tuple[str, Stretch], tuple[list[int], list[int]]] = {}
        for is_write, ranges in enumerate((reads, writes)):
            for pool, block, stretch in self._stretches(list(ranges), bool(is_write)):
                sides.setdefault((pool, stretch), ([], []))[is_write].append(block)
        for (pool, stretch), (read, written) in sides.items():
            about = self.log.step, pool, stream, tuple(read), tuple(written), failed
            self.log.events.append(Transfer(*about, *stretch, source=source))

    def blocks(self, ranges: Ranges) -> set[int]:
        """Return the blocks of any pool in which these bytes lie."""
        return {block for blocks in self._places(ranges).values() for block in blocks}

    def landed(self, stream: str, writes: Ranges, source: str | None) -> None:
        """Tell what a transfer has put into these bytes."""
        for pool, blocks in self._places(writes, accept=True).items():
            for layer, own in self._by_layer(pool, blocks).items():
                for block, slots in zip(own, layer.tags(own).tolist(), strict=True):
                    self._load(layer, stream, block, slots, source)

    def undo(self, writes: Ranges) -> None:
        """Put back what these bytes held when they were last told of."""
        for buffer, words in self._pieces(writes):
            buffer.live[words] = buffer.known[words]

    def changed(self, stream: str, reads: Ranges, writes: Ranges, source: str | None) -> None:
        """Tell what a kernel has done that read and wrote these bytes."""
        read, written = self._places(reads), self._places(writes, accept=True)
        self._tell(stream, read, written, source, only_clears=not read)

    def compare(self, stream: str, source: str | None = None) -> None:
        """Tell of what torch's operations have changed."""
        self._credit += BYTES_COMPARED
        size = sum(buffer.size for buffer in self._buffers.values())
        if not (self.is_watched_closely or self.expected_copies or self._credit >= size):
            return
        self._credit = 0
        for buffer in self._buffers.values():
            if buffer.has_changed():
                self._map()
                written = self._named(buffer.places[buffer.live != buffer.known])
                buffer.known[:] = buffer.live
                sources = [block for block, _ in self.expected_copies]
                self._tell(stream, dict.fromkeys(written, sources), written, source)

    def catch_up(self, stream: str, source: str | None = None) -> None:
        """Tell of torch's changes now, if any are likely, so that they keep their order."""
        if self.is_watched_closely or self.expected_copies:
            self.compare(stream, source)

    def _stretches(
        self, ranges: Sequence[tuple[int, int]], is_write: bool
    ) -> list[tuple[str, int, Stretch]]:
        """Return each block that a transfer touches, with the slots that matter to it."""
        places, pieces = self._places(ranges), list(self._pieces(ranges))
        for buffer, words in pieces:
            buffer.marks[words] = 1
        stretches = [
            (pool, block, self._stretch(layer, block, is_write))
            for pool, blocks in places.items()
            for layer, own in self._by_layer(pool, blocks).items()
            for block in own
        ]
        for buffer, words in pieces:
            buffer.marks[words] = 0
        return stretches

    def _stretch(self, layer: Layer, block: int, is_write: bool) -> Stretch:
        """A store of a page that is still being filled has no need of the slots that are to come.

        `Gpu.copy` takes its bytes as early as it may, so a load that relies on those shows it.
        """
        if not layer.group.is_attention:
            return None, 0
        size, page = layer.group.page_slots, block * layer.pages_apart
        pages = slice(page, page + size // layer.page_size)
        marks = (one.view(one.marks, part.live)[pages] for one, part in self._marks[layer])
        (slots,) = np.any([each.any(axis=(-1, -2)) for each in marks], axis=0).ravel().nonzero()
        first, end = (int(slots[0]), int(slots[-1]) + 1) if len(slots) else (0, size)
        if not is_write:
            (tags,) = layer.tags([block]).tolist()
            for tag in sorted(tags, reverse=True):  # The latest token has the highest tag.
                if (found := self.log.tags.find(tag)) and not found.rejected:
                    end = max(first + 1, min(end, tags.index(tag) + 1))
                    break
        return (None, 0) if end - first == size else ((first, end), layer.index)

    def _tell(
        self,
        stream: str,
        read: Places,
        written: Places,
        source: str | None,
        only_clears: bool = False,
    ) -> None:
        step, events = self.log.step, self.log.events
        for pool, blocks in written.items():
            zeroed = []
            for layer, own in self._by_layer(pool, blocks).items():
                sources = list(read.get(pool, ()))
                held = (
                    dict(zip(sources, layer.tags(sources).tolist(), strict=True)) if sources else {}
                )
                for block, slots in zip(own, layer.tags(own).tolist(), strict=True):
                    equal = [other for other in sources if held[other] == slots]
                    origin = next((other for other in equal if other not in blocks), None)
                    if not any(slots):
                        zeroed.append(block)
                    elif only_clears and (share := layer.share_of_zeros(block)):
                        # The rest keeps its old bytes, which may be NaN to the next reader.
                        events.append(Zero(step, pool, stream, (block,), share, source=source))
                    elif origin is not None:
                        about = pool, stream, pool, (origin,), (block,)
                        events.append(Copy(step, *about, group=layer.index, source=source))
                    else:
                        self._load(layer, stream, block, slots, source)
            if zeroed:
                events.append(Zero(step, pool, stream, tuple(zeroed), source=source))

    def _load(
        self, layer: Layer, stream: str, block: int, slots: list[int], source: str | None
    ) -> None:
        contents = tuple(self.log.tags.contents(slots))
        self.loads += any(content.request for content in contents)
        about = self.log.step, layer.pool, stream, layer.index, block, contents
        self.log.events.append(Load(*about, source=source))

    def _by_layer(self, pool: str, blocks: Sequence[int]) -> dict[Layer, list[int]]:
        """A block is read in the layout of the group that last took it."""
        anyone = next(layer for layer in self.layers.values() if layer.pool == pool)
        sorted_blocks = defaultdict(list)
        for block in blocks:
            sorted_blocks[self.layers.get((pool, self.takers.get(block, -1)), anyone)].append(block)
        return sorted_blocks

    def _places(self, ranges: Ranges, accept: bool = False) -> Places:
        """Return the blocks in which these bytes lie. With `accept`, they count as told of."""
        self._map()
        numbers = []
        for buffer, words in self._pieces(ranges):
            numbers.append(buffer.places[words])
            if accept:
                buffer.known[words] = buffer.live[words]
        return self._named(np.concatenate(numbers)) if numbers else {}

    def _pieces(self, ranges: Ranges) -> Iterator[tuple[Buffer, slice]]:
        for address, size in ranges:
            for buffer in self._buffers.values():
                low = address - buffer.address
                if -size < low < buffer.size:
                    yield buffer, slice(max(low, 0) // WORD, -(-(low + size) // WORD))

    def _named(self, numbers: NDArray[np.int32]) -> Places:
        places = defaultdict(list)
        edges = np.append(numbers[:1], numbers[1:][numbers[1:] != numbers[:-1]])
        for number in sorted(set(edges.tolist()) - {-1}):
            block, pool = divmod(number, len(self._pools))
            places[self._pools[pool]].append(block)
        return places

    def _map(self) -> None:
        """Most runs never ask where a byte lies, so this is only worked out when one does."""
        while self._unmapped:
            layer, buffer, part = self._unmapped.pop()
            pages = np.arange(len(part.live))
            numbers = pages // layer.pages_apart * len(self._pools) + self._pools.index(layer.pool)
            own = pages % layer.pages_apart < layer.group.page_slots // layer.page_size
            buffer.view(buffer.places, part.live)[own] = numbers[own, None, None, None]
