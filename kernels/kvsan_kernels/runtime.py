"""What differs between a GPU and Triton's interpreter: only tile sizes and warnings."""

from typing import Any

import numpy as np
import triton

INTERPRETED: bool = bool(triton.knobs.runtime.interpret)


def tile(needed: int, *, gpu: int, interpreter: int, least: int = 1) -> int:
    """A tile size. The interpreter pays for each tile and hardly for its size."""
    most = interpreter if INTERPRETED else gpu
    return max(least, min(most, int(triton.next_power_of_2(needed))))


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    # The interpreter computes in numpy, which would warn of the very NaNs that we look for.
    with np.errstate(all="ignore"):
        kernel[grid](*arguments, **constants)
