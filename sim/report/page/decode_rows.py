"""A file of events tells of decode rows late and in bulk. This module puts them in their steps."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from sim.trace.decode_run import expand
from sim.trace.events import DecodeRun, Event, Start

STEPS_HELD_BACK = 2048


def in_own_steps(start: Start, steps: Iterable[list[Event]]) -> Iterator[list[Event]]:
    """Yield the steps with their DecodeRuns expanded. One whose steps are not at hand stays."""
    pools = {pool.name: pool for pool in start.pools}
    held: deque[list[Event]] = deque()
    by_step: dict[tuple[str, int], list[Event]] = {}
    for events in steps:
        told: list[Event] = []
        held.append(told)
        by_step[events[-1].pool, events[-1].step] = told
        for event in events:
            if not (isinstance(event, DecodeRun) and _is_at_hand(event, by_step)):
                told.append(event)
                continue
            for step, row in groupby(expand(event, pools[event.pool]), attrgetter("step")):
                home = by_step[event.pool, step]
                place = len(home) - (home is not told)  # An earlier step ends with its EndStep.
                home[place:place] = row
        if len(held) > STEPS_HELD_BACK:
            by_step.pop((held[0][-1].pool, held[0][-1].step), None)
            yield held.popleft()
    yield from held


def _is_at_hand(run: DecodeRun, by_step: dict[tuple[str, int], list[Event]]) -> bool:
    return all((run.pool, step) in by_step for step in range(run.step, run.step + run.rows))
