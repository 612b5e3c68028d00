"""The geometry of a KV cache group, once every size is decided."""

from dataclasses import dataclass

NULL_BLOCK = 0
"""The filler in a block table. It is never allocated, freed or counted."""

KINDS = ("full", "sliding", "chunked_local", "ring")


@dataclass(frozen=True, slots=True)
class Group:
    """Layers that share a block table. All groups draw equal pages from one pool."""

    kind: str
    block_size: int
    """Slots in a manager block; for a ring, its capacity."""
    kernel_block_size: int
    dtype: str
    window: int = 0
    chunk: int = 0
    compress_ratio: int = 1
    layers: int = 1


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def round_down(value: int, unit: int) -> int:
    return value - value % unit


def round_up(value: int, unit: int) -> int:
    return value + -value % unit
