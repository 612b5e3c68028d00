"""The quantising KV write."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Indices, Numbers
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.codecs import encode, encode_nvfp4, widen
from kvsan_kernels.runtime import launch, native, tile


@triton.jit
def _store(
    target: tl.tensor,
    source: tl.tensor,
    real: tl.tensor,
    scale: tl.tensor,
    WIDTH: tl.constexpr,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """`target` and `source` point at each token's first channel."""
    first = tl.program_id(1) * CHANNELS
    channel = first + tl.arange(0, CHANNELS)[None, :]
    mask = real & (channel < WIDTH)
    # A GPU's plain division is approximate, and would now and then round to another code.
    scaled = tl.div_rn(widen(tl.load(source + channel, mask=mask, other=0.0)), scale)
    if DTYPE == "nvfp4":
        pairs, scales = encode_nvfp4(tl.reshape(scaled, [scaled.numel // 16, 16]), NATIVE)
        pair = first // 2 + tl.arange(0, CHANNELS // 2)[None, :]
        run = first // 16 + tl.arange(0, CHANNELS // 16)[None, :]
        pairs = tl.reshape(pairs, [real.shape[0], CHANNELS // 2])
        scales = tl.reshape(scales, [real.shape[0], CHANNELS // 16])
        tl.store(target + pair + pair // 8, pairs, mask=real & (pair < WIDTH // 2))
        tl.store(target + run * 9 + 8, scales, mask=real & (run < WIDTH // 16))
    else:
        tl.store(target + channel, encode(scaled, DTYPE, NATIVE), mask=mask)


@triton.jit(do_not_specialize=["tokens"])
def write_kernel(
    pool: tl.tensor,
    key: tl.tensor,
    value: tl.tensor,
    slots: tl.tensor,
    tokens: tl.tensor,
    k_scale: tl.tensor,
    v_scale: tl.tensor,
    WIDTH: tl.constexpr,
    SLOT_STRIDE: tl.constexpr,
    LATENT: tl.constexpr,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    TOKENS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64) * TOKENS + tl.arange(0, TOKENS)[:, None]
    slot = tl.load(slots + token, mask=token < tokens, other=-1)
    target, real = pool + slot * SLOT_STRIDE, slot >= 0
    _store(target, key + token * WIDTH, real, k_scale, WIDTH, DTYPE, NATIVE, CHANNELS)
    if not LATENT:
        target += SLOT_STRIDE // 2
        _store(target, value + token * WIDTH, real, v_scale, WIDTH, DTYPE, NATIVE, CHANNELS)


def write_kv(
    cache: Cache,
    key: torch.Tensor,
    value: torch.Tensor | None,
    slots: Numbers | Indices,
    scales: tuple[float, float] = (1.0, 1.0),
) -> None:
    """Store [token, head, channel] at `block * block_size + offset`. Slot -1 is padding.

    On a GPU, two tokens for one slot race.
    An MLA cache takes its latent as `key`, no `value`, and only the first scale.
    """
    slots = Indices.of(slots, cache.pool.device).within("slot", cache.slots, least=-1)
    require_rows(cache, key, value, len(slots))
    width = cache.kv_heads * cache.head_dim
    channels = tile(width, gpu=1024, interpreter=1024, least=16)
    tokens = tile(len(slots), gpu=1, interpreter=(1 << 17) // channels)
    key = cache.operand(key)
    launch(
        write_kernel,
        (triton.cdiv(len(slots), tokens), triton.cdiv(width, channels)),
        cache.elements,
        key,
        key if value is None else cache.operand(value),
        slots,
        len(slots),
        *map(float, scales),
        WIDTH=width,
        SLOT_STRIDE=cache.slot_stride,
        LATENT=value is None,
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        TOKENS=tokens,
        CHANNELS=channels,
    )


def require_rows(cache: Cache, key: torch.Tensor, value: torch.Tensor | None, tokens: int) -> None:
    if (value is None) != bool(cache.value_dim):
        raise LaunchRefused("an MLA cache takes a latent and no value; any other takes both")
    shape = (tokens, cache.kv_heads, cache.head_dim)
    if key.shape != shape or (value is not None and value.shape != shape):
        raise LaunchRefused(f"keys and values must have the shape {shape}")
