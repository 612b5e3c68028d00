"""From a block's id to its bytes: page sizes, offsets, the length to zero, and a peer's pages."""

from sim.faults.decision import COUNT, SIZE, Answer, Decision

PAGE_SIZING = Decision("page_sizing", ("kind", "own", "largest"), COUNT, "pad")
"""The bytes from one block to the next, in a group that needs `own` beside `largest`."""


@PAGE_SIZING.policy("unpadded")
def unpadded(kind: str, own: int, largest: int) -> int:
    """The layout counts on the block size to make them equal."""
    return own


@PAGE_SIZING.policy("scale-block-size")
def scale_block_size(kind: str, own: int, largest: int) -> int:
    """Smaller pages get more tokens. A state is as large for any number of them."""
    return own if kind == "mamba" else largest


@PAGE_SIZING.policy("pad")
def pad(kind: str, own: int, largest: int) -> int:
    return largest


_BITS = Answer("a whole number from 8 to 64", lambda bits: type(bits) is int and 8 <= bits <= 64)

OFFSET_BITS = Decision("offset_bits", ("kind",), _BITS, "int64")
"""The width of the signed integer in which a kernel multiplies a page's number by its stride."""


@OFFSET_BITS.policy("int32")
def int32(kind: str) -> int:
    """The type of a block table's entries."""
    return 32


@OFFSET_BITS.policy("int64")
def int64(kind: str) -> int:
    return 64


ZERO_LENGTH = Decision("zero_length", ("page_bytes", "block_stride"), COUNT, "page")
"""A block packs one page for each layer. How many bytes are cleared from each page's start?"""


@ZERO_LENGTH.policy("block-stride")
def whole_stride(page_bytes: int, block_stride: int) -> int:
    return block_stride


@ZERO_LENGTH.policy("page")
def one_page(page_bytes: int, block_stride: int) -> int:
    return page_bytes


REMOTE_PAGES = Decision("remote_pages", ("local", "remote"), SIZE, "remote-count")
"""Into how many pages is a sender's block expanded? Ours have `local`, and its own `remote`."""


@REMOTE_PAGES.policy("local-count")
def local_count(local: int, remote: int) -> int:
    return local


@REMOTE_PAGES.policy("remote-count")
def remote_count(local: int, remote: int) -> int:
    return remote
