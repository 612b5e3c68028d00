"""The journal keeps the writes that still show in each page, so a read can be replayed alone."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from math import ceil
from typing import NamedTuple

from msgspec.structs import replace

from sim.caches.groups import ceil_div
from sim.replay.script import ZEROS, Action, Blank, Piece, Store, Wipe
from sim.replay.shapes import PoolShapes
from sim.trace.events import PADDING, Copy, Pool
from sim.trace.slots import SlotRun, copied, page_of, renumbered

PRUNE_ABOVE = 12


class Arrival(NamedTuple):
    """This is the part of a copy that lands in consecutive pages of one block."""

    copy: Copy
    sent: "dict[int, Page]"
    """The source blocks held this at the time."""


Entry = Piece | Blank | Arrival
Page = tuple[Entry, ...]
"""The oldest entry comes first."""
Held = tuple[Piece, int] | None
"""A slot holds one position of a piece, or nothing that the group wrote."""
Extent = tuple[int, int]
"""These bytes of a page run from the first number up to the second."""


class Journal:
    def __init__(self, pools: Mapping[str, Pool], shapes: PoolShapes) -> None:
        self.pools = pools
        self.pages: dict[str, dict[int, Page]] = {name: {} for name in pools}
        self._page_bytes = {name: shapes[name].page_bytes for name in pools}

    def snapshot(self, pool: str, blocks: Iterable[int]) -> dict[int, Page]:
        pages = self.pages[pool]
        return {block: pages.get(block, ()) for block in blocks}

    def entries(self, action: Action) -> list[tuple[int, Entry]]:
        """Return what the action would add to each block of its pool."""
        if isinstance(action, Store):
            return [(piece.block, piece) for piece in action.pieces]
        if isinstance(action, Wipe):
            return [(block, action.blank) for block in action.blocks]
        return list(self._arrivals(action)) if isinstance(action, Copy) else []

    def apply(self, action: Action) -> None:
        pages = self.pages[action.pool]
        for block, entry in self.entries(action):
            pages[block] = self._with(action.pool, pages.get(block, ()), entry)

    def pruned(self, pool: str, page: Page) -> Page:
        """Return the entries that still show.

        What the last zeroing covered is kept, so that a slice tests the zeroing too.
        """
        zeroings = [place for place, entry in enumerate(page) if entry is ZEROS]
        page = page[zeroings[-2] + 1 :] if len(zeroings) > 1 else page
        written = tuple(entry for entry in page if entry is not ZEROS)
        showing = {id(entry) for entry, _ in self._showing(pool, written, self.whole(pool))}
        return tuple(entry for entry in page if entry is ZEROS or id(entry) in showing)

    def slots(self, pool: str, page: Page, group: int) -> list[Held]:
        """Return the page as this group's kernels would read it."""
        size, page_bytes = self.pools[pool].groups[group].page_slots, self._page_bytes[pool]
        held: list[Held] = [None] * size
        for entry in page:
            low, high = self._extent(pool, entry)
            low, high = low * size // page_bytes, ceil_div(high * size, page_bytes)
            new: list[Held] = []
            if isinstance(entry, Piece) and entry.group == group:
                new = [(entry, position) for position in range(entry.start, entry.stop)]
            elif isinstance(entry, Arrival) and (entry.copy.group == group or not entry.copy.unit):
                new = self._arrived(entry, group)
            held[low:high] = new if len(new) == high - low else [None] * (high - low)
        return held

    def origins(self, pool: str, page: Page, extent: Extent) -> Iterator[Piece | Blank]:
        """Yield the writes that show in these bytes, also those that a copy brought there."""
        for entry, (low, high) in self._showing(pool, page, extent):
            if not isinstance(entry, Arrival):
                yield entry
                continue
            copy = entry.copy
            for theirs, ours in zip(copy.sources, copy.destinations, strict=True):
                _, (start, stop) = self._place(pool, copy, ours)
                if theirs != PADDING and start < high and low < stop:
                    block, (first, last) = self._place(copy.source_pool, copy, theirs)
                    before = max(0, low - start) * (last - first) // (stop - start)
                    after = max(0, stop - high) * (last - first) // (stop - start)
                    sent = first + before, last - after
                    yield from self.origins(copy.source_pool, entry.sent[block], sent)

    def whole(self, pool: str) -> Extent:
        return 0, self._page_bytes[pool]

    def bytes_of(self, pool: str, group: int, run: SlotRun | Piece) -> Extent:
        width = self._page_bytes[pool] // self.pools[pool].groups[group].page_slots
        return (run.start - run.base) * width, (run.stop - run.base) * width

    def _place(self, pool: str, copy: Copy, page: int) -> tuple[int, Extent]:
        """Return the block and the bytes of one page of a copy."""
        run = page_of(copy, self.pools[pool].groups[copy.group], page)
        return run.block, self.bytes_of(pool, copy.group, run)

    def _extent(self, pool: str, entry: Entry) -> Extent:
        if isinstance(entry, Piece):
            return self.bytes_of(pool, entry.group, entry)
        if isinstance(entry, Arrival):
            copy, pages = entry.copy, entry.copy.destinations
            return self._place(pool, copy, pages[0])[1][0], self._place(pool, copy, pages[-1])[1][1]
        size = self._page_bytes[pool]
        return (0, size) if entry is ZEROS else (ceil(entry.low * size), ceil(entry.high * size))

    def _showing(self, pool: str, page: Page, extent: Extent) -> Iterator[tuple[Entry, Extent]]:
        """Yield each part of an entry within these bytes that no later entry covers."""
        gaps = [extent]
        for entry in reversed(page):
            low, high = self._extent(pool, entry)
            for start, stop in gaps:
                if start < high and low < stop:
                    yield entry, (max(start, low), min(stop, high))
            halves = [((a, min(b, low)), (max(a, high), b)) for a, b in gaps]
            gaps = [(a, b) for pair in halves for a, b in pair if a < b]

    def _with(self, pool: str, page: Page, entry: Entry) -> Page:
        if entry is ZEROS:
            return self.pruned(pool, (*page, entry)) if page and page[-1] is not ZEROS else page
        last = page[-1] if page else None
        if isinstance(entry, Piece) and isinstance(last, Piece) and _follows(entry, last):
            page, entry = page[:-1], entry._replace(start=last.start)
        if self._extent(pool, entry) == self.whole(pool):
            return (entry,)
        return self.pruned(pool, (*page, entry)) if len(page) >= PRUNE_ABOVE else (*page, entry)

    def _arrivals(self, copy: Copy) -> Iterator[tuple[int, Arrival]]:
        def stretch(place: int) -> tuple[int, int]:
            """A transfer's consecutive pages arrive together, and moved pages one by one."""
            page = copy.destinations[place]
            return self._place(copy.pool, copy, page)[0], page - place * copy.is_transfer

        for (block, _), members in groupby(range(len(copy.sources)), stretch):
            places = list(members)
            part = slice(places[0], places[-1] + 1)
            one = replace(copy, sources=copy.sources[part], destinations=copy.destinations[part])
            sources = copied(one, self.pools[one.source_pool].groups[one.group], one.sources)
            sent = self.snapshot(one.source_pool, (run.block for run in sources))
            yield block, self._shortened(Arrival(one, sent))

    def _shortened(self, arrival: Arrival) -> Arrival:
        """A page can be copied on without end, so its history keeps only what that page needs.

        If the page lay in its source's pool before, the copy is taken from there.
        """
        copy, pool, step = arrival.copy, arrival.copy.source_pool, arrival
        block, group = min(arrival.sent, default=0), self.pools[pool].groups[copy.group]
        while len(step.copy.sources) == len(step.sent) == 1:
            where, (page,) = step.copy.source_pool, step.sent.values()
            _, extent = self._place(where, step.copy, step.copy.sources[0])
            showing = {id(entry): entry for entry, _ in self._showing(where, page, extent)}
            if where == pool:
                sources = renumbered(step.copy.sources, copy.unit, group, lambda _: block)
                needed = tuple(entry for entry in page if id(entry) in showing)
                arrival = Arrival(replace(copy, sources=sources), {block: needed})
            earlier = next(iter(showing.values()), None)
            if not isinstance(earlier, Arrival) or self._extent(where, earlier) != extent:
                break
            if len(showing) > 1 or (earlier.copy.group, earlier.copy.unit) != (
                copy.group,
                copy.unit,
            ):
                break
            step = earlier
        return arrival

    def _arrived(self, arrival: Arrival, index: int) -> list[Held]:
        copy, pool = arrival.copy, arrival.copy.source_pool
        if index >= len(self.pools[pool].groups):
            return []
        sent = {block: self.slots(pool, page, index) for block, page in arrival.sent.items()}
        held: list[Held] = []
        for page in copy.sources:
            run = page_of(copy, self.pools[pool].groups[index], page)
            empty = [None] * len(run.slots)
            held += empty if page == PADDING else sent[run.block][run.start : run.stop]
        return held


def _follows(piece: Piece, last: Piece) -> bool:
    """Say whether a piece goes on where the same request's last one ended, with true content."""
    alike = last.request is piece.request and (last.group, last.base) == (piece.group, piece.base)
    goes_on = last.stop == piece.start <= min(last.rejected_from, piece.rejected_from)
    return alike and goes_on and last.codecs is piece.codecs
