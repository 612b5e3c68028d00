"""From an Op that changes memory to the actions that do the same to real bytes."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

from sim.caches.groups import Group
from sim.replay.script import ZEROS, Action, Blank, Move, Piece, Store, Wipe, split_by_page
from sim.trace.ops import Copy, Litter, Op, StateWrite, Transfer, Write, Zero

LITTERED_AT_ONCE = 256
"""Pages. A stream holds the content of a whole action in memory."""


def actions_of(op: Op, pool: str, groups: Sequence[Group], num_blocks: int) -> Iterator[Action]:
    if isinstance(op, Write | StateWrite):
        pieces = list(split_by_page(op, groups[op.group]))
        if not op.request.finite:
            yield from (_junk(piece, pool, groups[op.group].page_slots) for piece in pieces)
        elif pieces:
            yield Store(pieces, pool)
    elif isinstance(op, Zero):
        yield from _zeroing(op, pool, num_blocks)
    elif isinstance(op, Copy):
        yield op
    elif isinstance(op, Transfer) and not op.failed:
        # Lists that do not pair up are refused. The run goes on from the pairs that there are.
        if pairs := dict(zip(op.destinations, op.sources, strict=False)):
            ends = op.source_pool, op.destination_pool
            yield Move(op.group, op.unit, *ends, list(pairs.values()), list(pairs))
    elif isinstance(op, Litter) and op.request.finite:
        span = 0, groups[op.group].page_slots, op.rejected_from, op.codecs
        for first in range(0, len(op.table), LITTERED_AT_ONCE):
            blocks = op.table[first : first + LITTERED_AT_ONCE]
            yield Store([Piece(op.request, op.group, block, *span) for block in blocks], pool)
    elif isinstance(op, Litter):
        yield Wipe(op.table, pool, Blank(junk=True))


def _junk(piece: Piece, pool: str, size: int) -> Wipe:
    low = Fraction(piece.start % size, size)
    high = low + Fraction(piece.stop - piece.start, size)
    return Wipe([piece.block], pool, Blank(low, high, junk=True))


def _zeroing(op: Zero, pool: str, num_blocks: int) -> Iterator[Wipe]:
    if op.reach == 1:
        yield Wipe(op.blocks, pool, ZEROS)
        return
    reach = Fraction(op.reach).limit_denominator(1 << 30)
    beyond = [block + 1 for block in op.blocks if block + 1 < num_blocks]
    for blocks, share in ((op.blocks, reach), (beyond, reach - 1)):
        if blocks and share > 0:
            yield Wipe(blocks, pool, Blank(high=min(share, Fraction(1))))
