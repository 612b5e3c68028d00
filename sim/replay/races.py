"""A race gets two slices, which play its two sides as they were issued and the other way round.

That is done for the first 16 races. Unless a row reads, the victim's read is made up from its
positions in that one block. A race is confirmed if the read is wrong in one order and right in the
other. With no request's content in the block, or a transfer that fails, there is no victim.
"""

from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring, round_down
from sim.replay.evidence import common_prefix
from sim.replay.journal import Arrival, Journal, Page
from sim.replay.pending import Effect, Place, Touch
from sim.replay.script import Piece, Probe, Script
from sim.trace.events import Access, Copy, Load, Read, Transfer, Work, Write, Zero
from sim.trace.names import name_of

MAX_SWAPS = 16


class Swap(NamedTuple):
    """Both slices end in the same read."""

    order: str
    """It describes the harmful order."""
    harmful: Script
    harmless: Script
    as_issued: bool
    """The harmful order is the order of issue, as when a store begins behind a zeroing."""


class Races:
    """It hears of each event before the journal does."""

    def __init__(self, journal: Journal) -> None:
        self.swaps: list[Swap] = []
        self.unplayed: str | None = None
        """It says why the last race has no swap, in case no race has one."""
        self.has_transfer = False
        """One side of the last race is a Transfer, whose other end no pool describes."""
        self._journal = journal
        self._unclaimed: dict[Place, tuple[str, Page]] = {}
        """A contested block without a victim yet has an order, and the entries that land last."""

    def meet(self, earlier: Touch, later: Touch) -> None:
        first, second, (pool, block) = earlier.effect, later.effect, later.place
        sides = first.event, second.event
        self.has_transfer = any(isinstance(side, Transfer) for side in sides)
        if any(isinstance(side, Copy | Transfer) and side.failed for side in sides):
            self.unplayed = "one of the two is a transfer that fails, and moves nothing"
            return
        self.unplayed = "in neither order does a request need what lies in the block"
        if self.has_transfer:
            self.unplayed = "the run does not show whose bytes the transfer moves"
        if len(self.swaps) >= MAX_SWAPS:
            return
        one, other = (name_of(effect.event, self._journal.pools) for effect in (first, second))
        if not earlier.writes:
            landed = self._journal.page(pool, block) + second.added_to(block)
            orders = [f"{one} reads block {block} {x} {other} lands" for x in ("before", "after")]
            self._swap_reader(first, block, landed, *orders)
        elif not later.writes:
            orders = [f"{other} reads block {block} {x} {one} lands" for x in ("after", "before")]
            self._swap_reader(second, block, first.before.get(block, ()), *orders)
        else:
            order = f"{one} lands in block {block} after {other}"
            self._unclaimed[later.place] = order, first.added_to(block)

    def claim(self, effect: Effect) -> None:
        """Whoever next has content in a contested block is its victim."""
        event = effect.event
        for block, before in effect.before.items() if self._unclaimed and effect.added else ():
            if (event.pool, block) in self._unclaimed and not isinstance(event, Zero | Transfer):
                order, late = self._unclaimed[event.pool, block]
                page = before + effect.added_to(block)
                if probe := self._read_back(event, block, page):
                    self._swap(order, probe, {block: page + late}, {block: page})
                    del self._unclaimed[event.pool, block]

    def claim_loaded(self, load: Load) -> None:
        """So is the request whose content a Load has brought. The journal has heard of this one."""
        if contested := self._unclaimed.get((load.pool, load.block)):
            (order, late), page = contested, self._journal.page(load.pool, load.block)
            if probe := self._read_of_newest(load, load.block, page):
                self._swap(order, probe, {load.block: page + late}, {load.block: page})
                del self._unclaimed[load.pool, load.block]

    def _swap_reader(
        self, reader: Effect, block: int, other: Page, as_issued: str, swapped: str
    ) -> None:
        """In the swapped order, a row or a copy finds `other` in the block."""
        event, before = reader.event, reader.before
        if reader.read:
            self._swap(swapped, Probe(reader.read), before | {block: other}, before)
        # Whoever later loads what a transfer has stored will read it as it was taken.
        if isinstance(event, Transfer) and (
            probe := self._read_of_newest(event, block, before[block])
        ):
            self._swap(swapped, probe, {block: other}, {block: before[block]})
        for entry in reader.added:
            if isinstance(entry, Arrival) and isinstance(event, Copy) and block in entry.sent:
                target, late = entry.block, entry._replace(sent=entry.sent | {block: other})
                good, bad = (*before[target], entry), (*before[target], late)
                is_reversed = len(self._own(event, good)) < len(self._own(event, bad))
                if is_reversed:
                    good, bad = bad, good
                if probe := self._read_back(event, target, good):
                    order = as_issued if is_reversed else swapped
                    self._swap(order, probe, {target: bad}, {target: good}, as_issued=is_reversed)

    def _swap(
        self, order: str, probe: Probe, *pages: dict[int, Page], as_issued: bool = False
    ) -> None:
        harmful, harmless = ([*self._journal.rebuild(probe.pool, one), probe] for one in pages)
        self.swaps.append(Swap(order, harmful, harmless, as_issued))

    def _own(self, event: Access | Copy, page: Page) -> dict[int, Piece]:
        """Return the request's positions that lie in their slots of the page, with true content."""
        group, own = self._journal.pools[event.pool].groups[event.group], {}
        for slot, held in enumerate(self._journal.slots(event.pool, page, event.group)):
            if held and event.request:
                piece, position = held
                shared = common_prefix(piece.request, event.request) - group.drafter
                true = position < min(piece.rejected_from, shared)
                if (
                    true
                    and position % group.page_slots == slot
                    and _is_meant(event, group, position)
                ):
                    own[position] = piece
        return own

    def _read_of_newest(self, event: Work, block: int, page: Page) -> Probe | None:
        """Make up a read for the request whose content came last to a page, if any shows."""
        for piece in self._journal.origins(page, self._journal.whole):
            if isinstance(piece, Piece) and not piece.request.is_dummy:
                about = event.step, event.pool, event.stream, piece.request, piece.group
                row = piece.start, piece.stop, piece.rejected_from
                write = Write(*about, *row, piece.base, (block,), piece.codecs)
                if probe := self._read_back(write, block, page):
                    return probe
        return None

    def _read_back(self, event: Access | Copy, block: int, page: Page) -> Probe | None:
        """A run can stop before the victim reads. Make up a read of its last run in this page."""
        group, own = self._journal.pools[event.pool].groups[event.group], self._own(event, page)
        if not (own and event.request):
            return None
        stop = first = max(own) + 1
        while first - 1 in own:
            first -= 1
        about = event.step, event.pool, event.stream, event.request, event.group
        if isinstance(group, Mamba):
            return Probe(Read(*about, stop, stop + 1, stop + 1, stop - 1, (block,), (), stop))
        if isinstance(group, Ring):
            start = stop if stop % group.compress_ratio else stop - 1
            opened, address = group.first_needed(start), group.read_address((block,), start)
            closes = opened + group.compress_ratio
            read = Read(*about, start, closes, closes, *address, (), start)
            return Probe(read) if first <= opened < start else None
        first = max(first, round_down(stop - 1, group.block_size))
        table = (NULL_BLOCK,) * (first // group.block_size) + (block,)
        read = Read(*about, stop - 1, stop, stop, 0, table, own[first].codecs, stop)
        return Probe(read, window=stop - first)


def _is_meant(event: Access | Copy, group: Group, position: int) -> bool:
    """A copy may take along more than it is for. A state is meant for its end, or for a block's."""
    if not isinstance(event, Copy):
        return True
    at_an_end = position + 1 == event.stop or (position + 1) % group.block_size == 0
    return event.start <= position < event.stop and (at_an_end or not isinstance(group, Mamba))
