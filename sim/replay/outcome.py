"""An outcome says how the output of a read stands to the truth."""

from enum import StrEnum
from typing import NamedTuple

import torch

TOLERANCE = 2e-4
"""An output may be off by this share of its row's RMS.

Both sides start from the same rounded K and V, so only fp32's error of about 2e-6 remains. One
wrong slot in 100,000 moves an output by about 5e-3.
"""


class Outcome(NamedTuple):
    outputs: int = 0
    nonfinite: int = 0
    wrong: int = 0
    """So many outputs are finite, but outside the tolerance."""
    refusal: str | None = None
    masked: bool = False
    """The kernel that ran loads no slot that it does not need, whatever the read's tile is."""
    error: float = float("nan")
    """The group's reads that were played with this one are off by this share of their RMS."""

    @property
    def right(self) -> bool:
        return not (self.nonfinite or self.wrong or self.refusal)


class Harmless(StrEnum):
    """For these reasons, a read with a true fault can have a right output."""

    ACROSS_A_SALT = "a hit across a salt has no numeric effect"
    NOT_OVERWRITTEN = "a block was read after its release, but nothing had overwritten it yet"
    NULL_BLOCK_KEPT = "the null block still held what was written to it"
    ROUNDED_TO_ZERO = "the format rounds most of these values to zero, right and wrong ones alike"
    WRONG_ORDER = "the right pages stand in the wrong order, which attention cannot tell"
    LENGTH = "the wrong length moves no output beyond the tolerance"
    STALE_BUT_FINITE = "the read loads masked bytes that can be NaN"
    FITS_THE_SCALE = "these keys and values happen to fit the scale in use"


def misses(got: torch.Tensor, due: torch.Tensor) -> torch.Tensor:
    """Count the non-finite and the wrong outputs for each entry of the first dimension."""
    allowed = TOLERANCE * due.square().mean(dim=-1, keepdim=True).sqrt()
    finite = got.isfinite()
    wrong = ~((got - due).abs() <= allowed) & finite  # No output matches a truth that is NaN.
    return torch.stack([(~finite).flatten(1).sum(dim=1), wrong.flatten(1).sum(dim=1)], dim=1)
