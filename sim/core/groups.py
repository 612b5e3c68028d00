"""The geometry of a KV cache group, once every size is decided."""

from dataclasses import dataclass

from sim.core.codecs import LayerCache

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
    """The format in which it is stored."""
    window: int = 0
    chunk: int = 0
    compress_ratio: int = 1
    aligned: bool = False
    """Mamba's align mode: states at block boundaries are kept for the prefix cache."""
    speculative_blocks: int = 0
    checkpoint_alignment: int = 0
    """A prefill kernel can store the state after any multiple of this many tokens; 0 if none."""
    layers: int = 1
    mla: bool = False
    """A slot holds one latent, which serves as key and as value."""
    page_bytes: int = 0
    """Of one layer. It is the same for every group of a pool; 0 if unknown."""
    state_bytes: int = 0
    """What one layer's Mamba state needs of a page; 0 if unknown."""
    token_bytes: int = 0
    """What one layer's attention needs for each slot; 0 if unknown."""
    caches: tuple[LayerCache, ...] = ()
    """For attention: one for each layer, and then one for each layer's indexer."""
    drafter: bool = False
    """It is EAGLE's cache, in which a position depends on the next token too."""
    shared_layers: int = 0
    """Further layers that read this cache, and write none."""
    table_width: int = 0
    """The columns of the worker's block table; 0 if unknown."""
    offset_bits: int = 64
    """Of the signed integer in which a kernel computes an element's place in the pool."""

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
