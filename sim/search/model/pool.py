"""The one pool of bytes, on which Ops are carried out: by the torch reference, or by Triton."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch

from kvsan_reference import paged
from sim.engines.layout import Layout
from sim.search.model.caches import Shape
from sim.trace.events import Read, Write

Attend = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
"""Takes a layer's place in its group, and its queries, keys and values. Writes, then attends.

Tensors are [token, head, channel], row after row as the Ops list them.
"""


class Pool(ABC):
    """`pages` is [place, block, byte]. The layers at one place in their groups share its pages."""

    def __init__(self, layout: Layout, shape: Shape, device: torch.device) -> None:
        self._groups = layout.groups
        self._shape = shape
        places = max(group.layers for group in layout.groups)
        size = places, layout.num_blocks, layout.groups[0].page_bytes
        self.pages = torch.zeros(size, dtype=torch.uint8, device=device)

    @abstractmethod
    def zero(self, blocks: list[int]) -> None: ...

    @abstractmethod
    def prepare(self, writes: Sequence[Write], reads: Sequence[Read]) -> Attend:
        """For one group's Ops of one step, which all of its layers share."""

    def _slots(self, writes: Sequence[Write]) -> list[int]:
        size = self._groups[writes[0].group].block_size
        return [
            write.table[position // size] * size + position % size
            for write in writes
            for position in range(write.start, write.stop)
        ]


class ReferencePool(Pool):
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
                    read.table,
                    read.stop,
                    dtype=loaded.dtype,
                    block_size=group.block_size,
                    granule=read.granule,
                    window=group.window,
                    scales=loaded.scales,
                )
                for read, row in zip(reads, torch.split(query, counts), strict=True)
            ]
            return torch.cat(outputs).to(query.dtype)

        return attend


class TritonPool(Pool):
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

        def cache(op: Read | Write, place: int) -> Cache:
            dtype = op.codecs[place].dtype
            return Cache(
                self.pages[place], dtype, group.block_size, shape.kv_heads, shape.head_size
            )

        first, slots = cache(reads[0], 0), Indices.of(self._slots(writes), self.pages.device)
        batch = Batch.of(
            first,
            [read.table for read in reads],
            [read.stop for read in reads],
            [read.stop - read.start for read in reads],
        )
        plan = plan_attention(
            first, batch, shape.heads, torch.float32, granule=reads[0].granule, window=group.window
        )

        def attend(
            place: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
        ) -> torch.Tensor:
            write_kv(cache(writes[0], place), key, value, slots, writes[0].codecs[place].scales)
            scales = reads[0].codecs[place].scales
            return attention.attend(cache(reads[0], place), query, plan, scales)

        return attend
