"""How attention is cut into programs on each device."""

from dataclasses import dataclass

import triton

from kvsan_kernels import runtime
from kvsan_kernels.cache import Cache

FEW_ROWS = 16
"""A request with no more rows than one tensor-core tile holds is tiled as a decode."""


@dataclass(frozen=True)
class Tiling:
    rows: int
    keys: int
    warps: int = 4
    stages: int = 1
    interior: bool = False
    """Give the tiles that need no mask a loop of their own."""
    waves: int = 4
    """Contexts are split until each processor has about this many programs."""
    prefetch: bool = False
    """Look up each tile's blocks one turn early."""


def choose(cache: Cache, rows: int, reach: int, precise: bool) -> Tiling:
    """For requests of up to `rows` rows, whose queries see up to `reach` positions."""
    if runtime.INTERPRETED:  # It pays for each tile and hardly for its size.
        rows, keys = min(max(rows, 16), 128), min(reach + 128, 2048)
        return Tiling(triton.next_power_of_2(rows), triton.next_power_of_2(keys), waves=0)
    arch, channels = runtime.device().arch, cache.value_dim or cache.head_dim
    wide = triton.next_power_of_2(triton.cdiv(channels, 128))
    if precise:
        return Tiling(16, 32, 4) if wide == 1 else Tiling(16, 16, 8)
    stages = 3 if arch.startswith("sm_") else 2
    cheap = cache.dtype == "bf16" or (cache.dtype != "nvfp4" and runtime.native(cache.dtype))
    keys = max(16, (64 if cheap else 32) // min(wide, 2))
    if wide > 2:
        return Tiling(16, keys, 8, stages, prefetch=True)
    if rows <= FEW_ROWS:
        return Tiling(16, keys, 4, stages, prefetch=True)
    return Tiling(128 if cheap else 64, keys, 8 if cheap else 4, stages, True, 1, prefetch=True)
