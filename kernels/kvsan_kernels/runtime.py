"""What differs between one GPU, another, and Triton's interpreter."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

INTERPRETED: bool = bool(triton.knobs.runtime.interpret)


class Device(NamedTuple):
    arch: str
    """Such as sm_90 or gfx942; or interpreter."""
    processors: int

    def casts(self, dtype: str) -> bool:
        """Whether the hardware converts to and from this format."""
        if self.arch.startswith("sm_") and dtype in ("fp8", "fp8_e5m2", "nvfp4"):
            return int(self.arch[3:]) >= 90  # sm_89 rounds twice, by way of fp16.
        if dtype == "fp8_e4m3fnuz":
            return self.arch == "gfx942"
        return dtype == "bf16" and self.arch != "interpreter"


@cache
def device() -> Device:
    if INTERPRETED:
        return Device("interpreter", 1)
    target = triton.runtime.driver.active.get_current_target()
    arch = f"sm_{target.arch}" if target.backend == "cuda" else target.arch
    return Device(arch, torch.cuda.get_device_properties().multi_processor_count)


def native(dtype: str) -> bool:
    return device().casts(dtype)


def tile(needed: int, *, gpu: int, interpreter: int, least: int = 1) -> int:
    """A tile size. The interpreter pays for each tile and hardly for its size."""
    most = interpreter if INTERPRETED else gpu
    return max(least, min(most, int(triton.next_power_of_2(needed))))


def _interpreted_steps(*bounds: Any) -> range:
    return range(*(n.handle.data.item() if isinstance(n, tl.tensor) else int(n) for n in bounds))


steps = _interpreted_steps if INTERPRETED else tl.range
"""`range` for a kernel. Triton 3.6 cannot interpret one whose bounds are known only at run time,
and no version overlaps the loads of a `while` loop with its arithmetic."""


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if 0 in grid:
        return
    # The interpreter computes in numpy, which would warn of the very NaNs that we look for.
    # Triton 3.9 warns unless it is told whether to fuse multiplications with additions.
    with np.errstate(all="ignore"):
        kernel[grid](*arguments, **constants, enable_fp_fusion=True)
