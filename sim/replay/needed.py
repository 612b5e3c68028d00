"""Work out from the journal what lies in the slots that each read needs.

The kernels can replay only a sample of a long run. This looks at every read, and costs little.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import Group, round_down
from sim.replay.journal import Journal, Page
from sim.replay.script import ZEROS, Piece, needed_blocks, oldest_visible
from sim.replay.truth import flushes, saturates
from sim.trace.ops import NO_STATE, Read, StateRead
from sim.trace.request import Request

_NO_LAYERS: frozenset[int] = frozenset()


class Contents(NamedTuple):
    """This is what is wrong with the slots that a read needs."""

    wrong: bool = False
    """Some slot does not hold its position of this request."""
    across_a_salt: bool = False
    miscoded: frozenset[int] = _NO_LAYERS
    """These are the places of the group's caches whose format or scale is at fault."""


@dataclass
class _Sound:
    """These pages, from `column` on, held all that they should at a request's last read."""

    codecs: Codecs
    column: int = 0
    pages: list[Page | None] = field(default_factory=list)


class NeededSlots:
    def __init__(self, journal: Journal, pool: str) -> None:
        self._journal, self._pool = journal, pool
        self._groups, self._pages = journal.pools[pool].groups, journal.pages[pool]
        self._sound: dict[tuple[Request, int], _Sound] = {}
        self._judged: dict[int, tuple[Codecs, Codecs, frozenset[int]]] = {}

    def forget(self, request: Request, group: int) -> None:
        self._sound.pop((request, group), None)

    def look(self, read: Read | StateRead) -> Contents:
        group = self._groups[read.group]
        if isinstance(read, Read) and group.is_attention:
            return self._attention(read, group)
        pages = [self._pages.get(block, ()) for block in needed_blocks(read, group)]
        page = pages[0] if pages else ()
        if isinstance(read, Read):
            first = round_down(read.start, group.compress_ratio)
            laps = groupby(range(first, read.start), lambda position: position // group.block_size)
            spans = [(lap[0], lap[-1] + 1) for lap in (list(run) for _, run in laps)]
            return _together([self._span(read, page, *span) for span in spans])
        if read.start:
            return self._span(read, page, read.start - 1, read.start)
        # The state after no token is zeros.
        return Contents(wrong=read.column != NO_STATE and bool(page) and page[-1] is not ZEROS)

    def _attention(self, read: Read, group: Group) -> Contents:
        size, first = group.block_size, oldest_visible(group, read.start)
        blocks = needed_blocks(read, group)
        column, pages = first // size, list(map(self._pages.get, blocks))
        sound = self._sound.get((read.request, read.group))
        known = 0
        if sound and sound.codecs is read.codecs and sound.column <= column:
            kept = sound.pages[column - sound.column :]
            known = len(kept) if pages[: len(kept)] == kept else 0
        spans = [
            self._span(read, page or (), max(first, base), min(read.stop, base + size))
            for base, page in zip(
                range((column + known) * size, read.stop, size), pages[known:], strict=False
            )
        ]
        contents = _together(spans)
        if read.stop > (column + len(blocks)) * size:
            contents = contents._replace(wrong=True)
        if contents == Contents():
            whole = pages[: max(0, read.rejected_from // size - column)]
            self._sound[read.request, read.group] = _Sound(read.codecs, column, whole)
        return contents

    def _span(self, read: Read | StateRead, page: Page, start: int, stop: int) -> Contents:
        """Look at positions `start` to `stop`, which belong in one page."""
        ahead = self._groups[read.group].drafter and self._groups[read.group].is_attention
        wrong, salted, miscoded = False, False, _NO_LAYERS
        for piece, end in self._writers(read.group, page, start, stop):
            if piece is None:
                wrong = True
                continue
            if piece.request is read.request:
                true_until = min(piece.rejected_from, read.rejected_from)
                wrong |= end > true_until and piece.rejected_from != read.rejected_from
            else:
                shared = _common_prefix(piece.request, read.request) - ahead
                wrong |= end > min(shared, piece.rejected_from, read.rejected_from)
                salted |= piece.request.identity.salt != read.request.identity.salt
            miscoded |= self._miscoded(read, piece.codecs)
        return Contents(wrong, salted, miscoded)

    def _writers(
        self, group: int, page: Page, start: int, stop: int
    ) -> Iterator[tuple[Piece | None, int]]:
        """Yield the pieces that hold these positions, each with its end. None marks a gap."""
        last = page[-1] if page else None
        if (
            isinstance(last, Piece)
            and last.group == group
            and last.start <= start < stop <= last.stop
        ):
            yield last, stop
            return
        slots = self._journal.slots(self._pool, page, group)
        ends: dict[int, tuple[Piece | None, int]] = {}
        for position in range(start, stop):
            held = slots[position % len(slots)]
            piece = held[0] if held and held[1] == position else None
            ends[id(piece)] = piece, position + 1
        yield from ends.values()

    def _miscoded(self, read: Read | StateRead, written: Codecs) -> frozenset[int]:
        judged = self._judged.get(read.group)
        if not (judged and judged[0] is written and judged[1] is read.codecs):
            layers = zip(self._groups[read.group].caches, written, read.codecs, strict=False)
            places = frozenset(n for n, layer in enumerate(layers) if _is_miscoded(*layer))
            judged = self._judged[read.group] = written, read.codecs, places
        return judged[2]


def _together(spans: list[Contents]) -> Contents:
    if len(spans) == 1:
        return spans[0]
    return Contents(
        any(span.wrong for span in spans),
        any(span.across_a_salt for span in spans),
        _NO_LAYERS.union(*(span.miscoded for span in spans)),
    )


@lru_cache(maxsize=64)
def _common_prefix(one: Request, other: Request) -> int:
    return one.content.common_prefix(other.content)


def _is_miscoded(cache: LayerCache, written: Codec, read: Codec) -> bool:
    """A layer must be stored as was asked, be loaded as it was stored, and fit its scales."""
    asked = cache.asked
    if (written.dtype, written.source) != (asked.dtype, asked.source):
        return True
    if (read.dtype, read.scales) != (written.dtype, written.scales):
        return True
    if asked.source != "calibrated" and written.scales != asked.scales:
        return True
    stored = FORMATS[written.dtype]
    return any(
        not 0 < scale < float("inf")
        or saturates(reach, stored, scale)
        or flushes(reach, stored, scale)
        for reach, scale in zip(cache.ranges, written.scales, strict=True)
    )
