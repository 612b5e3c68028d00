"""This is the cross-check as a run sees it. Importing it imports torch."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from msgspec import structs

from sim.caches.groups import Mamba, round_up
from sim.replay.device import Target
from sim.replay.evidence import can_be_nan
from sim.replay.gaps import left_unchecked
from sim.replay.journal import Journal
from sim.replay.recorder import Fault, Recorder
from sim.replay.trial import Trial
from sim.result import Result
from sim.trace.decode_run import accesses_of, expand, rows_of
from sim.trace.events import DecodeRun, Event, Start
from sim.trace.slots import locate, touched_blocks


class KernelCheck:
    def __init__(self, start: Start, target: Target, seed: int) -> None:
        self._recorder = Recorder(start, target, seed)

    def observe(self, event: Event, faults: Sequence[Fault]) -> None:
        """Take the next event, with the faults that the sanitizer found in it."""
        recorder = self._recorder
        if not isinstance(event, DecodeRun):
            recorder.record(event, faults)
        elif faults or recorder.pending:
            faults_of = defaultdict(list)
            for fault in faults:
                faults_of[fault.event].append(fault)
            for part in expand(event, recorder.pools[event.pool]):
                recorder.record(part, faults_of[part] if faults else ())
        else:
            for index, table in enumerate(event.tables):
                for access in () if table is None else _merged(event, index, recorder.journal):
                    recorder.record(access, ())

    def conclude(self, result: Result, progress: Callable[[str, int, int], None] | None) -> Result:
        """Return the result with the kernels' verdict, and with what they could not look at."""
        check = Trial(self._recorder, result.findings).judge(progress)
        unchecked = left_unchecked(check, result.findings, list(self._recorder.gaps))
        return replace(result, cross_check=check).with_unchecked(*unchecked)


def _merged(run: DecodeRun, index: int, journal: Journal) -> Iterator[Event]:
    """Yield few accesses that leave the same bytes in a group as all the run's rows do."""
    pool, rows = journal.pools[run.pool], list(rows_of(run))
    group, last = pool.groups[index], rows[-1]
    if isinstance(group, Mamba) and not run.drafts:
        # While the state stays in one block, each row overwrites what the last one stored.
        pairs = (accesses_of(run, row, pool, index) for row in rows)
        for _, members in groupby(pairs, lambda pair: (pair[0].blocks, pair[1].blocks)):
            alike = list(members)
            yield from (alike[0][1], alike[-1][0])
        return
    if group.is_attention:
        # One row has a query for each, unless it would write over bytes that they should meet.
        kept = last.start + last.accepted - run.start
        whole = structs.replace(rows[0], stop=last.stop, accepted=kept)
        write, read = accesses_of(run, whole, pool, index)
        blocks = touched_blocks(read, group)
        ahead = locate(read, group, rows[0].stop, round_up(read.stop, read.tile))
        hides_stale_bytes = read.tile > 1 and can_be_nan(journal, read, ahead)
        if len(set(blocks)) == len(blocks) and not hides_stale_bytes:
            yield from (structs.replace(write, step=last.step), read)
            return
    yield from expand(run, pool, [index])
