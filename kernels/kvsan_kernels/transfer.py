"""Pages move from one pool to another, as a network card or a copy engine moves them."""

from dataclasses import dataclass

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, on_host
from kvsan_kernels.cache import LaunchRefused
from kvsan_kernels.runtime import launch, tile


@triton.jit(do_not_specialize=["count"])
def transfer_kernel(
    source: tl.tensor,
    destination: tl.tensor,
    sources: tl.tensor,
    destinations: tl.tensor,
    count: tl.tensor,
    runs: tl.tensor,
    sent_bytes: tl.tensor,
    kept_bytes: tl.tensor,
    RUNS: tl.constexpr,
    BYTES: tl.constexpr,
) -> None:
    spans = tl.cdiv(kept_bytes, BYTES)
    entry = (tl.program_id(0) // spans).to(tl.int64) * RUNS + tl.arange(0, RUNS)[:, None]
    byte = (tl.program_id(0) % spans).to(tl.int64) * BYTES + tl.arange(0, BYTES)[None, :]
    pair, run = entry // runs, entry % runs
    theirs = tl.load(sources + pair, mask=pair < count, other=-1)
    ours = tl.load(destinations + pair, mask=pair < count, other=0)
    real = (pair < count) & (byte < kept_bytes)
    sent = source + (theirs * runs + run) * sent_bytes + byte
    content = tl.load(sent, mask=real & (theirs >= 0), other=0)
    tl.store(destination + (ours * runs + run) * kept_bytes + byte, content, mask=real)


@dataclass(frozen=True)
class Pairs:
    """Each source page goes to the destination beside it. Source -1 is a page of zeros."""

    sources: Indices
    destinations: Indices

    @classmethod
    def of(cls, sources: Numbers, destinations: Numbers, device: torch.device) -> "Pairs":
        theirs, ours = on_host(sources), on_host(destinations)
        if len(theirs) != len(ours):
            raise LaunchRefused(f"{len(theirs)} source pages do not pair with {len(ours)}")
        if len(np.unique(ours)) < len(ours):
            raise LaunchRefused("a page is the destination of two, and one launch has no order")
        return cls(Indices.of(theirs, device), Indices.of(ours, device))


def transfer_pages(source: torch.Tensor, destination: torch.Tensor, pairs: Pairs) -> None:
    """The pools are uint8, shaped [page, run, byte].

    The sender's runs may be longer, as when it holds more heads. The start of each is taken.
    """
    for pool in (source, destination):
        if pool.dtype != torch.uint8 or pool.dim() != 3 or not pool.is_contiguous():
            raise LaunchRefused("a pool must be contiguous uint8, shaped [page, run, byte]")
    (_, runs, kept_bytes), sent_bytes = destination.shape, source.shape[2]
    if source.shape[1] != runs or sent_bytes < kept_bytes:
        raise LaunchRefused("the sender's pages do not cover the receiver's")
    sources = pairs.sources.within("page", len(source), least=-1)
    destinations = pairs.destinations.within("page", len(destination))
    span = tile(kept_bytes, gpu=4096, interpreter=1 << 17)
    some = tile(len(sources) * runs, gpu=4096 // span, interpreter=(1 << 17) // span)
    launch(
        transfer_kernel,
        (triton.cdiv(len(sources) * runs, some) * triton.cdiv(kept_bytes, span),),
        source,
        destination,
        sources,
        destinations,
        len(sources),
        runs,
        sent_bytes,
        kept_bytes,
        RUNS=some,
        BYTES=span,
    )
