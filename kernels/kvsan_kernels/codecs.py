"""Every cache format, to and from fp32.

Triton's own casts serve only where a GPU has them (`NATIVE`). The interpreter decodes fp8's NaN as
480, which hides the stale-page fault, and rounds wrongly; on sm_80, e4m3fn does not compile at
all. There the conversions are integer arithmetic.
"""

import triton
import triton.language as tl


@triton.jit
def decode(code: tl.tensor, DTYPE: tl.constexpr, NATIVE: tl.constexpr) -> tl.tensor:
    """Stored elements to fp32. NaN and Inf codes give NaN and Inf."""
    if DTYPE == "fp8_e5m2":  # The upper half of an fp16.
        value = (code.to(tl.uint16) << 8).to(tl.float16, bitcast=True)
    elif DTYPE == "fp8" and NATIVE:
        value = code.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    elif DTYPE == "fp8":
        value = tl.where((code & 0x7F) == 0x7F, float("nan"), _decode_small(code, 4, 3, 7))
    elif DTYPE == "fp8_e4m3fnuz" and NATIVE:
        value = code.to(tl.float8e4b8, bitcast=True).to(tl.float32)
    elif DTYPE == "fp8_e4m3fnuz":
        value = tl.where(code == 0x80, float("nan"), _decode_small(code, 4, 3, 8))
    else:
        value = code
    return widen(value)


@triton.jit
def encode(value: tl.tensor, DTYPE: tl.constexpr, NATIVE: tl.constexpr) -> tl.tensor:
    """fp32 to stored elements: saturate, then round to nearest even. int8 stores NaN as 0."""
    is_nan = value != value
    if DTYPE == "fp32":
        code = _saturate(value, 3.4028234663852886e38)
    elif DTYPE == "bf16" and NATIVE:
        code = _saturate(value, 3.3895313892515355e38).to(tl.bfloat16)
    elif DTYPE == "bf16":
        bits = _saturate(value, 3.3895313892515355e38).to(tl.int32, bitcast=True)
        bits = tl.where(is_nan, 0x7FC0, _shift_rounding(bits, 16))
        code = bits.to(tl.int16).to(tl.bfloat16, bitcast=True)
    elif DTYPE == "fp16":
        code = _saturate(value, 65504.0).to(tl.float16)
    elif DTYPE == "int8":
        # At 1.5 * 2**23 one fp32 step is 1, so the addition does the rounding.
        shifted = _saturate(value, 127.0) + 12582912.0
        code = tl.where(is_nan, 0, shifted.to(tl.int32, bitcast=True)).to(tl.int8)
    elif DTYPE == "fp8" and NATIVE:
        code = _saturate(value, 448.0).to(tl.float8e4nv).to(tl.uint8, bitcast=True)
    elif DTYPE == "fp8":
        code = tl.where(is_nan, 0x7F, _encode_small(value, 4, 3, 7, 448.0)).to(tl.uint8)
    elif DTYPE == "fp8_e5m2" and NATIVE:
        code = _saturate(value, 57344.0).to(tl.float8e5).to(tl.uint8, bitcast=True)
    elif DTYPE == "fp8_e5m2":
        code = tl.where(is_nan, 0x7F, _encode_small(value, 5, 2, 15, 57344.0)).to(tl.uint8)
    elif DTYPE == "fp8_e4m3fnuz" and NATIVE:
        code = _saturate(value, 240.0).to(tl.float8e4b8).to(tl.uint8, bitcast=True)
    else:  # e4m3fnuz has no negative zero: that code is its NaN.
        bits = _encode_small(value, 4, 3, 8, 240.0)
        code = tl.where(is_nan, 0x80, tl.where(bits == 0x80, 0, bits)).to(tl.uint8)
    return code


