"""The ring of raw keys: compress the groups that close in a row, and only then store the row."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import Cache, LaunchRefused, require_within
from kvsan_kernels.codecs import decode, encode, widen
from kvsan_kernels.runtime import launch, native, tile


@triton.jit
def compress_kernel(
    out: tl.tensor,
    ring: tl.tensor,
    keys: tl.tensor,
    start: tl.tensor,
    closing: tl.tensor,
    width: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    CAPACITY: tl.constexpr,
    RATIO: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    group = tl.program_id(0).to(tl.int64) * GROUPS + tl.arange(0, GROUPS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    mask = (group < closing) & (channel < width)
    total = tl.zeros([GROUPS, CHANNELS], dtype=tl.float32)
    for member in range(RATIO):
        position = (start // RATIO + group) * RATIO + member
        in_ring = ring + position % CAPACITY * width + channel
        in_row = keys + (position - start) * width + channel
        older = tl.load(in_ring, mask=mask & (position < start), other=0.0)
        newer = tl.load(in_row, mask=mask & (position >= start), other=0.0)
        # Round the row's keys as the ring would, so that it does not matter where a row ends.
        total += decode(older, DTYPE, NATIVE)
        total += decode(encode(widen(newer), DTYPE, NATIVE), DTYPE, NATIVE)
    tl.store(out + group * width + channel, total / RATIO, mask=mask)


@triton.jit
def store_kernel(
    ring: tl.tensor,
    keys: tl.tensor,
    start: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    CAPACITY: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    mask = (row < count) & (channel < width)
    key = tl.load(keys + row * width + channel, mask=mask, other=0.0)
    tl.store(
        ring + (start + row) % CAPACITY * width + channel,
        encode(widen(key), DTYPE, NATIVE),
        mask=mask,
    )


def ring_compress(
    cache: Cache, block: int, keys: torch.Tensor, start: int, ratio: int
) -> torch.Tensor:
    """The mean of each group that closes in a row of `keys`, which begins at position `start`."""
    ring, width = _ring(cache, block, keys), cache.slot_elements
    closing = (start + len(keys)) // ratio - start // ratio
    out = torch.empty(closing, width, dtype=torch.float32, device=ring.device)
    channels = tile(width, gpu=128, interpreter=4096)
    groups = tile(closing, gpu=4, interpreter=64)
    if closing:
        launch(
            compress_kernel,
            (triton.cdiv(closing, groups), triton.cdiv(width, channels)),
            out,
            ring,
            cache.operand(keys),
            start,
            closing,
            width,
            DTYPE=cache.dtype,
            NATIVE=native(cache.dtype),
            CAPACITY=cache.block_size,
            RATIO=ratio,
            GROUPS=groups,
            CHANNELS=channels,
        )
    return out


def ring_write(cache: Cache, block: int, keys: torch.Tensor, start: int) -> None:
    """Store a row, drafts included. Nothing is ever rolled back."""
    ring, width = _ring(cache, block, keys), cache.slot_elements
    kept = keys[-cache.block_size :]
    channels = tile(width, gpu=128, interpreter=4096)
    rows = tile(len(kept), gpu=4, interpreter=64)
    launch(
        store_kernel,
        (triton.cdiv(len(kept), rows), triton.cdiv(width, channels)),
        ring,
        cache.operand(kept),
        start + len(keys) - len(kept),
        len(kept),
        width,
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        CAPACITY=cache.block_size,
        ROWS=rows,
        CHANNELS=channels,
    )


def _ring(cache: Cache, block: int, keys: torch.Tensor) -> torch.Tensor:
    """A ring is one page, and a raw key fills a whole slot of it."""
    cache.require_elementwise("raw keys")
    if keys.shape[1:] != (cache.slot_elements,):
        raise LaunchRefused(f"raw keys must have {cache.slot_elements} channels")
    require_within("block", torch.tensor([block]), len(cache.pool))
    return cache.elements[block]
