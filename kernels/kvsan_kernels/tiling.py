"""How attention is cut into programs on each device.

The tiles were chosen from the compiler's reports, and are not yet tuned by timing.
"""

from dataclasses import dataclass, field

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
    waves: int = field(default=4, compare=False, repr=False)
    """Contexts are split until each processor has about this many programs. Only the host reads
    it, so it is no part of a compiled kernel's identity."""
    interior: bool = False
    """Give the tiles that need no mask a loop of their own."""
    prefetch: bool = False
    """Look up a tile's blocks one turn early, which leaves every stage to the keys and values."""
    stream: int = 0
    """Hold no queries, but read them for each tile, this many channels at a time. The precise
    mode needs three terms for each number, and a whole head's would not fit in registers."""
    registers: int = 0
    """NVIDIA only. Left to itself, the assembler may spill a word to get down to a round count."""

    @property
    def options(self) -> dict[str, int]:
        limit = {"maxnreg": self.registers} if self.registers else {}
        return {"num_warps": self.warps, "num_stages": self.stages, **limit}


SPECIAL = {
    ("sm_90", "prefill", "bf16", 128): Tiling(128, 128, 8, 3, 1, interior=True),
}
"""Where a device can do better than the rule below: by phase, format and a key's channels."""


def choose(cache: Cache, rows: int, reach: int, precise: bool) -> Tiling:
    """For requests of up to `rows` rows, whose queries see up to `reach` positions."""
    if runtime.INTERPRETED:  # It pays for each tile and hardly for its size.
        rows, keys = min(max(rows, 16), 128), min(reach + 128, 2048)
        return Tiling(triton.next_power_of_2(rows), triton.next_power_of_2(keys), waves=0)
    arch = runtime.device().arch
    phase = "precise" if precise else "decode" if rows <= FEW_ROWS else "prefill"
    special = SPECIAL.get((arch, phase, cache.dtype, cache.head_dim))
    return special or _by_rule(cache, phase, arch)


def _by_rule(cache: Cache, phase: str, arch: str) -> Tiling:
    """Wider heads, and formats that take more decoding, get smaller tiles."""
    wide = triton.next_power_of_2(triton.cdiv(cache.value_dim or cache.head_dim, 128))
    nvidia = arch.startswith("sm_")
    most, stages = (255, 3) if nvidia else (0, 2)
    if phase == "precise":
        keys, warps = (32, 4) if wide == 1 else (16, 8)
        return Tiling(16, keys, warps, stream=32, registers=most)
    native_fp8 = nvidia and cache.dtype.startswith("fp8") and runtime.native(cache.dtype)
    cheap = native_fp8 or cache.dtype in ("bf16", "fp16")
    keys = (64 if cheap else 32) // min(wide, 2)
    if wide > 2:
        return (
            Tiling(16, keys, 8, 3, prefetch=True, registers=most) if nvidia else Tiling(16, 16, 8)
        )
    if phase == "decode":
        return Tiling(16, keys, 4, stages, prefetch=True)
    # Only these multiply queries straight from shared memory. The others hold them in registers.
    roomy = arch in ("sm_90", "sm_100")
    if wide == 2 and not (roomy and cache.dtype == "bf16"):
        return Tiling(32, 32, 8 if nvidia else 4, 2, 1, prefetch=True, registers=most)
    if cheap:
        return Tiling(128, keys if roomy else 32, 8, stages, 1, interior=True, prefetch=True)
    if nvidia:
        keys = 32 if roomy or cache.dtype == "nvfp4" else 16  # At 16, nvfp4 takes more registers.
        return Tiling(128, keys, 8, stages, 1, prefetch=True, registers=most)
    return Tiling(64, 32, 4, stages, 1, prefetch=True)
