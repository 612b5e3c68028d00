"""Calibration: the largest magnitude in a tensor, from which a cache's scale is chosen."""

import torch
import triton
import triton.language as tl

from kvsan_kernels.codecs import widen
from kvsan_kernels.runtime import INTERPRETED, launch, tile


@triton.jit(do_not_specialize=["count"])
def absmax_kernel(out: tl.tensor, values: tl.tensor, count: tl.tensor, SPAN: tl.constexpr) -> None:
    element = tl.program_id(0).to(tl.int64) * SPAN + tl.arange(0, SPAN)
    value = widen(tl.load(values + element, mask=element < count, other=0.0))
    # Magnitudes are ordered as their bits are, with NaN above Inf. A float maximum would drop it.
    tl.atomic_max(out, tl.max(value.to(tl.int32, bitcast=True) & 0x7FFFFFFF), sem="relaxed")


def absmax(tensor: torch.Tensor) -> float:
    """NaN if any element is; 0 for an empty tensor. On a GPU this waits for the result."""
    return float(absmax_on_device(tensor if INTERPRETED else tensor.cuda()))


def absmax_on_device(tensor: torch.Tensor) -> torch.Tensor:
    """The same as an fp32 scalar beside `tensor`, without waiting."""
    if tensor.dtype not in (torch.bfloat16, torch.float16):
        tensor = tensor.float()
    bits = torch.zeros(1, dtype=torch.int32, device=tensor.device)
    count = tensor.numel()
    span = tile(count, gpu=4096, interpreter=1 << 18, least=1024)
    launch(absmax_kernel, (triton.cdiv(count, span),), bits, tensor.contiguous(), count, SPAN=span)
    return bits.view(torch.float32)[0]
