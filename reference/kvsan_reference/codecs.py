"""Cache formats, by way of torch's own casts. Channels are the last dimension."""

import torch

DTYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.float8_e4m3fn,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
    "int8": torch.int8,
}
"""The formats that store each element by itself."""

FORMATS = (*DTYPES, "nvfp4")

E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
"""nvfp4's magnitudes, by code. Bit 3 is the sign."""


def largest(dtype: str) -> float:
    """The magnitude at which a format saturates, under a scale of 1."""
    if dtype == "nvfp4":
        return E2M1[-1] * largest("fp8")
    return 127.0 if dtype == "int8" else torch.finfo(DTYPES[dtype]).max


def stored_bytes(channels: int, dtype: str) -> int:
    return channels // 16 * 9 if dtype == "nvfp4" else channels * DTYPES[dtype].itemsize


def encode(values: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    """The bytes that a cache stores: saturated, and rounded to nearest even. int8's NaN is 0."""
    scaled = _divide(values.to(torch.float32), scale).clamp(-largest(dtype), largest(dtype))
    if dtype == "nvfp4":
        return _encode_nvfp4(scaled)
    if dtype == "int8":
        scaled = scaled.nan_to_num(0.0).round()
    return scaled.to(DTYPES[dtype]).contiguous().view(torch.uint8)


def decode(raw: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    if dtype == "nvfp4":
        return _decode_nvfp4(raw) * scale
    return raw.contiguous().view(DTYPES[dtype]).to(torch.float32) * scale


def round_trip(values: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    """What comes back from a cache that nothing has disturbed."""
    return decode(encode(values, dtype, scale), dtype, scale)


def _divide(values: torch.Tensor, divisor: float) -> torch.Tensor:
    """On a GPU, torch would multiply by a plain number's reciprocal, which rounds otherwise."""
    return values / values.new_tensor([divisor])


def _encode_nvfp4(values: torch.Tensor) -> torch.Tensor:
    """16 channels become 8 bytes of pairs, low half first, and then their e4m3fn scale."""
    if values.shape[-1] % 16:
        raise ValueError(f"nvfp4 needs a multiple of 16 channels, not {values.shape[-1]}")
    blocks = torch.unflatten(values, -1, (-1, 16))
    # A NaN element makes the scale NaN, and with it the whole block.
    scale_code = encode(_divide(blocks.abs().amax(dim=-1, keepdim=True), E2M1[-1]), "fp8") & 0x7F
    scale = decode(scale_code, "fp8")
    scaled = torch.where(scale > 0, blocks / scale, 0.0)
    magnitude, codes = scaled.abs(), scaled.signbit().to(torch.uint8) << 3
    for upper in range(1, len(E2M1)):
        middle = (E2M1[upper - 1] + E2M1[upper]) / 2
        codes += magnitude > middle if upper % 2 else magnitude >= middle
    return torch.cat([codes[..., 0::2] | codes[..., 1::2] << 4, scale_code], dim=-1).flatten(-2)


def _decode_nvfp4(raw: torch.Tensor) -> torch.Tensor:
    pairs, scale_code = torch.split(torch.unflatten(raw, -1, (-1, 9)), [8, 1], dim=-1)
    codes = torch.stack([pairs & 0xF, pairs >> 4], dim=-1).flatten(-2)
    numbers = torch.tensor([*E2M1, *(-number for number in E2M1)], device=raw.device)
    return (numbers[codes.long()] * decode(scale_code, "fp8")).flatten(-2)
