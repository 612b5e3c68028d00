"""Page zeroing: in one pool, or in every layer of a cache whose layers differ in page size."""

from dataclasses import dataclass
from math import gcd

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, one_each, records, runs
from kvsan_kernels.cache import LaunchRefused, require_pool
from kvsan_kernels.runtime import launch, tile


@triton.jit(do_not_specialize=["count"])
def zero_kernel(
    pool: tl.tensor,
    blocks: tl.tensor,
    count: tl.tensor,
    page_bytes: tl.tensor,
    PAGES: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    spans = tl.cdiv(page_bytes, BYTES)
    entry = (tl.program_id(0) // spans * PAGES + tl.arange(0, PAGES))[:, None]
    byte = (tl.program_id(0) % spans).to(tl.int64) * BYTES + tl.arange(0, BYTES)[None, :]
    block = tl.load(blocks + entry, mask=entry < count, other=0)
    tl.store(pool + block * page_bytes + byte, 0, mask=(entry < count) & (byte < page_bytes))


@triton.jit(do_not_specialize=["span_count"])
def zero_layers_kernel(
    memory: tl.tensor,
    blocks: tl.tensor,
    spans: tl.tensor,
    span_count: tl.tensor,
    UNIT: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    """Sizes come in `UNIT`s, which lets the compiler prove that wide stores are aligned."""
    block, span = tl.load(blocks + tl.program_id(0) // span_count), tl.program_id(0) % span_count
    start, page = tl.load(spans + span * 3) * UNIT, tl.load(spans + span * 3 + 1) * UNIT
    byte = tl.load(spans + span * 3 + 2) * BYTES + tl.arange(0, BYTES)
    tl.store(memory + start + block * page + byte, 0, mask=byte < page)


def zero_pages(pool: torch.Tensor, blocks: Numbers | Indices) -> None:
    """`pool` is uint8, shaped [block, byte]."""
    require_pool(pool)
    checked = Indices.of(blocks, pool.device).within("block", len(pool))
    page_bytes = pool.shape[1]
    span = tile(page_bytes, gpu=8192, interpreter=1 << 18)
    pages = tile(len(checked), gpu=1, interpreter=(1 << 18) // span)
    grid = (triton.cdiv(len(checked), pages) * triton.cdiv(page_bytes, span),)
    launch(zero_kernel, grid, pool, checked, len(checked), page_bytes, PAGES=pages, BYTES=span)


@dataclass(frozen=True)
class Layers:
    """Layers in one allocation. A layer's page `b` begins at `start + b * page_bytes`."""

    memory: torch.Tensor
    blocks: int
    spans: torch.Tensor
    """A block's pages, cut so that each program zeroes at most `span_bytes` and none is idle."""
    span_bytes: int
    unit: int

    @classmethod
    def of(
        cls, memory: torch.Tensor, starts: Numbers, page_bytes: Numbers, blocks: int
    ) -> "Layers":
        if memory.dtype != torch.uint8 or memory.dim() != 1 or not memory.is_contiguous():
            raise LaunchRefused("the memory must be contiguous uint8, of one dimension")
        start, page = one_each(starts=starts, page_bytes=page_bytes)
        order = np.argsort(start)
        start, page = start[order], page[order]
        room = np.diff(start, append=len(memory))
        if not len(start) or start[0] < 0 or (page < 1).any() or (room // page < blocks).any():
            raise LaunchRefused(f"layers of {blocks} pages must lie apart and inside the memory")
        span_bytes = tile(int(page.max()), gpu=8192, interpreter=1 << 18)
        layer, place = runs(-(-page // span_bytes))
        unit = gcd(16, *start, *page)
        spans = records([start[layer] // unit, page[layer] // unit, place], memory.device)
        return cls(memory, blocks, spans, span_bytes, unit)


def zero_layers(layers: Layers, blocks: Numbers | Indices) -> None:
    """Zero these blocks' pages in every layer, in one launch."""
    checked = Indices.of(blocks, layers.memory.device).within("block", layers.blocks)
    launch(
        zero_layers_kernel,
        (len(checked) * len(layers.spans),),
        layers.memory,
        checked,
        layers.spans,
        len(layers.spans),
        UNIT=layers.unit,
        BYTES=layers.span_bytes,
    )