@triton.jit
def decode_nvfp4(pairs: tl.tensor, block_scale: tl.tensor, NATIVE: tl.constexpr) -> tl.tensor:
    """[row, pair] bytes and [row, block] scales, to [row, channel]. Low halves come first."""
    codes = tl.interleave(pairs & 0xF, pairs >> 4)
    blocks = tl.reshape(_decode_small(codes, 2, 1, 1), [codes.shape[0], codes.shape[1] // 16, 16])
    return tl.reshape(blocks * decode(block_scale, "fp8", NATIVE)[:, :, None], codes.shape)


@triton.jit
def encode_nvfp4(value: tl.tensor, NATIVE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """[block, 16] to [block, 8] pairs and [block] scales. One NaN makes its whole block NaN."""
    is_nan = value != value
    largest = tl.max(tl.where(is_nan, 0.0, tl.abs(value)), axis=1)
    block_scale = encode(tl.div_rn(largest, 6.0), "fp8", NATIVE)
    block_scale = tl.where(tl.max(is_nan.to(tl.int32), axis=1) > 0, 0x7F, block_scale).to(tl.uint8)
    scale = decode(block_scale, "fp8", NATIVE)[:, None]
    codes = _encode_small(tl.where(scale > 0, tl.div_rn(value, scale), 0.0), 2, 1, 1, 6.0)
    even, odd = tl.split(tl.reshape(codes, [value.shape[0], 8, 2]))
    return (even | (odd << 4)).to(tl.uint8), block_scale


@triton.jit
def widen(value: tl.tensor) -> tl.tensor:
    """To fp32. The interpreter's own cast corrupts bf16's subnormals."""
    if value.dtype == tl.bfloat16:
        value = (value.to(tl.int16, bitcast=True).to(tl.int32) << 16).to(tl.float32, bitcast=True)
    return value.to(tl.float32)


@triton.jit
def _saturate(value: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """A clamp that keeps NaN under every version of Triton."""
    return tl.where(value > LARGEST, LARGEST, tl.where(value < -LARGEST, -LARGEST, value))


@triton.jit
def _decode_small(
    code: tl.tensor, EXPONENT: tl.constexpr, MANTISSA: tl.constexpr, BIAS: tl.constexpr
) -> tl.tensor:
    """A small float with these numbers of bits, as if all of its codes were finite."""
    wide = code.to(tl.int32)
    magnitude, sign = wide & ((1 << (EXPONENT + MANTISSA)) - 1), wide >> (EXPONENT + MANTISSA)
    # In an fp16, the same bits are the same number under another bias, subnormals included.
    half = (magnitude << (10 - MANTISSA) | sign << 15).to(tl.int16).to(tl.float16, bitcast=True)
    return half.to(tl.float32) * (1 << (15 - BIAS))


@triton.jit
def _encode_small(
    value: tl.tensor,
    EXPONENT: tl.constexpr,
    MANTISSA: tl.constexpr,
    BIAS: tl.constexpr,
    LARGEST: tl.constexpr,
) -> tl.tensor:
    bits = _saturate(value, LARGEST).to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    normal = _shift_rounding(magnitude, 23 - MANTISSA) - ((127 - BIAS) << MANTISSA)
    # At this power of two one fp32 step is one subnormal step, so the addition does the rounding.
    shifted = magnitude.to(tl.float32, bitcast=True) + 1.0 * (1 << (24 - BIAS - MANTISSA))
    subnormal = shifted.to(tl.int32, bitcast=True) & 0xF
    code = tl.where(magnitude < ((128 - BIAS) << 23), subnormal, normal)
    return code | (((bits >> 31) & 1) << (EXPONENT + MANTISSA))


@triton.jit
def _shift_rounding(bits: tl.tensor, DROP: tl.constexpr) -> tl.tensor:
    """Drop the low bits. A tie goes to the even neighbour, and a carry raises the exponent."""
    return (bits + ((1 << (DROP - 1)) - 1) + ((bits >> DROP) & 1)) >> DROP
