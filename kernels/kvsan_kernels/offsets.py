"""Where each page ends, as a kernel with narrow integers works it out."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import LaunchRefused
from kvsan_kernels.runtime import launch, tile


@triton.jit(do_not_specialize=["blocks", "elements"])
def offsets_kernel(
    out: tl.tensor, blocks: tl.tensor, elements: tl.tensor, BITS: tl.constexpr, SPAN: tl.constexpr
) -> None:
    block = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    if BITS == 32:  # What a table of int32 gives by itself, unless the kernel widens it.
        offset = ((block + 1) * elements.to(tl.int32) - 1).to(tl.int64)
    else:
        offset = ((block.to(tl.int64) + 1) * elements - 1) << (64 - BITS) >> (64 - BITS)
    tl.store(out + block, offset, mask=block < blocks)


def last_offsets(blocks: int, elements: int, bits: int, place: str) -> torch.Tensor:
    """Of each page's last element, in a signed integer of `bits`. No page is touched."""
    if not (2 <= bits <= 64 and 0 < blocks <= 1 << 30 and elements > 0):
        raise LaunchRefused("offsets need 2 to 64 bits, 1 to 2**30 pages, and an element in each")
    out = torch.empty(blocks, dtype=torch.int64, device=place)
    span = tile(blocks, gpu=1024, interpreter=1 << 18)
    launch(
        offsets_kernel, (triton.cdiv(blocks, span),), out, blocks, elements, BITS=bits, SPAN=span
    )
    return out
