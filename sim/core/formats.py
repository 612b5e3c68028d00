"""Number formats, and whose leftover bytes are dangerous to whom."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    bits: int
    nonfinite: int
    """A code is NaN or Inf exactly when all of these bits are set."""

    @property
    def quantised(self) -> bool:
        return self.bits < 16


FORMATS = {
    "bf16": Format(bits=16, nonfinite=0x7F80),
    "fp8": Format(bits=8, nonfinite=0x7F),  # e4m3fn
}


def can_poison(written: Format, read: Format) -> bool:
    """Can finite values stored as `written` decode to NaN or Inf as `read`?

    They can unless the bits that the reader needs set would make a stored value non-finite too.
    """
    width = max(written.bits, read.bits)
    stored = [written.nonfinite << shift for shift in range(0, width, written.bits)]
    needed = [read.nonfinite << shift for shift in range(0, width, read.bits)]
    return any(all(bits & mask != mask for mask in stored) for bits in needed)
