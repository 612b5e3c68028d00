"""Judge a DecodeRun at once, where that gives what its rows would give one by one."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from sim.caches.groups import Blocks, Group, Mamba
from sim.sanitizer.ownership import Holding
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
        or not run.request.finite
        or high > len(table)
        or not holding.has(table[first // size : high], first // size)
    ):
        return False
    holder, reads, written = memory.ownership.holder, memory.reads, table[start // size : high]
    for block in written:
        if holder[block] is not holding:
            return False
    if tile > 1:
        # The kernel also loads the slots just before the window.
        loaded = (table[first // size], *written) if first % tile else written
        if reads.may_meet_poison[index] and reads.has_poison(loaded, holding):
            return False
        _note_leftovers(memory, holding, written, starts, width)
    _paint(memory, run, holding, written, starts)
    holding.checked_to = starts[-1]
    memory.slots_written += run.rows * width
    reads.slots_read += _slots_read(group, first, starts[:-1], width)
    return True


def _note_leftovers(
    memory: "Memory", holding: Holding, blocks: Blocks, starts: Sequence[int], width: int
) -> None:
    """Count the pages in which a row ends so that its last tile loads another's bytes."""
    shadow, index = memory.shadow, holding.group
    size, tile = memory.groups[index].block_size, memory.pool.tiles[index]
    cells, base = shadow.slot_cells[index], starts[0] - starts[0] % size - size
    for block in blocks:
        base += size
        if block == holding.leftovers_in:
            continue
        for old in shadow.page(block):
            if holding.wrote(old.writer):
                continue
            row = bisect_right(starts, base - width)
            while row < len(starts) - 1 and (slot := starts[row] + width - base) * cells < old.high:
                if slot % tile and old.low < (slot + -slot % tile) * cells:
                    memory.reads.note_leftovers(holding, block)
                    break
                row += 1


def _paint(
    memory: "Memory", run: DecodeRun, holding: Holding, blocks: Blocks, starts: Sequence[int]
) -> None:
    """Of the rejected drafts, only the last row's still show."""
    paint, writer = memory.shadow.paint, holding.writer
    size = memory.groups[holding.group].block_size
    kept, stop, position, step = starts[-1], starts[-2] + 1 + run.drafts, run.start, run.step
    base = position - position % size
    for block in blocks:
        end = base + size
        if position < kept:
            true_end = end if end < kept else kept
            if run.drafts:
                first = bisect_right(starts, position) - 1
                last = bisect_right(starts, true_end - 1) - 1
            else:
                first, last = position - run.start, true_end - 1 - run.start
            paint(block, base, position, true_end, writer, False, step + first, step + last)
        if kept < stop and kept < end:
            drafts, last_step = (max(position, kept), min(end, stop)), step + run.rows - 1
            paint(block, base, *drafts, writer, True, last_step, last_step)
        position = base = end


def _slots_read(group: Group, first: int, starts: Sequence[int], width: int) -> int:
    """`first` is the lowest position that the first row needs."""
    if group.window and first:
        return len(starts) * (starts[0] + width - first)
    if first == group.first_needed(starts[-1]):
        return sum(starts) + len(starts) * (width - first)
    return sum(starts) + len(starts) * width - sum(map(group.first_needed, starts))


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
