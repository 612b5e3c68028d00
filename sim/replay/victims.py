"""A run can stop before the victim of a race reads. This makes up a read of the one block."""

from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring, round_down
from sim.replay.journal import Journal, Page
from sim.replay.script import Piece, Probe
from sim.trace.events import Access, Copy, Read


def own_positions(journal: Journal, event: Access | Copy, page: Page) -> dict[int, Piece]:
    """Return the request's positions that lie in the page, in their slots and with true content."""
    group, own = journal.pools[event.pool].groups[event.group], {}
    for slot, held in enumerate(journal.slots(event.pool, page, event.group)):
        if held and event.request:
            piece, position = held
            shared = piece.request.content.common_prefix(event.request.content) - group.drafter
            true = position < min(piece.rejected_from, shared)
            if true and position % group.page_slots == slot and _is_meant(event, group, position):
                own[position] = piece
    return own


def read_back(journal: Journal, event: Access | Copy, block: int, page: Page) -> Probe | None:
    """Return a read that needs the request's last unbroken run in the page, and nothing else."""
    group, own = journal.pools[event.pool].groups[event.group], own_positions(journal, event, page)
    if not (own and event.request):
        return None
    stop = first = max(own) + 1
    while first - 1 in own:
        first -= 1
    about = event.step, event.pool, event.stream, event.request, event.group
    if isinstance(group, Mamba):
        return Probe(Read(*about, stop, stop + 1, stop + 1, stop - 1, (block,), (), stop))
    if isinstance(group, Ring):
        start = stop if stop % group.compress_ratio else stop - 1
        opened = group.first_needed(start)
        closes = opened + group.compress_ratio
        read = Read(*about, start, closes, closes, *group.read_address((block,), start), (), start)
        return Probe(read) if first <= opened < start else None
    first = max(first, round_down(stop - 1, group.block_size))
    table = (NULL_BLOCK,) * (first // group.block_size) + (block,)
    read = Read(*about, stop - 1, stop, stop, 0, table, own[first].codecs, stop)
    return Probe(read, window=stop - first)


def _is_meant(event: Access | Copy, group: Group, position: int) -> bool:
    """A copy may take along more than it is for. A state is meant for its end, or for a block's."""
    if not isinstance(event, Copy):
        return True
    at_an_end = position + 1 == event.stop or (position + 1) % group.block_size == 0
    return event.start <= position < event.stop and (at_an_end or not isinstance(group, Mamba))
