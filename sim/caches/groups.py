"""One class for each kind of cache. Each says which positions a row needs, and where they lie."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from sim.caches.codecs import LayerCache

NULL_BLOCK = 0
"""It fills the unused columns of a block table, and is never allocated, freed or counted."""

Blocks = tuple[int, ...]
Address = tuple[int, Blocks]
"""This position lies in the first slot of the first of these blocks, and later ones follow it."""


class Kind(StrEnum):
    FULL = "full"
    SLIDING = "sliding"
    CHUNKED_LOCAL = "chunked_local"
    MAMBA = "mamba"
    RING = "ring"
    ENCODER = "encoder"
    CROSS_ATTENTION = "cross_attention"


@dataclass(frozen=True, kw_only=True)
class Group:
    """A KV cache group is a set of layers that share a block table.

    All groups of a pool draw equal pages from it. Each kind overrides what differs from full
    attention.
    """

    kind: ClassVar[Kind]
    is_attention: ClassVar[bool] = True
    """Attention writes a row and then reads it. The other kinds read first."""
    is_cacheable: ClassVar[bool] = True
    """Its blocks can enter the prefix cache."""
    frees_early: ClassVar[bool] = False
    """A request gives up blocks while it still runs."""

    block_size: int
    """It counts the positions that one block stands for, which for a ring is its capacity.

    An engine that allocates single tokens has 1.
    """
    kernel_block_size: int
    """The kernel's blocks have so many slots. It must divide `block_size`, and defaults to that."""
    dtype: str
    """This is the format in which the cache is stored, by default bf16."""
    window: int = 0
    """A sliding group needs it. A position attends to so many, itself included."""
    chunk: int = 0
    """A chunked_local group needs it. A position attends from the last multiple of it."""
    compress_ratio: int = 1
    """A ring compresses so many raw keys into one."""
    aligned: bool = False
    """In Mamba's align mode, the states at block boundaries are kept for the prefix cache."""
    speculative_blocks: int = 0
    """A Mamba table has so many further blocks, for the states of drafts."""
    checkpoint_alignment: int = 0
    """A prefill kernel can store the state after any multiple of this many tokens, unless 0."""
    layers: int = 1
    """The group has so many layers, and one write or read stands for all of them."""
    mla: bool = False
    """A slot holds one latent, which serves as key and as value."""
    page_bytes: int = 0
    """This is the size of one layer's page. Here and in the next two sizes, 0 means unknown.

    It is given for all groups of a pool or for none, and must be equal in all.
    """
    state_bytes: int = 0
    """One layer's Mamba state needs this much of a page."""
    token_bytes: int = 0
    """One layer's attention needs this much for each slot."""
    caches: tuple[LayerCache, ...] = ()
    """An attention group has one for each layer, and then one for each layer's indexer.

    By default they are unscaled, and in `dtype`.
    """
    drafter: bool = False
    """It is EAGLE's cache, in which a position depends on the next token too."""
    shared_layers: int = 0
    """So many further layers read this cache, and write none."""
    table_width: int = 0
    """The worker's block table has this many columns, unless 0."""
    offset_bits: int = 64
    """A kernel computes an element's place in the pool in a signed integer of this width.

    It is checked only if `page_bytes` is known.
    """

    @property
    def page_slots(self) -> int:
        return self.block_size

    def first_needed(self, start: int) -> int:
        """Return the lowest position that a row beginning at `start` can need."""
        return 0

    def needed(self, start: int, stop: int) -> range:
        """Return the positions that the row from `start` to `stop` needs from the cache."""
        return range(self.first_needed(start), stop)

    def first_stored(self, start: int, stop: int) -> int:
        """Return the lowest position of a row that is stored."""
        return start

    def shared_length(self, common_prefix: int, length: int) -> int:
        """Return how many positions two inputs share. The longer has a prompt of `length`."""
        return common_prefix - self.drafter

    def write_address(self, table: Blocks, start: int, stop: int) -> Address:
        """Return where a worker with this block table stores a row."""
        column = start // self.block_size
        return column * self.block_size, table[column : (stop - 1) // self.block_size + 1]

    def read_address(self, table: Blocks, start: int) -> Address:
        """Return what a worker with this block table gives to the kernel that reads."""
        return 0, table

    def blocks_for(self, tokens: int) -> int:
        """Return how long a block table must be for so many tokens."""
        return -(-tokens // self.block_size) + self.speculative_blocks

    def most_blocks(self, in_flight: int, max_model_len: int) -> int:
        """Return the most blocks that a request holds, with so many of its tokens in flight."""
        return self.blocks_for(max_model_len)

    def outgrown_at(self, columns: int) -> int | None:
        """Return the first position from which no row needs so many leading columns, if any."""
        return None


class FullAttention(Group):
    """Every position attends to all before it."""

    kind = Kind.FULL


class SlidingWindow(Group):
    """Every position attends to the last `window` positions, itself included."""

    kind = Kind.SLIDING
    frees_early = True

    def first_needed(self, start: int) -> int:
        return start - self.window + 1 if start >= self.window else 0

    def most_blocks(self, in_flight: int, max_model_len: int) -> int:
        return self.blocks_for(min(self.window - 1 + in_flight, max_model_len)) + 1

    def outgrown_at(self, columns: int) -> int:
        return columns * self.block_size + self.window - 1


class ChunkedLocal(Group):
    """Every position attends from the start of its chunk."""

    kind = Kind.CHUNKED_LOCAL
    frees_early = True

    def first_needed(self, start: int) -> int:
        return start - start % self.chunk

    def most_blocks(self, in_flight: int, max_model_len: int) -> int:
        return self.blocks_for(min(self.chunk + in_flight, max_model_len))

    def outgrown_at(self, columns: int) -> int:
        return round_up(columns * self.block_size, self.chunk)


class Mamba(Group):
    """A state fills a whole page, and stands for the last position that it has absorbed.

    A row needs the state after exactly the tokens before it. kvsan's own worker keeps a whole state
    for each draft, each in a column of its own. vLLM does so only with the recurrent state. Its
    convolution state stays in the request's first column, with room for the drafts, and is read
    from an offset there. Only `--engine vllm` follows the two apart.
    """

    kind = Kind.MAMBA
    is_attention = False
    frees_early = True

    @property
    def page_slots(self) -> int:
        return 1

    def first_needed(self, start: int) -> int:
        return start - 1 if start else 0

    def needed(self, start: int, stop: int) -> range:
        return range(self.first_needed(start), start)

    def write_address(self, table: Blocks, start: int, stop: int) -> Address:
        column = (stop - 1) // self.block_size
        return stop - 1, table[column : column + 1]

    def read_address(self, table: Blocks, start: int) -> Address:
        column = self.first_needed(start) // self.block_size
        return self.first_needed(start), table[column : column + 1]

    def outgrown_at(self, columns: int) -> int:
        return columns * self.block_size + 1


class Ring(Group):
    """One block keeps the latest keys, until `compress_ratio` of them are compressed into one.

    Position `p` goes to slot `p % block_size`. A row needs the earlier keys of the first
    compression that it completes. A compressor whose windows overlap, as DeepSeek V4's does at
    ratio 4, needs twice as many keys, and is a sliding group.
    """

    kind = Kind.RING
    is_attention = False
    is_cacheable = False

    def first_needed(self, start: int) -> int:
        return round_down(start, self.compress_ratio)

    def needed(self, start: int, stop: int) -> range:
        """Only the first compression in a row can have members from before that row."""
        first = self.first_needed(start)
        return range(first, start if first + self.compress_ratio <= stop else first)

    def first_stored(self, start: int, stop: int) -> int:
        return max(start, stop - self.block_size)

    def write_address(self, table: Blocks, start: int, stop: int) -> Address:
        return self._laps(table, self.first_stored(start, stop), stop)

    def read_address(self, table: Blocks, start: int) -> Address:
        return self._laps(table, self.first_needed(start), start)

    def blocks_for(self, tokens: int) -> int:
        return 1

    def _laps(self, table: Blocks, start: int, stop: int) -> Address:
        base = round_down(start, self.block_size)
        return base, table[:1] * max(1, ceil_div(stop - base, self.block_size))


class EncoderCache(Group):
    """It holds an encoder's output for an image or a sound, which events name as a request.

    A row needs just the positions that it names. The encoder sees its whole input at once, so two
    inputs share all positions or none.
    """

    kind = Kind.ENCODER

    def first_needed(self, start: int) -> int:
        return start

    def shared_length(self, common_prefix: int, length: int) -> int:
        return length if common_prefix >= length else 0


class CrossAttention(EncoderCache):
    """It holds the keys and values of an encoder's output, and every row needs all of them."""

    kind = Kind.CROSS_ATTENTION

    def first_needed(self, start: int) -> int:
        return 0


DECODER_GROUPS: dict[str, type[Group]] = {
    group.kind: group for group in (FullAttention, SlidingWindow, ChunkedLocal, Mamba, Ring)
}
"""A scenario can have these kinds."""
GROUPS = DECODER_GROUPS | {group.kind: group for group in (EncoderCache, CrossAttention)}


def ceil_div(value: int, unit: int) -> int:
    return -(-value // unit)


def round_down(value: int, unit: int) -> int:
    return value - value % unit


def round_up(value: int, unit: int) -> int:
    return value + -value % unit
