"""The cross-check keeps its own record of the work that has not ended, and of what orders it.

The sanitizer keeps vector clocks. This keeps plain sets, so the two share no arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK
from sim.trace.events import SCHEDULER, Access, Copy, Event, Pool, Read, Record, Wait, Zero
from sim.trace.slots import copied, touched

Touching = Access | Zero | Copy
Place = tuple[str, int]
"""A place is a pool and one of its blocks."""


class Touch(NamedTuple):
    """The event of this running `number` reads or writes a page from share `low` to `high`."""

    number: int
    event: Touching
    writes: bool
    low: float
    high: float


@dataclass(frozen=True)
class Meeting:
    """Two events that nothing orders touch the same slots of a block, and one of them writes."""

    earlier: Event
    later: Event
    pool: str
    block: int
    touches: tuple[Touch, ...] = field(default=(), compare=False)
    """The cross-check's own record has the earlier one's touch and the later one's."""


class Pending:
    """An event is pending from its issue until the scheduler has waited for it."""

    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self._pools = pools
        self._behind: dict[str, set[int]] = defaultdict(set)
        """The next event on each stream follows the events of these numbers."""
        self._recorded: dict[int | str, set[int]] = {}
        self._places: dict[int, set[Place]] = {}
        self._touches: dict[Place, list[Touch]] = defaultdict(list)

    def order(self, event: Record | Wait) -> set[int]:
        """Return the numbers of the events that the scheduler now knows to have ended."""
        if isinstance(event, Record):
            self._recorded[event.marker] = set(self._behind[event.stream])
        elif event.stream != SCHEDULER:
            self._behind[event.stream] |= (
                self._recorded.get(event.marker, set()) & self._places.keys()
            )
        else:
            return self._end(self._recorded.pop(event.marker, set()))
        return set()

    def issue(self, number: int, event: Touching) -> list[Meeting]:
        """Return each pending event that conflicts with this one, and that it does not follow."""
        behind, meetings = self._behind[event.stream], []
        behind.add(number)
        places = self._places[number] = set()
        for place, touch in self._footprint(number, event):
            if place[1] == NULL_BLOCK:
                continue
            for other in self._touches[place]:
                overlap = other.low < touch.high and touch.low < other.high
                if other.number not in behind and overlap and (touch.writes or other.writes):
                    meetings.append(Meeting(other.event, event, *place, (other, touch)))
            self._touches[place].append(touch)
            places.add(place)
        return meetings

    def _end(self, ended: set[int]) -> set[int]:
        for place in {place for number in ended for place in self._places.pop(number, ())}:
            self._touches[place] = [one for one in self._touches[place] if one.number not in ended]
        for stream, behind in list(self._behind.items()):
            behind -= ended
            if not behind:
                del self._behind[stream]
        return ended

    def _footprint(self, number: int, event: Touching) -> Iterator[tuple[Place, Touch]]:
        if isinstance(event, Zero):
            cleared = Touch(number, event, True, 0, min(event.reach, 1))
            yield from (((event.pool, block), cleared) for block in event.blocks)
            return
        ends = [(event.pool, not isinstance(event, Read))]
        for pool, writes in (
            [(event.source_pool, False), *ends] if isinstance(event, Copy) else ends
        ):
            group = self._pools[pool].groups[event.group]
            if isinstance(event, Copy):
                runs = copied(event, group, event.destinations if writes else event.sources)
            else:
                runs = touched(event, group)
            for run in runs:
                shares = run.slots.start / group.page_slots, run.slots.stop / group.page_slots
                yield (pool, run.block), Touch(number, event, writes, *shares)
