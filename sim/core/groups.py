"""The geometry of a KV cache group, once every size is decided."""

from dataclasses import dataclass

NULL_BLOCK = 0
"""The filler in a block table. It is never allocated, freed or counted."""

KINDS = ("full", "sliding", "chunked_local", "mamba", "ring")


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
    aligned: bool = False
    """Mamba's align mode: states at block boundaries are kept for the prefix cache."""
    speculative_blocks: int = 0
    layers: int = 1

    @property
    def is_attention(self) -> bool:
        return self.kind not in ("mamba", "ring")

    @property
    def page_slots(self) -> int:
        """A Mamba state covers its whole page, however many tokens a block stands for."""
        return 1 if self.kind == "mamba" else self.block_size


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def round_down(value: int, unit: int) -> int:
    return value - value % unit


def round_up(value: int, unit: int) -> int:
    return value + -value % unit
