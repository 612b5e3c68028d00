"""An event that changes memory becomes actions that do the same to real bytes."""

from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import islice

from msgspec.structs import replace

from sim.caches.groups import Group
from sim.replay.script import Action, Blank, Piece, Store, Wipe
from sim.trace.events import PADDING, Access, Copy, Event, Garbage, Pool, Write, Zero
from sim.trace.slots import addressed, locate, nodes, page_of, positions_of

PAGES_AT_ONCE = 256
"""Garbage is stored in parts, because the content of a whole action is held in memory."""


def actions_of(event: Event, pools: Mapping[str, Pool]) -> Iterator[Action]:
    pool = pools[event.pool]
    if isinstance(event, Write):
        group = pool.groups[event.group]
        pieces = list(_written(event, group))
        if not event.request.finite:
            yield from (_junk(piece, pool.name, group.page_slots) for piece in pieces)
        elif pieces:
            yield Store(pool.name, pieces)
    elif isinstance(event, Zero):
        yield from _zeroing(event, pool.num_blocks)
    elif isinstance(event, Copy) and event.sources and event.destinations and not event.failed:
        yield _paired(event, pools[event.source_pool])
    elif isinstance(event, Garbage) and event.request.finite:
        group = pool.groups[event.group]
        pages = _pieces(event, group, addressed(event, group))
        while pieces := list(islice(pages, PAGES_AT_ONCE)):
            yield Store(pool.name, pieces)
    elif isinstance(event, Garbage):
        yield Wipe(pool.name, event.blocks, Blank(junk=True))


def _written(write: Write, group: Group) -> Iterable[Piece]:
    positions = positions_of(write, group)
    if write.tree:
        positions = range(positions.start, write.rejected_from)
    yield from _pieces(write, group, positions)
    for node, run in nodes(write, write.tree, group) if write.tree else ():
        rejected_from = run.stop if write.tree and node in write.tree.accepted else run.start
        yield Piece(*run, write.request, write.group, rejected_from, write.codecs)


def _pieces(access: Access, group: Group, positions: range) -> Iterator[Piece]:
    content = access.request, access.group, access.rejected_from, access.codecs
    return (Piece(*run, *content) for run in locate(access, group, positions.start, positions.stop))


def _junk(piece: Piece, pool: str, size: int) -> Wipe:
    low, high = (Fraction(position - piece.base, size) for position in (piece.start, piece.stop))
    return Wipe(pool, [piece.block], Blank(low, high, junk=True))


def _zeroing(zero: Zero, num_blocks: int) -> Iterator[Wipe]:
    reach = Fraction(zero.reach).limit_denominator(1 << 30)
    beyond = [block + 1 for block in zero.blocks if block + 1 < num_blocks] if reach > 1 else []
    for blocks, share in ((zero.blocks, reach), (beyond, reach - 1)):
        if blocks and share >= 1:
            yield Wipe(zero.pool, blocks)
        elif blocks and share > 0:
            yield Wipe(zero.pool, blocks, Blank(high=share))


def _paired(copy: Copy, source: Pool) -> Copy:
    """Keep the pages that pair up. A source page past the pool's end reads as zeros."""
    group = source.groups[copy.group]
    pairs = {
        ours: theirs if page_of(copy, group, theirs).block < source.num_blocks else PADDING
        for ours, theirs in zip(copy.destinations, copy.sources, strict=False)
    }
    return replace(copy, sources=tuple(pairs.values()), destinations=tuple(pairs))
