"""Attention's operands: loading a tile of heads in any format, and multiplying two tiles."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from kvsan_kernels import runtime
from kvsan_kernels.cache import Cache
from kvsan_kernels.codecs import decode, decode_nvfp4


@dataclass(frozen=True)
class Shape:
    """What an attention kernel is compiled for."""

    dtype: str
    native: bool
    block_size: int
    slot_stride: int
    head_stride: int
    kv_heads: int
    sharers: int
    head_dim: int
    value_dim: int
    latent: bool
    channels: int
    """A power of two that covers a value."""
    tail: int
    """A power of two that covers the rest of a key, or 0. MLA's 576 channels are 512 and 64."""
    products: str
    """bf16, or bf16x6: fp32 as a sum of three bf16, of which six products keep its precision."""


def shape_of(cache: Cache, sharers: int, dtype: torch.dtype) -> Shape:
    value_dim = cache.value_dim or cache.head_dim
    channels = max(16, triton.next_power_of_2(value_dim))
    rest = cache.head_dim - channels
    products = "bf16" if dtype == torch.bfloat16 else "bf16x6"
    return Shape(
        dtype=cache.dtype,
        native=runtime.native(cache.dtype),
        block_size=cache.block_size,
        slot_stride=cache.slot_stride,
        head_stride=cache.head_stride,
        kv_heads=cache.kv_heads,
        sharers=sharers,
        head_dim=cache.head_dim,
        value_dim=value_dim,
        latent=cache.value_dim > 0,
        channels=channels,
        tail=max(16, triton.next_power_of_2(rest)) if rest > 0 else 0,
        # The interpreter multiplies bf16 as if its bits were integers.
        products="ieee" if runtime.INTERPRETED else products,
    )


@triton.jit
def load_heads(
    heads: tl.tensor,
    loaded: tl.tensor,
    FIRST: tl.constexpr,
    COUNT: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tensor:
    """[key, channel] from pointers shaped [key, 1]. What is not `loaded` reads as zero."""
    if SHAPE.dtype == "nvfp4":
        pair = FIRST // 2 + tl.arange(0, COUNT // 2)[None, :]
        mask = loaded & (pair < SHAPE.head_dim // 2)
        pairs = tl.load(heads + pair + pair // 8, mask=mask, other=0)
        scales = tl.load(heads + pair // 8 * 9 + 8, mask=mask, other=0)
        values = decode_nvfp4(pairs, scales, SHAPE.native)
    else:
        channel = FIRST + tl.arange(0, COUNT)[None, :]
        values = tl.load(heads + channel, mask=loaded & (channel < SHAPE.head_dim), other=0.0)
        # bf16 that stays bf16 goes from memory to the tensor cores, and never through registers.
        if SHAPE.dtype != "bf16" or SHAPE.products != "bf16":
            values = decode(values, tl.constexpr(SHAPE.dtype), SHAPE.native)
    return values


@triton.jit
def product(a: tl.tensor, b: tl.tensor, plus: tl.tensor, SHAPE: tl.constexpr) -> tl.tensor:
    """`a @ b + plus`, in fp32."""
    if SHAPE.products == "bf16":
        result = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), plus)
    else:
        result = tl.dot(a.to(tl.float32), b.to(tl.float32), plus, input_precision=SHAPE.products)
    return result
