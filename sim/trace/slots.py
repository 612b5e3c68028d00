"""From an event's address to the slots that it touches. All of the product goes through here."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from sim.caches.groups import NULL_BLOCK, Blocks, Group, Mamba, round_down, round_up
from sim.trace.events import PADDING, Access, Copy, Read, Tree


class SlotRun(NamedTuple):
    """Positions `start` to `stop` lie side by side in a block whose slot 0 stands for `base`."""

    block: int
    base: int
    start: int
    stop: int

    @property
    def slots(self) -> range:
        return range(self.start - self.base, self.stop - self.base)


def locate(access: Access, group: Group, start: int, stop: int) -> Iterator[SlotRun]:
    """Yield the slots of these positions. Those that the address does not reach are left out."""
    unit = _unit(access, group)
    per_block, blocks = group.page_slots // unit, access.blocks
    start = max(start, access.base)
    stop = min(stop, access.base + len(blocks) * unit)
    while start < stop:
        column, offset = divmod(start - access.base, unit)
        block, page = divmod(blocks[column], per_block)
        end = min(stop, start - offset + unit)
        yield SlotRun(block, start - offset - page * unit, start, end)
        start = end


def addressed(access: Access, group: Group) -> range:
    """Return the positions for which the event has an address."""
    return range(access.base, access.base + len(access.blocks) * _unit(access, group))


def positions_of(access: Access, group: Group) -> range:
    """Return the positions that a write stores, or that a read needs."""
    if isinstance(access, Read):
        return group.needed(access.start, access.stop)
    return range(max(group.first_stored(access.start, access.stop), access.base), access.stop)


def touched(access: Access, group: Group) -> Iterator[SlotRun]:
    """Yield the slots that a write stores, or that a read needs."""
    positions = positions_of(access, group)
    return locate(access, group, positions.start, positions.stop)


def touched_blocks(access: Access, group: Group) -> Blocks:
    """Return the blocks of `touched`, at no cost for each."""
    positions = positions_of(access, group)
    return blocks_between(access, group, positions.start, positions.stop)


def blocks_between(access: Access, group: Group, start: int, stop: int) -> Blocks:
    """Return the blocks in which these positions lie."""
    unit = _unit(access, group)
    if unit != group.page_slots:
        return tuple(run.block for run in locate(access, group, start, stop))
    first, last = start - access.base, stop - 1 - access.base
    return access.blocks[max(0, first // unit) : max(0, last // unit + 1)] if start < stop else ()


def loaded_blocks(read: Read, group: Group) -> Blocks:
    """Return the blocks that a kernel loads. It goes by the length that it is told."""
    if group.is_attention:
        first = group.first_needed(max(0, read.start + read.length - read.stop))
        span = round_down(first, read.tile), round_up(read.length, read.tile)
        return blocks_between(read, group, *span)
    if not isinstance(group, Mamba) or not read.start:
        return read.blocks[:1]
    return touched_blocks(read, group) if read.length else ()


def from_position_zero(read: Read, group: Group) -> Read:
    """Return the same read with a `base` of 0, as a paged attention kernel takes its table."""
    unit, pages = _unit(read, group), read.blocks
    if not read.base:
        return read
    if read.base % unit:  # Only pages of one slot can begin at any position.
        unit, pages = 1, tuple(page * unit + slot for page in pages for slot in range(unit))
    shift = read.base // unit
    pages = (NULL_BLOCK,) * shift + pages[max(0, -shift) :]
    return replace(read, base=0, blocks=pages, unit=unit % group.page_slots)


def renumbered(pages: Blocks, unit: int, group: Group, new: Callable[[int], int]) -> Blocks:
    """Return pages of `unit` slots as they are numbered once each block is replaced by `new`."""
    count = group.page_slots // (unit or group.page_slots)
    return tuple(n if n == PADDING else new(n // count) * count + n % count for n in pages)


def loaded(read: Read, group: Group) -> Iterator[SlotRun]:
    """Yield the slots that the kernel uses. With a wrong length, they are not the needed ones."""
    if group.is_attention:
        return locate(read, group, group.first_needed(read.start), read.length)
    if isinstance(group, Mamba) and not read.start:  # No state is needed, but one may be given.
        return (SlotRun(block, -1, -1, 0) for block in read.blocks[:1])
    return touched(read, group)


def misses_window(read: Read, group: Group) -> int | None:
    """Return a query for which the kernel's window begins elsewhere than the group's, if any."""
    for query in (read.start, read.stop - 1) if read.window is not None else ():
        first = query + 1 - read.window if read.window else 0
        if max(first, read.base, 0) != max(group.first_needed(query), read.base):
            return query
    return None


def masked(read: Read, group: Group) -> Iterator[SlotRun]:
    """Yield the slots that the kernel loads and gives no weight."""
    first = group.first_needed(read.start)
    yield from locate(read, group, round_down(first, read.tile), first)
    yield from locate(read, group, read.stop, round_up(read.stop, read.tile))


def nodes(access: Access, tree: Tree, group: Group) -> Iterator[tuple[int, SlotRun]]:
    """Yield each draft of a tree with its slot, which stands for the position at its depth."""
    first = access.stop - len(tree.parents)
    for run in locate(access, group, first, access.stop):
        for place in range(run.start, run.stop):
            position = first + len(tree.path(place - first)) - 1
            base = run.base + position - place
            yield place - first, SlotRun(run.block, base, position, position + 1)


def page_of(copy: Copy, group: Group, page: int) -> SlotRun:
    """Return the slots of one page of a copy. No position is known for them, so `base` is 0."""
    unit = copy.unit or group.page_slots
    block, place = divmod(page, group.page_slots // unit)
    return SlotRun(block, 0, place * unit, (place + 1) * unit)


def copied(copy: Copy, group: Group, pages: Blocks) -> Iterator[SlotRun]:
    """Yield the slots of a copy's sources or destinations. `group` is that of their pool."""
    return (page_of(copy, group, page) for page in pages if page != PADDING)


def _unit(access: Access, group: Group) -> int:
    return getattr(access, "unit", 0) or group.page_slots
