"""Cache formats, by way of torch's own casts."""

import torch

DTYPES = {"bf16": torch.bfloat16, "fp8": torch.float8_e4m3fn}


def encode(values: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    """The bytes that a cache stores. fp8 saturates, as a GPU's cast does."""
    scaled = values.to(torch.float32) / scale
    if dtype == "fp8":
        limit = torch.finfo(DTYPES[dtype]).max
        scaled = scaled.clamp(-limit, limit)
    return scaled.to(DTYPES[dtype]).view(torch.uint8)


def decode(raw: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    return raw.contiguous().view(DTYPES[dtype]).to(torch.float32) * scale


def round_trip(values: torch.Tensor, dtype: str, scale: float = 1.0) -> torch.Tensor:
    """What comes back from a cache that nothing has disturbed."""
    return decode(encode(values, dtype, scale), dtype, scale)
