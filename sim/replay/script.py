"""A script: what the kernels are to do, in order, on pools of zeros."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from sim.caches.codecs import Codecs
from sim.caches.groups import Group, SlidingWindow, ceil_div, round_down, round_up
from sim.trace.ops import DEVICE, NO_STATE, Access, Copy, Read, StateRead, StateWrite
from sim.trace.request import Request

QUERIES_AT_ONCE = 64


class Piece(NamedTuple):
    """The part of a write that lands in one page."""

    request: Request
    group: int
    block: int
    start: int
    stop: int
    rejected_from: int
    codecs: Codecs = ()


class Store(NamedTuple):
    """Pieces of one group, written by one launch."""

    pieces: list[Piece]
    pool: str = DEVICE


class Blank(NamedTuple):
    """A share of a page that holds no content: zeros, or junk that is NaN in every format."""

    low: Fraction = Fraction(0)
    high: Fraction = Fraction(1)
    junk: bool = False


ZEROS = Blank()


class Wipe(NamedTuple):
    blocks: list[int]
    pool: str = DEVICE
    blank: Blank = ZEROS


class Move(NamedTuple):
    """Pages of `unit` slots enter `pool`, numbered as in a `Transfer`. The lists pair up."""

    group: int
    unit: int
    source_pool: str
    pool: str
    sources: list[int]
    destinations: list[int]


class Probe(NamedTuple):
    """A read whose output is compared with the truth."""

    read: Read | StateRead
    predicted: str | None
    """The kind of finding that the sanitizer gave it. Only the verdict looks at this."""
    cache: int | None = None
    """Which of the group's caches that finding concerns, if only one."""
    excuse: str | None = None
    """It says why the output may be right in spite of the finding, if the evidence bears it out."""
    pool: str = DEVICE
    window: int = 0
    """For a read that the cross-check makes up: it sees this many positions, and no others."""


Action = Store | Wipe | Copy | Move | Probe
"""A `Copy` is within the device's pool."""
Script = list[Action]


def split_by_page(op: Access, group: Group) -> Iterator[Piece]:
    """What lies past the table has no address, and is left out."""
    if isinstance(op, StateWrite):
        # A state is a page of one slot, which holds the content of the state's last position.
        for length, block in enumerate(op.table[op.column :][: op.drafts + 1], op.stop - op.drafts):
            yield Piece(op.request, op.group, block, length - 1, length, op.rejected_from)
        return
    size, is_ring = group.block_size, group.kind == "ring"
    start = max(op.start, op.stop - size) if is_ring else op.start
    while start < op.stop:
        column = 0 if is_ring else start // size
        if column >= len(op.table):
            return
        stop = min(op.stop, start - start % size + size)
        yield Piece(
            op.request, op.group, op.table[column], start, stop, op.rejected_from, op.codecs
        )
        start = stop


def oldest_visible(group: Group, query: int) -> int:
    if group.kind == "sliding":
        return max(query - (group.window - 1), 0)
    return query // group.chunk * group.chunk if group.kind == "chunked_local" else 0


def loaded_blocks(read: Read | StateRead, group: Group) -> list[int]:
    if isinstance(read, StateRead):
        return [] if read.column == NO_STATE else read.table[read.column : read.column + 1]
    if group.kind == "ring":
        return read.table[:1]
    start = round_down(oldest_visible(group, read.start), read.granule)
    stop = round_up(read.stop, read.granule)
    return read.table[start // group.block_size : ceil_div(stop, group.block_size)]


def needed_blocks(read: Read | StateRead, group: Group) -> list[int]:
    """Return those of the loaded blocks that hold more than masked slots."""
    if not group.is_attention:
        return loaded_blocks(read, group)
    size = group.block_size
    return read.table[oldest_visible(group, read.start) // size : ceil_div(read.stop, size)]


def group_of(probe: Probe, groups: Sequence[Group]) -> Group:
    """As the probe's kernel sees it."""
    group = groups[probe.read.group]
    windowed = replace(group, window=probe.window, chunk=0)
    return SlidingWindow(**vars(windowed)) if probe.window else group


def frozen(op: Read | StateRead) -> Read | StateRead:
    """With a copy of the live table. `dataclasses.replace` would take five times as long."""
    row = op.step, op.request, op.group, list(op.table), op.start, op.stop, op.rejected_from
    if isinstance(op, Read):
        return Read(*row, op.last_step, op.codecs, op.granule)
    return StateRead(*row, op.last_step, op.codecs, op.column)


def has_output(read: Read | StateRead, group: Group) -> bool:
    """A ring gives none unless a group closes in the row."""
    ratio = group.compress_ratio
    return group.kind != "ring" or read.stop // ratio > read.start // ratio


def query_runs(read: Read, group: Group) -> list[range]:
    """Few enough of a long row's queries to afford, which still see all that the row sees."""
    runs, stop = [], read.stop
    while True:
        runs.append(range(max(read.start, stop - QUERIES_AT_ONCE), stop))
        seen_from = oldest_visible(group, runs[-1].start)
        if seen_from == oldest_visible(group, read.start):
            return runs
        stop = max(seen_from, read.start + 1)
