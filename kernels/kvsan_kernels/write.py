"""The quantising KV write."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import Cache, LaunchRefused, require_within
from kvsan_kernels.codecs import encode
from kvsan_kernels.runtime import launch, tile


@triton.jit
def write_kernel(
    pool: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    slots: tl.tensor,
    tokens: tl.tensor,
    width: tl.tensor,
    k_scale: tl.tensor,
    v_scale: tl.tensor,
    DTYPE: tl.constexpr,
    TOKENS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    slot = tl.load(slots + token, mask=token < tokens, other=-1)
    mask = (slot[:, None] >= 0) & (channel[None, :] < width)
    source = token[:, None] * width + channel[None, :]
    target = pool + slot[:, None] * 2 * width + channel[None, :]
    k = tl.load(key + source, mask=mask, other=0.0)
    v = tl.load(value + source, mask=mask, other=0.0)
    tl.store(target, encode(k / k_scale, DTYPE), mask=mask)
    tl.store(target + width, encode(v / v_scale, DTYPE), mask=mask)


def write_kv(
    cache: Cache,
    key: torch.Tensor,
    value: torch.Tensor,
    slots: torch.Tensor,
    scales: tuple[float, float] = (1.0, 1.0),
) -> None:
    """Store [token, head, channel] at `block * block_size + offset`. Slot -1 is padding."""
    shape = (len(slots), cache.kv_heads, cache.head_dim)
    if key.shape != shape or value.shape != shape:
        raise LaunchRefused(f"keys and values must have the shape {shape}")
    require_within("slot", slots, len(cache.pool) * cache.block_size, least=-1)
    width = cache.kv_heads * cache.head_dim
    channels = tile(width, gpu=128, interpreter=1024)
    tokens = tile(len(slots), gpu=8, interpreter=(1 << 17) // channels)
    launch(
        write_kernel,
        (triton.cdiv(len(slots), tokens), triton.cdiv(width, channels)),
        cache.elements,
        cache.operand(key),
        cache.operand(value),
        slots.to(cache.pool.device, torch.int64).contiguous(),
        len(slots),
        width,
        *scales,
        DTYPE=cache.dtype,
        TOKENS=tokens,
        CHANNELS=channels,
    )
