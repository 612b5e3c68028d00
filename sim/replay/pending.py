"""The cross-check keeps its own record of the work that has not ended, and of what orders it.

The sanitizer keeps vector clocks. This keeps plain sets, so the two share no arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK
from sim.replay.journal import Entry, Page
from sim.trace.events import SCHEDULER, Access, Copy, Pool, Read, Record, Transfer, Wait, Zero
from sim.trace.slots import copied, touched

Touching = Access | Zero | Copy | Transfer
Place = tuple[str, int]
"""A place is a pool and one of its blocks."""


class Effect(NamedTuple):
    """An event found the pages `before` in its pool, and `added` entries or made a `read`."""

    event: Touching
    before: dict[int, Page]
    added: list[Entry]
    read: Read | None

    def added_to(self, block: int) -> Page:
        return tuple(entry for entry in self.added if entry.block == block)


class Touch(NamedTuple):
    """The event of this running `number` reads or writes a page from share `low` to `high`."""

    number: int
    effect: Effect
    place: Place
    writes: bool
    low: float
    high: float


class Pending:
    """An event is pending from its issue until the scheduler has waited for it."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools, self._numbers = pools, count()
        self._behind: dict[str, set[int]] = defaultdict(set)
        """The next event on each stream follows the events of these numbers."""
        self._recorded: dict[int | str, set[int]] = {}
        self._places: dict[int, set[Place]] = {}
        self._touches: dict[Place, list[Touch]] = defaultdict(list)

    def order(self, event: Record | Wait) -> None:
        if isinstance(event, Record):
            self._recorded[event.marker] = set(self._behind[event.stream])
        elif event.stream == SCHEDULER:
            self._end(self._recorded.pop(event.marker, set()))
        else:
            awaited = self._recorded.get(event.marker, set())
            self._behind[event.stream] |= awaited & self._places.keys()

    def issue(self, effect: Effect) -> list[tuple[Touch, Touch]]:
        """Return where the event meets an earlier one that it does not follow, and one writes."""
        number, behind, meetings = next(self._numbers), self._behind[effect.event.stream], []
        behind.add(number)
        places = self._places[number] = set()
        for footprint in self._footprint(effect.event):
            touch = Touch(number, effect, *footprint)
            if touch.place[1] == NULL_BLOCK:
                continue
            for other in self._touches[touch.place]:
                overlap = other.low < touch.high and touch.low < other.high
                if other.number not in behind and overlap and (touch.writes or other.writes):
                    meetings.append((other, touch))
            self._touches[touch.place].append(touch)
            places.add(touch.place)
        return meetings

    def _end(self, ended: set[int]) -> None:
        for place in {place for number in ended for place in self._places.pop(number, ())}:
            self._touches[place] = [one for one in self._touches[place] if one.number not in ended]
        for stream, behind in list(self._behind.items()):
            behind -= ended
            if not behind:
                del self._behind[stream]

    def _footprint(self, event: Touching) -> Iterator[tuple[Place, bool, float, float]]:
        if isinstance(event, Zero):
            for block in event.blocks:
                yield (event.pool, block), True, 0, min(event.reach, 1)
            return
        if isinstance(event, Transfer):
            for blocks, writes in ((event.writes, True), (event.reads, False)):
                yield from (((event.pool, block), writes, 0, 1) for block in blocks)
            return
        ends = [(event.source_pool, False)] if isinstance(event, Copy) else []
        for pool, writes in (*ends, (event.pool, not isinstance(event, Read))):
            group = self._pools[pool].groups[event.group]
            if isinstance(event, Copy):
                runs = copied(event, group, event.destinations if writes else event.sources)
            else:
                runs = touched(event, group)
            for run in runs:
                low, high = run.slots.start / group.page_slots, run.slots.stop / group.page_slots
                yield (pool, run.block), writes, low, high
