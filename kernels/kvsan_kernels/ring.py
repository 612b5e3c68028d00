"""The ring of raw keys: compress the groups that close in a row, and only then store the row.

A ring is one page, and a raw key fills a whole slot of it.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers, one_each, records, runs
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.codecs import decode, encode, widen
from kvsan_kernels.runtime import launch, native, tile
from kvsan_kernels.write import write_kv


@triton.jit(do_not_specialize=["count"])
def compress_kernel(
    out: tl.tensor,
    pool: tl.tensor,
    keys: tl.tensor,
    groups: tl.tensor,
    count: tl.tensor,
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
    real = group < count
    block = tl.load(groups + group * 4, mask=real, other=0)
    first = tl.load(groups + group * 4 + 1, mask=real, other=0)
    row_start = tl.load(groups + group * 4 + 2, mask=real, other=0)
    row_token = tl.load(groups + group * 4 + 3, mask=real, other=0)
    mask = real & (channel < width)
    total = tl.zeros([GROUPS, CHANNELS], dtype=tl.float32)
    for member in range(RATIO):
        position = first + member
        in_ring = pool + (block * CAPACITY + position % CAPACITY) * width + channel
        in_row = keys + (row_token + position - row_start) * width + channel
        older = tl.load(in_ring, mask=mask & (position < row_start), other=0.0)
        newer = tl.load(in_row, mask=mask & (position >= row_start), other=0.0)
        total += decode(older, DTYPE, NATIVE)
        # Round the row's keys as the ring would, so that it does not matter where a row ends.
        total += decode(encode(widen(newer), DTYPE, NATIVE), DTYPE, NATIVE)
    tl.store(out + group * width + channel, total / RATIO, mask=mask)


@dataclass(frozen=True)
class RingBatch:
    """Row `i` brings `counts[i]` keys, from position `starts[i]` on, to the ring `blocks[i]`."""

    blocks: Indices
    capacity: int
    ratio: int
    groups: torch.Tensor
    """For each closing group: its ring, its first position, its row's first position and token."""
    slots: Indices
    """For each key; -1 if a later key of its row takes the slot."""

    @classmethod
    def of(
        cls, cache: Cache, blocks: Numbers, starts: Numbers, counts: Numbers, ratio: int
    ) -> "RingBatch":
        block, start, count = one_each(blocks=blocks, starts=starts, counts=counts)
        if ratio < 1 or (start < 0).any() or (count < 0).any():
            raise LaunchRefused("a ratio must be positive, and no start or count negative")
        if len(np.unique(block)) < len(block):
            raise LaunchRefused("two rows of one launch cannot share a ring")
        capacity, device = cache.block_size, cache.pool.device
        row, place = runs((start + count) // ratio - start // ratio)
        first = (start[row] // ratio + place) * ratio
        groups = records([block[row], first, start[row], (count.cumsum() - count)[row]], device)
        row, place = runs(count)
        slots = block[row] * capacity + (start[row] + place) % capacity
        kept = np.where(place >= count[row] - capacity, slots, -1)
        return cls(Indices.of(block, device), capacity, ratio, groups, Indices.of(kept, device))

    def require_fit(self, cache: Cache, keys: torch.Tensor) -> None:
        cache.require_elementwise("raw keys")
        self.blocks.within("block", len(cache.pool))
        if keys.shape[1:] != (cache.slot_elements,):
            raise LaunchRefused(f"raw keys must have {cache.slot_elements} channels")
        if len(keys) != len(self.slots.tensor) or cache.block_size != self.capacity:
            raise LaunchRefused("the batch was made for other keys, or another size of ring")


def compress_rows(cache: Cache, batch: RingBatch, keys: torch.Tensor) -> torch.Tensor:
    """The mean of each group that closes, row after row. `keys` is [token, channel]."""
    batch.require_fit(cache, keys)
    closing, width = len(batch.groups), cache.slot_elements
    out = torch.empty(closing, width, dtype=torch.float32, device=cache.pool.device)
    channels = tile(width, gpu=512, interpreter=4096)
    groups = tile(closing, gpu=1, interpreter=64)
    launch(
        compress_kernel,
        (triton.cdiv(closing, groups), triton.cdiv(width, channels)),
        out,
        cache.elements,
        cache.operand(keys),
        batch.groups,
        closing,
        width,
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        CAPACITY=cache.block_size,
        RATIO=batch.ratio,
        GROUPS=groups,
        CHANNELS=channels,
    )
    return out


def write_rows(cache: Cache, batch: RingBatch, keys: torch.Tensor) -> None:
    """Store the rows, drafts included. Nothing is ever rolled back."""
    batch.require_fit(cache, keys)
    as_latents = replace(cache, kv_heads=1, head_dim=cache.slot_elements, value_dim=1)
    write_kv(as_latents, keys[:, None], None, batch.slots)
