"""Whole pages: loading a Mamba state, and copying one page onto another."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import Cache, require_within
from kvsan_kernels.codecs import decode
from kvsan_kernels.runtime import launch, native, tile


@triton.jit
def load_kernel(
    out: tl.tensor,
    page: tl.tensor,
    count: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    element = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    code = tl.load(page + element, mask=element < count, other=0.0)
    tl.store(out + element, decode(code, DTYPE, NATIVE), mask=element < count)


@triton.jit
def copy_kernel(
    destination: tl.tensor, source: tl.tensor, count: tl.tensor, SPAN: tl.constexpr
) -> None:
    byte = tl.program_id(0) * SPAN + tl.arange(0, SPAN)
    tl.store(destination + byte, tl.load(source + byte, mask=byte < count), mask=byte < count)


def load_state(cache: Cache, block: int) -> torch.Tensor:
    """A page, decoded to fp32."""
    cache.require_elementwise("a state")
    require_within("block", torch.tensor([block]), len(cache.pool))
    page = cache.elements[block]
    out = torch.empty(len(page), dtype=torch.float32, device=page.device)
    span = tile(len(page), gpu=1024, interpreter=1 << 17)
    grid = (triton.cdiv(len(page), span),)
    launch(
        load_kernel,
        grid,
        out,
        page,
        len(page),
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        SPAN=span,
    )
    return out


def copy_page(pool: torch.Tensor, source: int, destination: int) -> None:
    require_within("block", torch.tensor([source, destination]), len(pool))
    count = pool.shape[1]
    span = tile(count, gpu=4096, interpreter=1 << 18)
    grid = (triton.cdiv(count, span),)
    launch(copy_kernel, grid, pool[destination], pool[source], count, SPAN=span)
