"""Work out from the journal whether a read loads masked bytes that can decode to NaN or Inf."""

from collections.abc import Iterator
from fractions import Fraction
from functools import cache

import torch

from kvsan_reference import codecs
from sim.caches.formats import FORMATS
from sim.caches.groups import round_down, round_up
from sim.replay.journal import Arrival, Journal, Page
from sim.replay.script import Blank, Piece, oldest_visible
from sim.trace.ops import PADDING, Read


class Leftovers:
    """It looks at the slots of one pool that a kernel loads and gives no weight."""

    def __init__(self, journal: Journal, pool: str) -> None:
        self._journal, self._pool = journal, pool
        self._groups = journal.pools[pool].groups

    def may_poison(self, read: Read) -> bool:
        group, pages = self._groups[read.group], self._journal.pages[self._pool]
        size, first = group.block_size, oldest_visible(group, read.start)
        head = round_down(first, read.granule), first
        tail = read.stop, round_up(read.stop, read.granule)
        for start, stop in (head, tail):
            while start < min(stop, len(read.table) * size):
                column, slot = divmod(start, size)
                page, end = pages.get(read.table[column], ()), min(size, slot + stop - start)
                start += end - slot
                if not any(self._is_suspect(entry, group.dtype) for entry in page):
                    continue
                found = self._within(self._pool, page, Fraction(slot, size), Fraction(end, size))
                if any(self._is_suspect(entry, group.dtype) for entry in found):
                    return True
        return False

    def _is_suspect(self, entry: Piece | Blank | Arrival, read_as: str) -> bool:
        if isinstance(entry, Piece):
            return _decodes_to_nan(self._groups[entry.group].dtype, read_as)
        if isinstance(entry, Blank):
            return entry.junk and all(FORMATS[read_as].nonfinite)
        return True  # It depends on what the sender's pages held.

    def _within(
        self, pool: str, page: Page, low: Fraction, high: Fraction
    ) -> Iterator[Piece | Blank]:
        """Yield what still shows between these two shares of a page."""
        page_bytes, gaps = self._journal.pools[pool].page_bytes, [(low, high)]
        for entry in reversed(page):
            start, stop = (Fraction(n, page_bytes) for n in self._journal.extent(pool, entry))
            for a, b in gaps:
                if max(a, start) >= min(b, stop):
                    continue
                if isinstance(entry, Arrival):
                    yield from self._sent(pool, entry, max(a, start), min(b, stop))
                else:
                    yield entry
            halves = [((a, min(b, start)), (max(a, stop), b)) for a, b in gaps]
            gaps = [(a, b) for pair in halves for a, b in pair if a < b]

    def _sent(
        self, pool: str, arrival: Arrival, low: Fraction, high: Fraction
    ) -> Iterator[Piece | Blank]:
        ours, theirs = (
            self._journal.per_block(name, arrival.group, arrival.unit)
            for name in (pool, arrival.source_pool)
        )
        for place, source in enumerate(arrival.sources, arrival.first):
            start, stop = (
                max(low * ours - place, Fraction(0)),
                min(high * ours - place, Fraction(1)),
            )
            if start < stop and source != PADDING:
                block, offset = divmod(source, theirs)
                shares = (offset + start) / theirs, (offset + stop) / theirs
                yield from self._within(arrival.source_pool, arrival.sent[block], *shares)


@cache
def _decodes_to_nan(written: str, read: str) -> bool:
    """Try it on real bytes: of plain values, of tiny ones, and of some that fill the format."""
    if written == read:
        return False
    values = torch.randn(144, 1024, generator=torch.Generator().manual_seed(0))
    rows = [values, values * 1e-6]
    if FORMATS[written].quantised:
        rows.append(values.clamp(-2, 2) / 2 * codecs.largest(written))
    raw = codecs.encode(torch.cat(rows), written).reshape(-1, 36)  # Whole units of any format.
    return not codecs.decode(raw, read).isfinite().all()
