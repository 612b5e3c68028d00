"""The rows of a sound DecodeRun are replayed together, which keeps a long run affordable."""

from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from sim.caches.groups import Mamba, round_up
from sim.replay.journal import Journal
from sim.replay.leftovers import can_be_nan
from sim.trace.decode_run import accesses_of, expand, rows_of
from sim.trace.events import DecodeRun, Event, Row
from sim.trace.slots import locate


def merged(run: DecodeRun, journal: Journal) -> Iterator[Event]:
    """Yield few accesses that leave the same bytes in memory as all the run's rows do."""
    pool, rows = journal.pools[run.pool], list(rows_of(run))
    for index, group in enumerate(pool.groups):
        if run.tables[index] is None:
            continue
        if isinstance(group, Mamba) and not run.drafts:
            # While the state stays in one block, each row overwrites what the last one stored.
            pairs = (accesses_of(run, row, pool, index) for row in rows)
            for _, members in groupby(pairs, lambda pair: (pair[0].blocks, pair[1].blocks)):
                alike = list(members)
                yield from (alike[0][1], alike[-1][0])
        elif group.is_attention:
            yield from _attention(run, rows, index, journal)
        else:
            yield from expand(run, pool, [index])


def _attention(run: DecodeRun, rows: list[Row], index: int, journal: Journal) -> Iterator[Event]:
    """The rows become one with a query for each, unless that would hide stale bytes from them."""
    pool, last = journal.pools[run.pool], rows[-1]
    whole = replace(rows[0], stop=last.stop, accepted=last.start + last.accepted - run.start)
    write, read = accesses_of(run, whole, pool, index)
    ahead = locate(read, pool.groups[index], rows[0].stop, round_up(read.stop, read.tile))
    if read.tile > 1 and can_be_nan(journal, read, ahead):
        yield from expand(run, pool, [index])
    else:
        yield from (replace(write, step=last.step), read)
