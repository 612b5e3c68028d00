"""A script lists actions on real bytes, in order. Its pools start as zeros."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from msgspec.structs import replace

from sim.caches.codecs import Codecs
from sim.caches.groups import Group
from sim.findings import FindingKind
from sim.trace.events import PADDING, Access, Copy, Event, Garbage, Load, Pool, Read, Write, Zero
from sim.trace.request import NOBODY, Request
from sim.trace.slots import SlotRun, addressed, locate, nodes, page_of, positions_of

QUERIES_AT_ONCE = 64


class Piece(NamedTuple):
    """This is the part of a write that lands in one page. It begins as a SlotRun does."""

    block: int
    base: int
    start: int
    stop: int
    pool: str
    request: Request
    group: int
    rejected_from: int
    codecs: Codecs = ()

    @property
    def slots(self) -> range:
        return SlotRun(*self[:4]).slots


class Wipe(NamedTuple):
    """It fills a share of a page with zeros, or with junk that is NaN in every format."""

    pool: str
    block: int
    low: Fraction | int = 0
    high: Fraction | int = 1
    junk: bool = False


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


class Probe(NamedTuple):
    """The output of this read is compared with the truth. For attention, its `base` is 0."""

    read: Read
    predicted: FindingKind | None = None
    """The sanitizer gave the read this finding. Only the verdict looks at it."""
    cache: int | None = None
    """The finding concerns only this one of the group's caches."""
    harmless: Harmless | None = None
    """The evidence shows the fault, and the output may still be right for this reason."""
    miscoded: frozenset[int] = frozenset()
    """The evidence shows a faulty format or scale in these of the group's caches."""
    window: int = 0
    """A read that the cross-check makes up sees this many positions, and no others."""

    @property
    def pool(self) -> str:
        return self.read.pool


Action = Piece | Wipe | Copy | Probe
"""The page lists of a script's Copy pair up, and name no destination twice."""
Script = list[Action]


def probe_of(script: Script) -> Probe:
    """Return the read in which a slice ends."""
    probe = script[-1]
    assert isinstance(probe, Probe)
    return probe


def query_runs(read: Read, group: Group) -> Iterator[Read]:
    """Yield few enough parts of a long row to afford, which still see all that it sees."""
    stop = read.stop
    while True:
        start = max(read.start, stop - QUERIES_AT_ONCE)
        yield replace(read, start=start, stop=stop, length=stop + read.length - read.stop)
        if group.first_needed(start) == group.first_needed(read.start):
            return
        stop = max(group.first_needed(start), read.start + 1)


def actions_of(event: Event, pools: Mapping[str, Pool]) -> Iterator[Action]:
    """Yield the actions that change memory as the event does."""
    pool = pools[event.pool]
    if isinstance(event, Write | Garbage):
        group = pool.groups[event.group]
        for run, rejected_from in _stored(event, group):
            piece = Piece(*run, pool.name, event.request, event.group, rejected_from, event.codecs)
            yield _or_junk(piece, group)
    elif isinstance(event, Zero):
        reach = Fraction(event.reach).limit_denominator(1 << 30)
        for offset in (0, 1):
            share = 1 if reach - offset >= 1 else reach - offset
            for block in event.blocks if share > 0 else ():
                if block + offset < pool.num_blocks:
                    yield Wipe(pool.name, block + offset, high=share)
    elif isinstance(event, Copy) and event.sources and event.destinations and not event.failed:
        yield _paired(event, pools[event.source_pool])


def landing(load: Load, group: Group, codecs: Codecs) -> Iterator[Piece | Wipe]:
    """Yield the actions that leave a Load's contents in its block, and zeros around them."""
    yield Wipe(load.pool, load.block)
    for content in filter(lambda one: one.count, load.contents):
        start, stop = content.position, content.position + content.count
        run, request = (load.block, start - content.slot, start, stop), content.request or NOBODY
        rejected_from = start if content.rejected else stop
        yield _or_junk(Piece(*run, load.pool, request, load.group, rejected_from, codecs), group)


def noise(pool: Pool, block: int) -> Piece:
    """Return a page of finite bytes that are nobody's keys, values or state."""
    size, codecs = pool.groups[0].page_slots, tuple(one.asked for one in pool.groups[0].caches)
    return Piece(block, 0, 0, size, pool.name, NOBODY, 0, size, codecs)


def _or_junk(piece: Piece, group: Group) -> Piece | Wipe:
    if piece.request.finite:
        return piece
    low, high = (Fraction(slot, group.page_slots) for slot in (piece.slots.start, piece.slots.stop))
    return Wipe(piece.pool, piece.block, low, high, junk=True)


def _stored(access: Access, group: Group) -> Iterator[tuple[SlotRun, int]]:
    """Yield each run of slots that is stored, with the position from which it is rejected."""
    tree = access.tree if isinstance(access, Write) else None
    positions = (positions_of if isinstance(access, Write) else addressed)(access, group)
    stop = access.rejected_from if tree else positions.stop
    for run in locate(access, group, positions.start, stop):
        yield run, access.rejected_from
    if tree:
        for node, run in nodes(access, tree, group):
            yield run, run.stop if node in tree.accepted else run.start


def _paired(copy: Copy, source: Pool) -> Copy:
    """Keep the pages that pair up. A source page past the pool's end reads as zeros."""
    group = source.groups[copy.group]
    pairs = {
        ours: theirs if page_of(copy, group, theirs).block < source.num_blocks else PADDING
        for ours, theirs in zip(copy.destinations, copy.sources, strict=False)
    }
    return replace(copy, sources=tuple(pairs.values()), destinations=tuple(pairs))
