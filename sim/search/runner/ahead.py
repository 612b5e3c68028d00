"""Let the engine run ahead of the judges."""

from collections.abc import Iterator
from itertools import islice

from sim.engines.step import Step
from sim.workload.feed import Feed

MOST_STEPS = 256
SHARE = 8
"""A run that stops early has scheduled at most one step in this many for nothing."""


def in_bursts(steps: Iterator[Step], feed: Feed) -> Iterator[Step]:
    """The same Steps, made many at a time, so that each side stays in the processor's caches.

    The feed's counts and the engine's errors appear when they would have. The engine's own state
    is ahead, so nobody may look at it.
    """
    made = 0
    while True:
        burst, failure = [], None
        size = min(MOST_STEPS, 1 + made // SHARE)
        try:
            for step in islice(steps, size):
                burst.append((step, feed.too_long, feed.empty))
        except Exception as error:
            failure = error
        latest = feed.too_long, feed.empty
        for step, feed.too_long, feed.empty in burst:
            yield step
        feed.too_long, feed.empty = latest
        if failure:
            raise failure
        if len(burst) < size:
            return
        made += size
