"""The meaning of a DecodeRun: the Rows, Writes and Reads that it stands for."""

from collections.abc import Iterator, Sequence
from itertools import repeat

from sim.trace.events import DecodeRun, Pool, Read, Row, Write


def rows_of(run: DecodeRun) -> Iterator[Row]:
    start = run.start
    for step, accepted in enumerate(run.accepted or repeat(0, run.rows), run.step):
        yield Row(step, run.pool, run.request, start, start + 1 + run.drafts, run.drafts, accepted)
        start += 1 + accepted


def accesses_of(run: DecodeRun, row: Row, pool: Pool, index: int) -> tuple[Write, Read]:
    """Return what one row does to the group at `index`."""
    group, table, codecs = pool.groups[index], run.tables[index] or (), run.codecs[index]
    start, stop, kept = row.start, row.stop, row.start + 1 + row.accepted
    about = row.step, run.pool, run.stream, run.request, index, start, stop, kept
    write = Write(*about, *group.write_address(table, start, stop), codecs, source=run.source)
    length = stop if group.is_attention else start
    address = group.read_address(table, start)
    return write, Read(*about, *address, codecs, length, pool.tiles[index], source=run.source)


def expand(run: DecodeRun, pool: Pool, groups: Sequence[int] = ()) -> Iterator[Row | Write | Read]:
    """Yield the run's events in order, or only those of some groups. Rows go with group 0."""
    groups = groups or [index for index, table in enumerate(run.tables) if table is not None]
    for row in rows_of(run):
        if run.tables[0] is not None:
            yield row
        for index in groups:
            write, read = accesses_of(run, row, pool, index)
            yield from (write, read) if pool.groups[index].is_attention else (read, write)
