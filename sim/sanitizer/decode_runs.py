"""Judge a DecodeRun at once, where that gives what its rows would give one by one."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from sim.caches.groups import Blocks, Group, Mamba
from sim.sanitizer.ownership import Holding
from sim.sanitizer.shadow import Extent, Fill
from sim.trace.decode_run import accesses_of
from sim.trace.events import DecodeRun, Read, Row, Write

if TYPE_CHECKING:
    from sim.sanitizer.memory import Memory


def starts_of(run: DecodeRun) -> Sequence[int]:
    """Return where each row starts, and then where the next would."""
    if not run.drafts:
        return range(run.start, run.start + run.rows + 1)
    return list(accumulate([1 + kept for kept in run.accepted], initial=run.start))


def apply_at_once(memory: "Memory", run: DecodeRun, index: int, starts: Sequence[int]) -> bool:
    """Apply the rows to one group if they are sure to be sound. If not, change nothing."""
    group, holding = memory.groups[index], memory.ownership.holdings[index][run.request]
    if group.is_attention:
        return _attend(memory, run, group, holding, starts)
    return isinstance(group, Mamba) and _recur(memory, run, group, holding)


def _attend(
    memory: "Memory", run: DecodeRun, group: Group, holding: Holding, starts: Sequence[int]
) -> bool:
    """Rows are sound if all before them is, and if they go on into harmless pages of their own."""
    index, start, size, width = holding.group, run.start, group.block_size, 1 + run.drafts
    table, codecs, tile = run.tables[index] or (), run.codecs[index], memory.pool.tiles[index]
    first, high = group.first_needed(start), (starts[-2] + run.drafts) // size + 1
    if (
        holding.checked_to != start
        or holding.checked_from > first
        or codecs is not memory.codecs.trusted[index]
        or codecs is not holding.writer.codecs
        or size % tile
        or high > len(table)
        or not holding.has(table[first // size : high], first // size)
    ):
        return False
    pages, holder, writer = memory.shadow.pages, memory.ownership.holder, holding.writer
    if first % tile and not isinstance(page := pages[table[first // size]], Fill):
        for early in page:  # These may lie just before the window, where the kernel loads them.
            if early.writer is not writer and memory.reads.is_poison(early.writer, index):
                return False
    written, base, met = table[start // size : high], start - start % size, []
    for block in written:
        if holder[block] is not holding:
            return False
        if tile > 1 and (page := pages[block]):
            for old in (page,) if isinstance(page, Fill) else page:
                if old.writer is writer or holding.wrote(old.writer):
                    continue
                if memory.reads.is_poison(old.writer, index):
                    return False
                if block != holding.leftovers_in and _is_loaded(
                    memory, holding, old, base, starts, width
                ):
                    met.append(block)
        base += size

    for block in met:
        memory.reads.note_leftovers(holding, block)
    _paint(memory, run, holding, written, starts)
    holding.checked_to = starts[-1]
    memory.slots_written += run.rows * width
    memory.reads.slots_read += _slots_read(group, starts[:-1], width)
    return True


def _is_loaded(
    memory: "Memory",
    holding: Holding,
    old: Fill | Extent,
    base: int,
    starts: Sequence[int],
    width: int,
) -> bool:
    """Say whether a row that ends in the page at `base` loads some of these leftovers."""
    tile, cells = memory.pool.tiles[holding.group], memory.shadow.slot_cells[holding.group]
    low, high = (0, memory.shadow.cells) if isinstance(old, Fill) else (old.low, old.high)
    for row in range(bisect_right(starts, base - width), len(starts) - 1):
        slot = starts[row] + width - base
        if slot * cells >= high:
            return False
        if slot % tile and low < (slot + -slot % tile) * cells:
            return True
    return False


def _paint(
    memory: "Memory", run: DecodeRun, holding: Holding, blocks: Blocks, starts: Sequence[int]
) -> None:
    """Of the rejected drafts, only the last row's still show."""
    shadow, writer, size = memory.shadow, holding.writer, memory.groups[holding.group].block_size
    kept, stop, last_step = starts[-1], starts[-2] + 1 + run.drafts, run.step + run.rows - 1
    position, base = run.start, run.start - run.start % size
    for block in blocks:
        end = base + size
        if position < kept:
            true_end = end if end < kept else kept
            first, last = position - run.start, true_end - 1 - run.start
            if run.drafts:
                first, last = (bisect_right(starts, at) - 1 for at in (position, true_end - 1))
            shadow.paint(
                block, base, position, true_end, writer, False, run.step + first, run.step + last
            )
        if kept < stop and kept < end:
            drafts = max(position, kept), min(end, stop)
            shadow.paint(block, base, *drafts, writer, True, last_step, last_step)
        position = base = end


def _slots_read(group: Group, starts: Sequence[int], width: int) -> int:
    firsts = group.first_needed(starts[0]), group.first_needed(starts[-1])
    if group.window and firsts[0]:
        return len(starts) * (starts[0] + width - firsts[0])
    if firsts[0] == firsts[1]:
        return sum(starts) + len(starts) * (width - firsts[0])
    return sum(start + width - group.first_needed(start) for start in starts)


def _recur(memory: "Memory", run: DecodeRun, group: Mamba, holding: Holding) -> bool:
    """While the state stays in one block of the request's own, each row reads what the last wrote.

    So it is enough to try the first row's read, and to apply the last two rows' writes.
    """
    last, table = run.start + run.rows - 1, run.tables[holding.group] or ()
    _, blocks = group.read_address(table, run.start)
    stays = blocks and run.start and group.read_address(table, last)[1] == blocks
    if run.drafts or run.rows < 2 or not stays:
        return False
    for block in (*blocks, *(group.write_address(table, last, last + 1)[1] or [0])):
        if memory.ownership.holder[block] is not holding:
            return False

    def accesses(row: int) -> tuple[Write, Read]:
        one = Row(run.step + row, run.pool, run.request, run.start + row, run.start + row + 1)
        return accesses_of(run, one, memory.pool, holding.group)

    if memory.read(accesses(0)[1]):
        memory.reads.slots_read -= 1
        return False
    for row in (run.rows - 2, run.rows - 1):
        memory.write(accesses(row)[0])
    memory.reads.slots_read += run.rows - 1
    memory.slots_written += run.rows - 2
    return True
