"""A made-up read of what a request has in one block, for a run that stops before a real one."""

from sim.caches.groups import NULL_BLOCK, Group, round_down
from sim.replay.journal import Journal, Page
from sim.replay.script import Piece, Probe
from sim.trace.ops import Access, Read, StateRead, Transfer


def own_positions(
    journal: Journal, op: Access | Transfer, pool: str, page: Page
) -> dict[int, Piece]:
    """Those of the Op's request that lie in the page, each in its slot and with true content."""
    group = journal.pools[pool].groups[op.group]
    own = {}
    for slot, held in enumerate(journal.slots(pool, page, op.group)):
        if held:
            piece, position = held
            shared = piece.request.content.common_prefix(op.request.content) - group.drafter
            true = position < min(piece.rejected_from, shared)
            if true and position % group.page_slots == slot and _is_meant(op, group, position):
                own[position] = piece
    return own


def read_back(
    op: Access | Transfer, group: Group, pool: str, block: int, own: dict[int, Piece]
) -> Probe | None:
    """It needs the last unbroken run of `own`, and nothing else."""
    if not own:
        return None
    stop = first = max(own) + 1
    while first - 1 in own:
        first -= 1
    row = op.step, op.request, op.group
    if group.kind == "mamba":
        state = StateRead(*row, [block], stop, stop + 1, stop + 1, op.step, (), 0)
        return Probe(state, None, pool=pool)
    if group.kind == "ring":
        start = stop if stop % group.compress_ratio else stop - 1
        opened = round_down(start, group.compress_ratio)
        closes = opened + group.compress_ratio
        pooling = Read(*row, [block], start, closes, closes, op.step, (), 1)
        return Probe(pooling, None, pool=pool) if first <= opened < start else None
    first = max(first, round_down(stop - 1, group.block_size))
    table = [NULL_BLOCK] * (first // group.block_size) + [block]
    read = Read(*row, table, stop - 1, stop, stop, op.step, own[first].codecs, 1)
    return Probe(read, None, pool=pool, window=stop - first)


def _is_meant(op: Access | Transfer, group: Group, position: int) -> bool:
    """A transfer may take along more than it is for. A state is for its end, or a block's."""
    if not isinstance(op, Transfer):
        return True
    at_an_end = position + 1 == op.stop or (position + 1) % group.block_size == 0
    return op.start <= position < op.stop and (group.kind != "mamba" or at_an_end)
