"""A race gets two slices, which play its two sides as they were issued and the other way round."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sim.replay.journal import Arrival, Entry, Journal, Page
from sim.replay.pending import Meeting, Touching
from sim.replay.script import Action, Probe, Script
from sim.replay.slices import rebuild
from sim.replay.victims import own_positions, read_back
from sim.trace.events import Access, Copy, Read, Zero
from sim.trace.names import name_of
from sim.trace.slots import loaded_blocks


class Swap(NamedTuple):
    """Both slices end in the same read."""

    order: str
    """It describes the harmful order."""
    harmful: Script
    harmless: Script
    as_issued: bool = False
    """The harmful order is the order of issue, as when a store begins behind a zeroing."""


class _Effect(NamedTuple):
    """An event found the pages `before` in its pool, and `added` entries or made a `read`."""

    event: Touching
    before: dict[int, Page]
    added: list[tuple[int, Entry]]
    read: Read | None = None


class Orders:
    def __init__(self, journal: Journal, most: int) -> None:
        self.swaps: list[Swap] = []
        self.unplayed: str | None = None
        """It says why the last race has no swap, in case no race has one."""
        self._journal, self._most = journal, most
        self._effects: dict[int, _Effect] = {}
        """Each pending event has one, under its running number."""
        self._unclaimed: dict[tuple[str, int], tuple[str, list[Entry]]] = {}
        """A contested block without a victim yet has an order, and the entries that land last."""

    def note(
        self, number: int, event: Touching, actions: Sequence[Action], read: Read | None
    ) -> None:
        """Call it before the journal has the actions. `read` is the event, if it is compared."""
        journal = self._journal
        added = [entry for action in actions for entry in journal.entries(action)]
        blocks: Iterable[int] = dict(added)
        if read:
            blocks = loaded_blocks(read, journal.pools[read.pool].groups[read.group])
        self._effects[number] = _Effect(event, journal.snapshot(event.pool, blocks), added, read)

    def forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._effects.pop(number, None)

    def meet(self, meeting: Meeting) -> None:
        """Call it once the journal has the later event's actions."""
        pool, block, (earlier, later) = meeting.pool, meeting.block, meeting.touches
        first, second = self._effects[earlier.number], self._effects[later.number]
        if any(isinstance(one.event, Copy) and one.event.failed for one in (first, second)):
            self.unplayed = "one of the two is a transfer that fails, and moves nothing"
            return
        self.unplayed = "in neither order does a request need what lies in the block"
        if len(self.swaps) >= self._most:
            return
        one, other = (name_of(touch.event, self._journal.pools) for touch in meeting.touches)
        if not earlier.writes:
            orders = [
                f"{one} reads block {block} {when} {other} lands" for when in ("before", "after")
            ]
            self.swaps += self._reading(
                orders, first, block, self._journal.pages[pool].get(block, ())
            )
        elif not later.writes:
            orders = [
                f"{other} reads block {block} {when} {one} lands" for when in ("after", "before")
            ]
            self.swaps += self._reading(orders, second, block, first.before.get(block, ()))
        else:
            late = [entry for target, entry in first.added if target == block]
            self._unclaimed[pool, block] = f"{one} lands in block {block} after {other}", late

    def claim(self, number: int) -> None:
        """Call it after each event. Whoever next has content in a contested block is its victim."""
        event, _, added, _ = self._effects[number]
        for block, _ in added if self._unclaimed else ():
            if (key := (event.pool, block)) in self._unclaimed and not isinstance(event, Zero):
                (order, late), page = self._unclaimed[key], self._journal.pages[event.pool][block]
                if swaps := [*self._spoiling(order, event, block, page, (*page, *late))]:
                    self.swaps += swaps
                    del self._unclaimed[key]

    def _reading(
        self, orders: list[str], reader: _Effect, block: int, other: Page
    ) -> Iterator[Swap]:
        """In the second of the two orders, a row or a copy finds `other` in the block."""
        event, before = reader.event, reader.before
        if reader.read:
            yield self._swap(orders[1], Probe(reader.read), before | {block: other}, before)
        for target, arrival in reader.added:
            if isinstance(event, Copy) and isinstance(arrival, Arrival) and block in arrival.sent:
                late = arrival._replace(sent=arrival.sent | {block: other})
                pages = [(*before[target], entry) for entry in (arrival, late)]
                issued, swapped = (len(own_positions(self._journal, event, page)) for page in pages)
                if issued >= swapped:
                    yield from self._spoiling(orders[1], event, target, *pages)
                else:
                    for swap in self._spoiling(orders[0], event, target, *pages[::-1]):
                        yield swap._replace(as_issued=True)

    def _spoiling(
        self, order: str, event: Access | Copy, block: int, good: Page, bad: Page
    ) -> Iterator[Swap]:
        if probe := read_back(self._journal, event, block, good):
            yield self._swap(order, probe, {block: bad}, {block: good})

    def _swap(self, order: str, probe: Probe, *pages: dict[int, Page]) -> Swap:
        harmful, harmless = ([*rebuild(self._journal, probe.pool, one), probe] for one in pages)
        return Swap(order, harmful, harmless)
