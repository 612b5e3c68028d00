"""Whole pages are copied onto others, as for copy on write and for Mamba states."""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, one_each
from kvsan_kernels.cache import LaunchRefused, require_pool
from kvsan_kernels.runtime import launch, tile


@triton.jit
def copy_kernel(pool: tl.tensor, pairs: tl.tensor, count: tl.tensor, SPAN: tl.constexpr) -> None:
    program, spans = tl.program_id(0).to(tl.int64), tl.cdiv(count, SPAN)
    entry, byte = program // spans, program % spans * SPAN + tl.arange(0, SPAN)
    source, destination = tl.load(pairs + 2 * entry), tl.load(pairs + 2 * entry + 1)
    content = tl.load(pool + source * count + byte, mask=byte < count)
    tl.store(pool + destination * count + byte, content, mask=byte < count)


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
