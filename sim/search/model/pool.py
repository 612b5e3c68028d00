"""The torch reference or Triton carries out the events on one pool of bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from kvsan_reference import paged
from sim.search.model.caches import Shape
from sim.trace.events import Pool, Read, Write
from sim.trace.slots import touched

Attend = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
"""It is given a layer, or its place in its group, and its queries, keys and values, and attends.

It first stores the keys and values. Tensors are [token, head, element], with row after row.
"""


class PagedPool(ABC):
    """`pages` is [place, block, byte]. The layers at one place in their groups share its pages."""

    def __init__(self, pool: Pool, shape: Shape, device: torch.device) -> None:
        self._groups = pool.groups
        self._shape = shape
        places = max(group.layers for group in pool.groups)
        size = places, pool.num_blocks, pool.groups[0].page_bytes
        self.pages = torch.zeros(size, dtype=torch.uint8, device=device)

    @abstractmethod
    def zero(self, blocks: list[int]) -> None: ...

    @abstractmethod
    def prepare(self, writes: Sequence[Write], reads: Sequence[Read]) -> Attend:
        """Prepare one group's accesses of one step, which all of its layers share."""

    def _slots(self, writes: Sequence[Write]) -> list[int]:
        """Return the slot mapping, in which slots are numbered through the whole pool."""
        group = self._groups[writes[0].group]
        runs = (run for write in writes for run in touched(write, group))
        return [run.block * group.block_size + slot for run in runs for slot in run.slots]


class ReferencePool(PagedPool):
    def zero(self, blocks: list[int]) -> None:
        for pages in self.pages:
            paged.zero_pages(pages, blocks)

    def prepare(self, writes: Sequence[Write], reads: Sequence[Read]) -> Attend:
        group, slots = self._groups[reads[0].group], self._slots(writes)
        counts = [read.stop - read.start for read in reads]

        def attend(
            place: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
        ) -> torch.Tensor:
            stored, loaded = writes[0].codecs[place], reads[0].codecs[place]
            paged.write_kv(self.pages[place], key, value, slots, stored.dtype, stored.scales)
            outputs = [
                paged.paged_attention(
                    self.pages[place],
                    row,
                    list(read.blocks),
                    read.length,
                    dtype=loaded.dtype,
                    block_size=group.block_size,
                    slots_per_load=read.tile,
                    window=group.window,
                    scales=loaded.scales,
                )
                for read, row in zip(reads, torch.split(query, counts), strict=True)
            ]
            return torch.cat(outputs).to(query.dtype)

        return attend


class TritonPool(PagedPool):
    """The kernels are imported late, because a CPU needs no Triton."""

    def zero(self, blocks: list[int]) -> None:
        from kvsan_kernels.zero import zero_pages

        places, num_blocks, _ = self.pages.shape
        everywhere = torch.arange(places)[:, None] * num_blocks + torch.tensor(blocks)
        zero_pages(self.pages.flatten(end_dim=1), everywhere.flatten())

    def prepare(self, writes: Sequence[Write], reads: Sequence[Read]) -> Attend:
        from kvsan_kernels import attention
        from kvsan_kernels.batch import Batch, Indices
        from kvsan_kernels.cache import Cache
        from kvsan_kernels.plan import plan_attention
        from kvsan_kernels.write import write_kv

        group, shape = self._groups[reads[0].group], self._shape

        def cache(access: Read | Write, place: int) -> Cache:
            dtype = access.codecs[place].dtype
            return Cache(
                self.pages[place], dtype, group.block_size, shape.kv_heads, shape.head_size
            )

        first, slots = cache(reads[0], 0), Indices.of(self._slots(writes), self.pages.device)
        batch = Batch.of(
            first,
            [list(read.blocks) for read in reads],
            [read.length for read in reads],
            [read.stop - read.start for read in reads],
        )
        plan = plan_attention(
            first,
            batch,
            shape.heads,
            torch.float32,
            slots_per_load=reads[0].tile,
            window=group.window,
        )

        def attend(
            place: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
        ) -> torch.Tensor:
            write_kv(cache(writes[0], place), key, value, slots, writes[0].codecs[place].scales)
            scales = reads[0].codecs[place].scales
            return attention.attend(cache(reads[0], place), query, plan, scales)

        return attend
