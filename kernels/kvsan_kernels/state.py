"""Whole pages: loading Mamba states, and copying pages onto others."""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, one_each
from kvsan_kernels.cache import Cache, LaunchRefused, require_pool
from kvsan_kernels.codecs import decode
from kvsan_kernels.runtime import launch, native, tile


@triton.jit
def _entry_and_span(count: tl.tensor, SPAN: tl.constexpr) -> tl.tuple:
    """Which page this program serves, and which of its `count` items."""
    program, spans = tl.program_id(0).to(tl.int64), tl.cdiv(count, SPAN)
    return program // spans, program % spans * SPAN + tl.arange(0, SPAN)


@triton.jit
def load_kernel(
    out: tl.tensor,
    pool: tl.tensor,
    blocks: tl.tensor,
    count: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    entry, element = _entry_and_span(count, SPAN)
    code = tl.load(pool + tl.load(blocks + entry) * count + element, element < count, other=0.0)
    tl.store(out + entry * count + element, decode(code, DTYPE, NATIVE), mask=element < count)


@triton.jit
def copy_kernel(pool: tl.tensor, pairs: tl.tensor, count: tl.tensor, SPAN: tl.constexpr) -> None:
    entry, byte = _entry_and_span(count, SPAN)
    source, destination = tl.load(pairs + 2 * entry), tl.load(pairs + 2 * entry + 1)
    content = tl.load(pool + source * count + byte, mask=byte < count)
    tl.store(pool + destination * count + byte, content, mask=byte < count)


def load_states(cache: Cache, blocks: Numbers | Indices) -> torch.Tensor:
    """Pages decoded to fp32, as [block, element]."""
    cache.require_elementwise("a state")
    checked = Indices.of(blocks, cache.pool.device).within("block", len(cache.pool))
    count = cache.block_size * cache.slot_elements
    out = checked.new_empty((len(checked), count), dtype=torch.float32)
    span = tile(count, gpu=2048, interpreter=1 << 17)
    grid = (len(checked) * triton.cdiv(count, span),)
    formats = {"DTYPE": cache.dtype, "NATIVE": native(cache.dtype)}
    launch(load_kernel, grid, out, cache.elements, checked, count, SPAN=span, **formats)
    return out


def load_state(cache: Cache, block: int) -> torch.Tensor:
    return load_states(cache, [block])[0]


@dataclass(frozen=True)
class Copies:
    """Copies that can run in any order: no page is written twice, or both read and written."""

    pairs: Indices

    @classmethod
    def of(cls, sources: Numbers, destinations: Numbers, device: torch.device) -> "Copies":
        source, destination = one_each(sources=sources, destinations=destinations)
        written = destination[source != destination]
        if len(np.unique(destination)) < len(destination) or np.isin(written, source).any():
            raise LaunchRefused("these copies depend on their order, and one launch has none")
        return cls(Indices.of(np.stack([source, destination], axis=1), device, dimensions=2))


def copy_pages(pool: torch.Tensor, copies: Copies) -> None:
    require_pool(pool)
    pairs, count = copies.pairs.within("block", len(pool)), pool.shape[1]
    span = tile(count, gpu=4096, interpreter=1 << 18)
    launch(copy_kernel, (len(pairs) * triton.cdiv(count, span),), pool, pairs, count, SPAN=span)


def copy_page(pool: torch.Tensor, source: int, destination: int) -> None:
    copy_pages(pool, Copies.of([source], [destination], pool.device))
