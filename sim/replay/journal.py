"""For each page, the writes that still show in it. From these, any read can be replayed alone."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from math import ceil, floor
from typing import NamedTuple

from sim.replay.script import ZEROS, Action, Blank, Move, Piece, Store, Wipe
from sim.replay.shapes import Pools
from sim.trace.ops import DEVICE, PADDING, Copy

PRUNE_ABOVE = 12


class Arrival(NamedTuple):
    """The part of a transfer that lands in one block: pages of `unit` slots, from `first` on."""

    group: int
    unit: int
    first: int
    source_pool: str
    sources: list[int]
    sent: "dict[int, Page]"
    """What the sender's blocks held at the time."""


Entry = Piece | Blank | Arrival
Page = tuple[Entry, ...]
"""Oldest first. A piece's `block` is where it was written, which may be another."""

Held = tuple[Piece, int] | None
"""What lies in a slot: a position of a piece, or nothing that the group wrote."""


class Journal:
    def __init__(self, pools: Pools) -> None:
        self.pools = pools
        self.pages: dict[str, dict[int, Page]] = {name: {} for name in pools}
        self._sizes = {name: [g.page_slots for g in one.groups] for name, one in pools.items()}

    def snapshot(self, pool: str, blocks: Iterable[int]) -> dict[int, Page]:
        pages = self.pages[pool]
        return {block: pages.get(block, ()) for block in blocks}

    def entries(self, action: Action) -> Iterator[tuple[int, Entry]]:
        """What the action would add to each block of its pool."""
        if isinstance(action, Store):
            yield from ((piece.block, piece) for piece in action.pieces)
        elif isinstance(action, Wipe):
            yield from ((block, action.blank) for block in action.blocks)
        elif isinstance(action, Move):
            yield from self._arrivals(action)

    def apply(self, action: Action) -> None:
        if isinstance(action, Copy):
            pages = self.pages[DEVICE]
            pages[action.destination] = pages.get(action.source, ())
            return
        pages = self.pages[action.pool]
        for block, entry in self.entries(action):
            pages[block] = self._with(action.pool, pages.get(block, ()), entry)

    def showing(self, pool: str, page: Page) -> Page:
        """What later entries have not covered completely.

        What the last zeroing covered is kept, so that a slice tests the zeroing too.
        """
        showing: list[Entry] = []
        gaps, zeroed = [(0, self.pools[pool].page_bytes)], False
        for entry in reversed(page):
            low, high = self.extent(pool, entry)
            if entry is ZEROS and zeroed:
                break
            if any(start < high and low < stop for start, stop in gaps):
                showing.append(entry)
                if entry is ZEROS:
                    zeroed = True
                    continue
                halves = [((a, min(b, low)), (max(a, high), b)) for a, b in gaps]
                gaps = [(a, b) for pair in halves for a, b in pair if a < b]
        return tuple(showing[::-1])

    def slots(self, pool: str, page: Page, group: int) -> list[Held]:
        """The page as this group's kernels would read it."""
        size = self._sizes[pool][group]
        held: list[Held] = [None] * size
        for entry in page:
            low, high = (n * size / self.pools[pool].page_bytes for n in self.extent(pool, entry))
            new: list[Held] = [None] * (ceil(high) - floor(low))
            if isinstance(entry, Piece) and entry.group == group:
                new = [(entry, position) for position in range(entry.start, entry.stop)]
            elif isinstance(entry, Arrival) and entry.group == group:
                new = self._arrived(entry)
            held[floor(low) : ceil(high)] = new
        return held

    def per_block(self, pool: str, group: int, unit: int) -> int:
        return self._sizes[pool][group] // unit

    def _with(self, pool: str, page: Page, entry: Entry) -> Page:
        if entry is ZEROS:
            return self.showing(pool, (*page, entry)) if page and page[-1] is not ZEROS else page
        last = page[-1] if page else None
        if isinstance(entry, Piece) and isinstance(last, Piece):
            alike = last[:2] == entry[:2] and last.codecs is entry.codecs
            goes_on = last.stop == entry.start <= min(last.rejected_from, entry.rejected_from)
            if alike and goes_on and entry.start % self._sizes[pool][entry.group]:
                page, entry = page[:-1], Piece(*entry[:3], last.start, *entry[4:])
        if self.extent(pool, entry) == (0, self.pools[pool].page_bytes):
            return (entry,)
        return self.showing(pool, (*page, entry)) if len(page) >= PRUNE_ABOVE else (*page, entry)

    def extent(self, pool: str, entry: Entry) -> tuple[int, int]:
        """Return the bytes of its page that an entry covers."""
        page_bytes = self.pools[pool].page_bytes
        if isinstance(entry, Blank):
            if entry is ZEROS:
                return 0, page_bytes
            return ceil(entry.low * page_bytes), ceil(entry.high * page_bytes)
        size = self._sizes[pool][entry.group]
        if isinstance(entry, Piece):
            slot, count = entry.start % size, entry.stop - entry.start
        else:
            slot, count = entry.first * entry.unit, len(entry.sources) * entry.unit
        return slot * page_bytes // size, (slot + count) * page_bytes // size

    def _arrivals(self, move: Move) -> Iterator[tuple[int, Arrival]]:
        ours, theirs = (
            self.per_block(p, move.group, move.unit) for p in (move.pool, move.source_pool)
        )
        pages = self.pages[move.source_pool]
        pairs = enumerate(zip(move.destinations, move.sources, strict=True))
        for (block, _), run in groupby(pairs, lambda one: (one[1][0] // ours, one[1][0] - one[0])):
            destinations, sources = zip(*(pair for _, pair in run), strict=True)
            blocks = (page // theirs for page in sources if page != PADDING)
            sent = {one: self._before_round_trip(pages.get(one, ())) for one in blocks}
            first = destinations[0] % ours
            yield block, Arrival(move.group, move.unit, first, move.source_pool, [*sources], sent)

    def _before_round_trip(self, page: Page) -> Page:
        """A block may go to host memory and back without end, and its history must have one."""
        origin = page
        for _ in range(2):
            if len(origin) != 1 or not isinstance(arrival := origin[0], Arrival):
                return page
            whole = self.per_block(arrival.source_pool, arrival.group, arrival.unit) == 1
            if not (whole and len(arrival.sources) == len(arrival.sent) == 1):
                return page
            (origin,) = arrival.sent.values()
        return origin

    def _arrived(self, arrival: Arrival) -> list[Held]:
        pool, group, unit = arrival.source_pool, arrival.group, arrival.unit
        sent = {block: self.slots(pool, page, group) for block, page in arrival.sent.items()}
        held: list[Held] = []
        for page in arrival.sources:
            block, offset = divmod(page, self.per_block(pool, group, unit))
            held += [None] * unit if page == PADDING else sent[block][offset * unit :][:unit]
        return held
