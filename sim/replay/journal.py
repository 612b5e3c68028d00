"""The journal keeps the writes that still show in each page, so a read can be replayed alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, groupby
from math import ceil, lcm
from typing import NamedTuple

from msgspec.structs import replace

from sim.caches.groups import NULL_BLOCK, ceil_div
from sim.replay.script import Action, Piece, Script, Wipe
from sim.trace.events import PADDING, Copy, Pool
from sim.trace.slots import copied, page_of, renumbered

PRUNE_ABOVE = 12


class Arrival(NamedTuple):
    """This is the part of a copy that lands in consecutive pages of one block."""

    block: int
    copy: Copy
    sent: "dict[int, Page]"
    """The source blocks held this at the time."""


Entry = Piece | Wipe | Arrival
Page = tuple[Entry, ...]
"""The oldest entry comes first."""
Held = tuple[Piece, int] | None
"""A slot holds one position of a piece, or nothing that the group wrote."""
Extent = tuple[int, int]
"""This part of a page runs from the first number up to the second, in units finer than a byte."""


class Journal:
    def __init__(self, pools: Mapping[str, Pool]) -> None:
        self.pools = pools
        self.pages: dict[str, dict[int, Page]] = {name: {} for name in pools}
        sizes = [group.page_slots for pool in pools.values() for group in pool.groups]
        self.whole: Extent = 0, lcm(*sizes) << 26

    def page(self, pool: str, block: int) -> Page:
        return self.pages[pool].get(block, ())

    def snapshot(self, pool: str, blocks: Iterable[int]) -> dict[int, Page]:
        return {block: self.page(pool, block) for block in blocks}

    def entries(self, action: Action) -> list[Entry]:
        """Return what the action would add to the pages of its pool."""
        if isinstance(action, Copy):
            return list(self._arrivals(action))
        return [action] if isinstance(action, Piece | Wipe) else []

    def apply(self, action: Action) -> None:
        for entry in self.entries(action):
            page = self.page(action.pool, entry.block)
            self.pages[action.pool][entry.block] = self._with(page, entry)

    def rebuild(self, pool: str, pages: Mapping[int, Page]) -> Script:
        """Return a script that leaves these pages. What a copy brought is sent again."""
        script: Script = []
        used: dict[str, set[int]] = defaultdict(lambda: {NULL_BLOCK}, {pool: {NULL_BLOCK, *pages}})
        laid: dict[tuple[str, int], int] = {}
        spare = count(1)

        def source_of(name: str, block: int, page: Page) -> int:
            """A sent page keeps its block, unless the script needs that for other content."""
            if (name, id(page)) not in laid:
                while block in used[name]:
                    block = next(spare)
                used[name].add(block)
                laid[name, id(page)] = block
                lay(block, page)
            return laid[name, id(page)]

        def lay(block: int, page: Page) -> None:
            for entry in self._pruned(page) if len(page) > 1 else page:
                if isinstance(entry, Arrival):
                    name = entry.copy.source_pool
                    sources = {old: source_of(name, old, sent) for old, sent in entry.sent.items()}
                    script.append(self._redirected(entry.copy, sources, block))
                else:
                    script.append(entry._replace(block=block))

        for block, page in pages.items():
            lay(block, page)
        return script

    def slots(self, pool: str, page: Page, group: int) -> list[Held]:
        """Return the page as this group's kernels would read it."""
        size = self.pools[pool].groups[group].page_slots
        width = self.whole[1] // size
        held: list[Held] = [None] * size
        for entry in page:
            low, high = self._extent(entry)
            low, high = low // width, ceil_div(high, width)
            new: list[Held] = []
            if isinstance(entry, Piece) and entry.group == group:
                new = [(entry, position) for position in range(entry.start, entry.stop)]
            elif isinstance(entry, Arrival) and (entry.copy.group == group or not entry.copy.unit):
                new = self._arrived(entry, group)
            held[low:high] = new if len(new) == high - low else [None] * (high - low)
        return held

    def origins(self, page: Page, extent: Extent) -> Iterator[Piece | Wipe]:
        """Yield the writes that show in this extent, also those that a copy brought there."""
        for entry, (low, high) in self._showing(page, extent):
            if not isinstance(entry, Arrival):
                yield entry
                continue
            copy = entry.copy
            for theirs, ours in zip(copy.sources, copy.destinations, strict=True):
                _, (start, stop) = self._place(copy.pool, copy, ours)
                if theirs != PADDING and start < high and low < stop:
                    block, (first, last) = self._place(copy.source_pool, copy, theirs)
                    before = max(0, low - start) * (last - first) // (stop - start)
                    after = max(0, stop - high) * (last - first) // (stop - start)
                    yield from self.origins(entry.sent[block], (first + before, last - after))

    def extent_of(self, pool: str, group: int, slots: range) -> Extent:
        width = self.whole[1] // self.pools[pool].groups[group].page_slots
        return slots.start * width, slots.stop * width

    def _place(self, pool: str, copy: Copy, page: int) -> tuple[int, Extent]:
        """Return the block and the extent of one page of a copy."""
        run = page_of(copy, self.pools[pool].groups[copy.group], page)
        return run.block, self.extent_of(pool, copy.group, run.slots)

    def _extent(self, entry: Entry) -> Extent:
        if isinstance(entry, Piece):
            return self.extent_of(entry.pool, entry.group, entry.slots)
        if isinstance(entry, Wipe):
            return ceil(entry.low * self.whole[1]), ceil(entry.high * self.whole[1])
        copy = entry.copy
        _, (low, _) = self._place(copy.pool, copy, copy.destinations[0])
        _, (_, high) = self._place(copy.pool, copy, copy.destinations[-1])
        return low, high

    def _showing(self, page: Page, extent: Extent) -> Iterator[tuple[Entry, Extent]]:
        """Yield each part of an entry within this extent that no later entry covers."""
        gaps = [extent]
        for entry in reversed(page):
            low, high = self._extent(entry)
            for start, stop in gaps:
                if start < high and low < stop:
                    yield entry, (max(start, low), min(stop, high))
            halves = [((a, min(b, low)), (max(a, high), b)) for a, b in gaps]
            gaps = [(a, b) for pair in halves for a, b in pair if a < b]

    def _pruned(self, page: Page) -> Page:
        """Keep what shows. What the last zeroing covered stays, so that a slice tests that too."""
        zeroings = [place for place, entry in enumerate(page) if _is_zeroing(entry)]
        page = page[zeroings[-2] + 1 :] if len(zeroings) > 1 else page
        written = tuple(entry for entry in page if not _is_zeroing(entry))
        showing = {id(entry) for entry, _ in self._showing(written, self.whole)}
        return tuple(entry for entry in page if _is_zeroing(entry) or id(entry) in showing)

    def _with(self, page: Page, entry: Entry) -> Page:
        last = page[-1] if page else None
        if _is_zeroing(entry):
            return self._pruned((*page, entry)) if last and not _is_zeroing(last) else page
        if isinstance(entry, Piece) and isinstance(last, Piece) and _follows(entry, last):
            page, entry = page[:-1], entry._replace(start=last.start)
        if self._extent(entry) == self.whole:
            return (entry,)
        return self._pruned((*page, entry)) if len(page) >= PRUNE_ABOVE else (*page, entry)

    def _redirected(self, copy: Copy, sources: Mapping[int, int], block: int) -> Copy:
        """Return an arrival's copy from other source blocks, and into this block."""
        theirs = self.pools[copy.source_pool].groups[copy.group]
        ours = self.pools[copy.pool].groups[copy.group]
        return replace(
            copy,
            sources=renumbered(copy.sources, copy.unit, theirs, sources.__getitem__),
            destinations=renumbered(copy.destinations, copy.unit, ours, lambda _: block),
        )

    def _arrivals(self, copy: Copy) -> Iterator[Arrival]:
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
            yield self._shortened(Arrival(block, one, sent))

    def _shortened(self, arrival: Arrival) -> Arrival:
        """A page can be copied on without end, so its history keeps only what that page needs.

        If the page lay in its source's pool before, the copy is taken from there.
        """
        copy, step = arrival.copy, arrival
        while len(step.copy.sources) == len(step.sent) == 1:
            where, ((source, page),) = step.copy.source_pool, step.sent.items()
            _, extent = self._place(where, step.copy, step.copy.sources[0])
            showing = {id(entry) for entry, _ in self._showing(page, extent)}
            needed = tuple(entry for entry in page if id(entry) in showing)
            if where == copy.source_pool:
                direct = replace(copy, sources=step.copy.sources)
                arrival = Arrival(arrival.block, direct, {source: needed})
            if len(needed) != 1 or not isinstance(needed[0], Arrival):
                break
            step = needed[0]
            is_alike = (step.copy.group, step.copy.unit) == (copy.group, copy.unit)
            if not is_alike or self._extent(step) != extent:
                break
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


def _is_zeroing(entry: Entry) -> bool:
    return isinstance(entry, Wipe) and (entry.low, entry.high, entry.junk) == (0, 1, False)


def _follows(piece: Piece, last: Piece) -> bool:
    """Say whether a piece goes on where the same request's last one ended, with true content."""
    alike = last.request is piece.request and (last.group, last.base) == (piece.group, piece.base)
    goes_on = last.stop == piece.start <= min(last.rejected_from, piece.rejected_from)
    return alike and goes_on and last.codecs is piece.codecs
