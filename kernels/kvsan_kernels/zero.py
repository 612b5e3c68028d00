"""Page zeroing."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import require_within
from kvsan_kernels.runtime import launch, tile


@triton.jit
def zero_kernel(
    pool: tl.tensor,
    blocks: tl.tensor,
    count: tl.tensor,
    page_bytes: tl.tensor,
    PAGES: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    entry = tl.program_id(0) * PAGES + tl.arange(0, PAGES)
    byte = tl.program_id(1) * BYTES + tl.arange(0, BYTES)
    block = tl.load(blocks + entry, mask=entry < count, other=0)
    mask = (entry[:, None] < count) & (byte[None, :] < page_bytes)
    zeros = tl.zeros([PAGES, BYTES], dtype=tl.uint8)
    tl.store(pool + block[:, None] * page_bytes + byte[None, :], zeros, mask=mask)


def zero_pages(pool: torch.Tensor, blocks: torch.Tensor) -> None:
    """`pool` is uint8, shaped [block, byte]."""
    require_within("block", blocks, len(pool))
    page_bytes = pool.shape[1]
    span = tile(page_bytes, gpu=4096, interpreter=1 << 18)
    pages = tile(len(blocks), gpu=1, interpreter=(1 << 18) // span)
    launch(
        zero_kernel,
        (triton.cdiv(len(blocks), pages), triton.cdiv(page_bytes, span)),
        pool,
        blocks.to(pool.device, torch.int64).contiguous(),
        len(blocks),
        page_bytes,
        PAGES=pages,
        BYTES=span,
    )
