"""Number formats differ in width, in range, and in whose leftover bytes are dangerous to them.

That danger is derived from the values that each byte can take. Stored values are taken to be finite
and below 2**64. Some pairs are dangerous only once values fill the format, as scaled ones do: fp8
read as fp16 needs 384 or more.

fp8 is e4m3fn, and vLLM's and torch's spellings, such as fp8_e4m3 and bfloat16, are taken too. int8
is symmetric, so it never stores -128. nvfp4 has one e4m3fn scale for every 16 values. kvsan keeps
each scale beside its values, whereas vLLM stores all of a page's key data and then its key scales,
and its values likewise.
"""

from dataclasses import dataclass
from functools import cache
from math import lcm

Bytes = frozenset[int]

_ANY: Bytes = frozenset(range(256))


@dataclass(frozen=True)
class Format:
    """A format repeats in *units* of a few bytes. These are described lowest byte first."""

    stored: tuple[Bytes, ...]
    """What each byte of a unit can be, for values that a model produces."""
    nonfinite: tuple[Bytes, ...]
    """A unit decodes to NaN or Inf when every byte of it is among these."""
    largest: float
    """The largest magnitude, at a scale of 1."""
    smallest: float
    """The smallest above zero."""
    unit_elements: int = 1

    @property
    def bits(self) -> float:
        return 8 * len(self.stored) / self.unit_elements

    @property
    def quantised(self) -> bool:
        """Only these are stored under a scale."""
        return self.bits < 16

    def bytes_of(self, elements: int) -> int:
        return -(-elements // self.unit_elements) * len(self.stored)


def _signed(low: int, high: int) -> Bytes:
    """Bytes of either sign whose other seven bits lie from `low` to `high`."""
    return frozenset(byte for byte in _ANY if low <= byte & 0x7F <= high)


_TOP_BIT = frozenset(range(0x80, 0x100))
_ALL_ONES = _signed(0x7F, 0x7F)
_FIVE_ONES = _signed(0x7C, 0x7F)
_MINUS_ZERO = frozenset({0x80})
# Keys and values stay below 2**64. Without a bound, bf16 beyond 2**121 would count as an fp16 Inf.
_WIDE_EXPONENT = _signed(0, 0x5F)

FORMATS = {
    "bf16": Format((_ANY, _WIDE_EXPONENT), (_TOP_BIT, _ALL_ONES), 3.38e38, 2**-133),
    "fp16": Format((_ANY, _ANY - _FIVE_ONES), (_ANY, _FIVE_ONES), 65504, 2**-24),
    "fp32": Format(
        (_ANY, _ANY, _ANY, _WIDE_EXPONENT), (_ANY, _ANY, _TOP_BIT, _ALL_ONES), 3.4e38, 2**-149
    ),
    "fp8": Format((_ANY - _ALL_ONES,), (_ALL_ONES,), 448, 2**-9),
    "fp8_e5m2": Format((_ANY - _FIVE_ONES,), (_FIVE_ONES,), 57344, 2**-16),
    "fp8_e4m3fnuz": Format((_ANY - _MINUS_ZERO,), (_MINUS_ZERO,), 240, 2**-10),
    "int8": Format((_ANY - _MINUS_ZERO,), (frozenset(),), 127, 1),
    # Sixteen e2m1 values of at most 6, and their e4m3fn scale, which is never negative.
    "nvfp4": Format(
        (*[_ANY] * 8, frozenset(range(0x7F))), (*[_ANY] * 8, _ALL_ONES), 6 * 448, 2**-10, 16
    ),
}

ALIASES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "float32": "fp32",
    "e4m3": "fp8",
    "e4m3fn": "fp8",
    "e5m2": "fp8_e5m2",
    "e4m3fnuz": "fp8_e4m3fnuz",
}


def canonical(name: str) -> str:
    """kvsan's name for a format as vLLM or torch spells it. Any other word comes back as it is."""
    word = name.lower().replace("-", "_")
    word = ALIASES.get(word.removeprefix("fp8_").removeprefix("float8_"), word)
    return word if word in FORMATS else name


@cache
def can_poison(written: Format, read: Format) -> bool:
    """Can values stored as `written` decode to NaN or Inf as `read`? Both begin at byte 0."""
    period = lcm(len(written.stored), len(read.nonfinite))
    return any(
        all(
            written.stored[(start + offset) % len(written.stored)] & harmful
            for offset, harmful in enumerate(read.nonfinite)
        )
        for start in range(0, period, len(read.nonfinite))
    )
