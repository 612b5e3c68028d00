"""The invariant of order: of two accesses to a slot, one a write, one must wait for the other.

It never looks at timing. An access is pending from its issue until the scheduler has waited for it.

Accesses to different slots of one block do not race, and slots that a kernel loads and masks do not
count. Under async scheduling, a step is still pending while the next is scheduled.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK
from sim.findings import FindingKind
from sim.sanitizer.fault import Fault, Race
from sim.trace.events import SCHEDULER, Access, Copy, Pool, Read, Record, Transfer, Wait, Zero
from sim.trace.slots import copied, touched, touched_blocks

Touching = Access | Zero | Copy | Transfer
Clock = dict[str, int]
"""For each stream, it has the number of the last event that is known to have ended."""


class Touch(NamedTuple):
    event: Touching
    number: int
    pool: str
    blocks: frozenset[int]
    writes: bool


class RaceChecker:
    """It keeps a vector clock for each stream. Masked slots do not count as read."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self._count = 0
        self._clocks: dict[str, Clock] = defaultdict(dict)
        self._stamps: dict[int | str, Clock] = {}
        """Each marker has what its Record follows."""
        self._pending: dict[str, deque[Touch]] = defaultdict(deque)
        self._elsewhere: dict[str, Counter[int]] = {name: Counter() for name in pools}
        """It counts each block's pending touches from other streams than its pool's own."""

    def record(self, event: Record) -> None:
        self._stamps[event.marker] = dict(self._clocks[event.stream])

    def wait(self, event: Wait) -> list[Touch]:
        """Return the touches that the scheduler now knows to have ended."""
        stamp = self._stamps.get(event.marker, {})
        if event.stream == SCHEDULER:
            self._stamps.pop(event.marker, None)  # All later work follows it anyway.
            return [touch for stream in stamp for touch in self._retire(stream, stamp[stream])]
        clock = self._clocks[event.stream]
        for stream, number in stamp.items():
            clock[stream] = max(clock.get(stream, 0), number)
        return []

    def check(self, event: Touching) -> Fault | None:
        self._count += 1
        clock, fault = self._clocks[event.stream], None
        clock[event.stream] = self._count
        for touch in self._touches(event):
            fault = fault or self._first_race(touch, clock)
            self._pending[event.stream].append(touch)
            if event.stream != self._pools[touch.pool].stream:
                self._elsewhere[touch.pool].update(touch.blocks)
        return fault

    def _first_race(self, touch: Touch, clock: Clock) -> Fault | None:
        is_usual = touch.event.stream == self._pools[touch.pool].stream
        if is_usual and self._elsewhere[touch.pool].keys().isdisjoint(touch.blocks):
            return None
        meetings = [
            (other.number, block, other)
            for stream, pending in self._pending.items()
            for other in _later_than(pending, clock.get(stream, 0))
            if other.pool == touch.pool and (touch.writes or other.writes)
            for block in other.blocks & touch.blocks
            if self._overlap(touch, other, block)
        ]
        if not meetings:
            return None
        _, block, other = min(meetings, key=lambda meeting: meeting[:2])
        race = Race(other.event, other.writes, touch.writes)
        return Fault(FindingKind.RACE, touch.event, block=block, race=race, pool=touch.pool)

    def _overlap(self, one: Touch, other: Touch, block: int) -> bool:
        theirs = self._shares(other, block)
        return any(a < d and c < b for a, b in self._shares(one, block) for c, d in theirs)

    def _shares(self, touch: Touch, block: int) -> list[tuple[Fraction, Fraction]]:
        """Return the stretches of a page that are touched, as shares of it."""
        event = touch.event
        if isinstance(event, Zero):
            return [(Fraction(0), Fraction(min(event.reach, 1)))]
        if isinstance(event, Transfer):
            size = self._pools[touch.pool].groups[event.group].page_slots
            first, end = event.slots or (0, size)
            return [(Fraction(first, size), Fraction(end, size))]
        group = self._pools[touch.pool].groups[event.group]
        if isinstance(event, Copy):
            runs = copied(event, group, event.destinations if touch.writes else event.sources)
        else:
            runs = touched(event, group)
        slots, size = (run.slots for run in runs if run.block == block), group.page_slots
        return [(Fraction(one.start, size), Fraction(one.stop, size)) for one in slots]

    def _retire(self, stream: str, number: int) -> Iterator[Touch]:
        pending = self._pending[stream]
        while pending and pending[0].number <= number:
            yield (touch := pending.popleft())
            if stream != self._pools[touch.pool].stream:
                counts = self._elsewhere[touch.pool]
                counts.subtract(touch.blocks)
                for block in [block for block in touch.blocks if not counts[block]]:
                    del counts[block]
        if not pending:  # A stream of the network is used once.
            del self._pending[stream]

    def _touches(self, event: Touching) -> Iterator[Touch]:
        def touch(pool: str, blocks: frozenset[int], writes: bool) -> Touch:
            return Touch(event, self._count, pool, blocks - {NULL_BLOCK}, writes)

        if isinstance(event, Zero):
            yield touch(event.pool, frozenset(event.blocks), True)
        elif isinstance(event, Access):
            blocks = touched_blocks(event, self._pools[event.pool].groups[event.group])
            yield touch(event.pool, frozenset(blocks), not isinstance(event, Read))
        elif isinstance(event, Transfer):
            yield touch(event.pool, frozenset(event.writes), True)
            yield touch(event.pool, frozenset(event.reads), False)
        else:
            ends = (event.source_pool, event.sources, False), (event.pool, event.destinations, True)
            for pool, pages, writes in ends:
                runs = copied(event, self._pools[pool].groups[event.group], pages)
                yield touch(pool, frozenset(run.block for run in runs), writes)


def _later_than(pending: deque[Touch], number: int) -> Iterator[Touch]:
    for touch in reversed(pending):
        if touch.number <= number:
            return
        yield touch
