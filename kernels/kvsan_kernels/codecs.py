"""bf16 and fp8 (e4m3fn) conversions in integer arithmetic.

Triton's own casts will not do. In the interpreter they decode fp8's NaN as 480, which hides the
stale-page fault, and round wrongly; on sm_80, e4m3fn does not compile at all.
"""

import triton
import triton.language as tl


@triton.jit
def decode(code: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """Stored bit patterns to fp32."""
    code = code.to(tl.int32)
    if DTYPE == "bf16":
        bits = code << 16
    else:
        magnitude = code & 0x7F
        # Move exponent and mantissa into place, and raise the bias from 7 to 127.
        bits = (magnitude + (120 << 3)) << 20
        subnormal = (magnitude.to(tl.float32) * (1.0 / 512)).to(tl.int32, bitcast=True)
        bits = tl.where(magnitude < 8, subnormal, bits)
        bits = tl.where(magnitude == 0x7F, 0x7FC00000, bits) | ((code >> 7) << 31)
    return bits.to(tl.float32, bitcast=True)


@triton.jit
def encode(value: tl.tensor, DTYPE: tl.constexpr) -> tl.tensor:
    """fp32 to stored bit patterns, rounding to nearest even. fp8 saturates at 448."""
    bits = value.to(tl.int32, bitcast=True)
    magnitude = bits & 0x7FFFFFFF
    is_nan = magnitude > 0x7F800000
    sign = (bits >> 31) & 1
    if DTYPE == "bf16":
        code = tl.where(is_nan, 0x7FC0, _shift_rounding(magnitude, 16)) | (sign << 15)
        stored = code.to(tl.int16)
    else:
        magnitude = tl.minimum(magnitude, 0x43E00000)
        normal = _shift_rounding(magnitude, 20) - (120 << 3)
        # At 2**14 one fp32 step is one fp8 subnormal step, so the addition does the rounding.
        shifted = magnitude.to(tl.float32, bitcast=True) + 16384.0
        subnormal = shifted.to(tl.int32, bitcast=True) & 0xF
        code = tl.where(magnitude < (121 << 23), subnormal, normal)
        stored = (tl.where(is_nan, 0x7F, code) | (sign << 7)).to(tl.uint8)
    return stored


@triton.jit
def _shift_rounding(bits: tl.tensor, DROP: tl.constexpr) -> tl.tensor:
    """Drop the low bits. A tie goes to the even neighbour, and a carry raises the exponent."""
    return (bits + ((1 << (DROP - 1)) - 1) + ((bits >> DROP) & 1)) >> DROP
