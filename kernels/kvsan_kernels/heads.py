"""Attention's operands: loading a tile of heads in any format, and multiplying two tiles.

Tensor cores multiply bf16 queries in bf16 for a bf16 or fp32 cache, and otherwise in fp16, which
holds the other formats exactly. Any other query takes three bf16 terms for each fp32 number.
"""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kvsan_kernels import runtime
from kvsan_kernels.cache import Cache
from kvsan_kernels.codecs import decode, decode_nvfp4, widen
from kvsan_kernels.runtime import steps


@dataclass(frozen=True)
class Shape:
    """What an attention kernel is compiled for."""

    dtype: str
    native: bool
    block_size: int
    slot_stride: int
    head_stride: int
    kv_heads: int
    queries_per_kv: int
    head_dim: int
    value_dim: int
    latent: bool
    channels: int
    """A power of two that covers a value."""
    tail: int
    """A power of two that covers the rest of a key, or 0. MLA's 576 channels are 512 and 64."""
    products: str
    """bf16, fp16, ieee, or bf16x6: fp32 as a sum of three bf16, multiplied in six products."""


def shape_of(cache: Cache, queries_per_kv: int, dtype: torch.dtype) -> Shape:
    value_dim = cache.value_dim or cache.head_dim
    channels = max(16, triton.next_power_of_2(value_dim))
    rest = cache.head_dim - channels
    return Shape(
        dtype=cache.dtype,
        native=runtime.native(cache.dtype),
        block_size=cache.block_size,
        slot_stride=cache.slot_stride,
        head_stride=cache.head_stride,
        kv_heads=cache.kv_heads,
        queries_per_kv=queries_per_kv,
        head_dim=cache.head_dim,
        value_dim=value_dim,
        latent=cache.value_dim > 0,
        channels=channels,
        tail=max(16, triton.next_power_of_2(rest)) if rest > 0 else 0,
        products=_products(cache.dtype, precise=dtype != torch.bfloat16),
    )


def _products(dtype: str, precise: bool) -> str:
    if not precise and dtype not in ("bf16", "fp32"):
        return "fp16"  # It holds each of these formats exactly, and fp8 reaches it in one cast.
    if runtime.INTERPRETED:
        return "ieee"  # The interpreter multiplies bf16 as if its bits were integers.
    return "bf16x6" if precise else "bf16"


@triton.jit
def load_queries(
    rows: tl.tensor, real: tl.tensor, scale: tl.tensor, SHAPE: tl.constexpr, TILING: tl.constexpr
) -> tl.tuple:
    """The queries as `score` takes them, and the factor for each row's scores."""
    scales = tl.full(real.shape, 1.0, tl.float32) * scale
    if TILING.stream > 0:
        queries = rows, real
    else:
        q = _load_channels(rows, real, 0, SHAPE.channels, SHAPE)
        tail = q
        if SHAPE.tail > 0:
            tail = _load_channels(rows, real, SHAPE.channels, SHAPE.tail, SHAPE)
        if SHAPE.products == "fp16":
            # fp16 lacks bf16's range, so a power of two brings each row's largest to about 2**14.
            q, tail = widen(q), widen(tail)
            largest = tl.maximum(tl.max(tl.abs(q), axis=1), tl.max(tl.abs(tail), axis=1))
            exponent = tl.maximum(largest.to(tl.int32, bitcast=True) >> 23 & 0xFF, 64)
            factor = ((127 + 127 + 14 - exponent) << 23).to(tl.float32, bitcast=True)[:, None]
            q, tail = (q * factor).to(tl.float16), (tail * factor).to(tl.float16)
            scales *= ((exponent - 14) << 23).to(tl.float32, bitcast=True)
        queries = q, tail
    return queries, scales


@triton.jit
def score(
    queries: tl.tuple, keys: tl.tensor, loaded: tl.tensor, SHAPE: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    """[row, key], unscaled."""
    if TILING.stream > 0:
        rows, real = queries
        scores = tl.full([TILING.rows, TILING.keys], 0.0, tl.float32)
        for first in steps(0, SHAPE.head_dim, TILING.stream):
            q = _load_channels(rows, real, first, TILING.stream, SHAPE)
            k = load_heads(keys, loaded, first, TILING.stream, SHAPE)
            scores = product(q, tl.trans(k), scores, SHAPE)
    else:
        q, tail = queries
        k = load_heads(keys, loaded, 0, SHAPE.channels, SHAPE)
        scores = product(q, tl.trans(k), None, SHAPE)
        if SHAPE.tail > 0:
            k_tail = load_heads(keys, loaded, SHAPE.channels, SHAPE.tail, SHAPE)
            scores = product(tail, tl.trans(k_tail), scores, SHAPE)
    return scores


@triton.jit
def _load_channels(
    rows: tl.tensor, real: tl.tensor, first: tl.tensor, COUNT: tl.constexpr, SHAPE: tl.constexpr
) -> tl.tensor:
    channel = first + tl.arange(0, COUNT)[None, :]
    return tl.load(rows[:, None] + channel, real[:, None] & (channel < SHAPE.head_dim), other=0.0)


@triton.jit
def load_heads(
    heads: tl.tensor,
    loaded: tl.tensor,
    first: tl.tensor,
    COUNT: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    """[key, channel] from pointers shaped [key, 1]. What is not `loaded` reads as zero."""
    if SHAPE.dtype == "nvfp4":
        run = first // 16 + tl.arange(0, COUNT // 16)[None, :]
        runs, mask = heads + run * 9, loaded & (run < SHAPE.head_dim // 16)
        scales = tl.load(runs + 8, mask=mask, other=0)
        values = decode_nvfp4(_load_bytes(runs, mask, 1), scales, SHAPE.native)
    else:
        channel = first + tl.arange(0, COUNT)[None, :]
        values = tl.load(heads + channel, mask=loaded & (channel < SHAPE.head_dim), other=0.0)
        # What needs no cast goes from memory to the tensor cores, and never through registers.
        if SHAPE.dtype != SHAPE.products:
            values = decode(values, tl.constexpr(SHAPE.dtype), SHAPE.native)
    return values


@triton.jit
def _load_bytes(runs: tl.tensor, mask: tl.tensor, STEP: tl.constexpr) -> tl.tensor:
    """Every `STEP`th of 8 bytes. Runs of 9 allow no wide load; this way one address serves all."""
    if STEP == 8:
        loaded = tl.load(runs, mask=mask, other=0)
    else:
        even, odd = _load_bytes(runs, mask, STEP * 2), _load_bytes(runs + STEP, mask, STEP * 2)
        loaded = tl.interleave(even, odd)
    return loaded


@triton.jit
def product(a: tl.tensor, b: tl.tensor, plus: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    """`a @ b + plus`, in fp32."""
    if SHAPE.products == "bf16":
        result = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), plus)
    elif SHAPE.products == "fp16":
        result = tl.dot(a.to(tl.float16), b.to(tl.float16), plus)
    else:
        result = tl.dot(a.to(tl.float32), b.to(tl.float32), plus, input_precision=SHAPE.products)
    return result
