"""The journal shows what lies in the slots that each read needs.

The kernels can replay only a sample of a long run. This looks at every read, and costs little.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import Group, Mamba
from sim.replay.journal import Journal, Page
from sim.replay.script import Piece
from sim.replay.truth import flushes, saturates
from sim.trace.events import Read
from sim.trace.request import Request
from sim.trace.slots import SlotRun, addressed, locate, touched_blocks


class Contents(NamedTuple):
    """This is what is wrong with the slots that a read needs."""

    wrong: bool = False
    """Some slot does not hold its position of this request."""
    across_a_salt: bool = False
    miscoded: frozenset[int] = frozenset()
    """These are the places of the group's caches whose format or scale is at fault."""


class _Sound(NamedTuple):
    """These pages, from `column` on, held all that they should at a request's last read."""

    codecs: Codecs
    column: int
    pages: list[Page | None]


class NeededSlots:
    def __init__(self, journal: Journal, pool: str) -> None:
        self._journal, self._pool = journal, pool
        self._groups, self._pages = journal.pools[pool].groups, journal.pages[pool]
        self._sound: dict[tuple[Request, int], _Sound] = {}
        self._judged: dict[int, tuple[Codecs, Codecs, frozenset[int]]] = {}

    def forget(self, request: Request, group: int) -> None:
        self._sound.pop((request, group), None)

    def look(self, read: Read) -> Contents:
        group, journal = self._groups[read.group], self._journal
        if group.is_attention and not read.unit:
            return self._attention(read, group)
        if isinstance(group, Mamba) and not read.start:  # The state after no token is zeros.
            page = self._pages.get(read.blocks[0], ()) if read.blocks else ()
            found = journal.origins(self._pool, page, journal.whole(self._pool))
            return Contents(wrong=any(isinstance(one, Piece) or one.junk for one in found))
        return self._compare(read, group, group.needed(read.start, read.stop))

    def _attention(self, read: Read, group: Group) -> Contents:
        """Pass over the leading pages that have not changed since the request's last read."""
        size, first = group.block_size, group.first_needed(read.start)
        column, pages = first // size, list(map(self._pages.get, touched_blocks(read, group)))
        sound = self._sound.get((read.request, read.group))
        if sound and sound.codecs is read.codecs and sound.column <= column:
            kept = sound.pages[column - sound.column :]
            if pages[: len(kept)] == kept:
                first = max(first, (column + len(kept)) * size)
        contents = self._compare(read, group, range(first, read.stop))
        if contents == Contents():
            whole = pages[: max(0, min(read.stop, read.rejected_from) // size - column)]
            self._sound[read.request, read.group] = _Sound(read.codecs, column, whole)
        return contents

    def _compare(self, read: Read, group: Group, positions: range) -> Contents:
        reached = addressed(read, group)
        wrong = bool(positions) and not (positions[0] in reached and positions[-1] in reached)
        salted, miscoded = False, frozenset[int]()
        for run in locate(read, group, positions.start, positions.stop):
            for piece, end in self._writers(read.group, run):
                if piece is None:
                    wrong = True
                    continue
                true_until = min(piece.rejected_from, read.rejected_from)
                if piece.request is read.request:
                    wrong |= end > true_until and piece.rejected_from != read.rejected_from
                else:
                    shared = _common_prefix(piece.request, read.request) - group.drafter
                    wrong |= end > min(shared, true_until)
                    salted |= piece.request.identity.salt != read.request.identity.salt
                miscoded |= self._miscoded(read, piece.codecs)
        return Contents(wrong, salted, miscoded)

    def _writers(self, group: int, run: SlotRun) -> Iterator[tuple[Piece | None, int]]:
        """Yield the pieces that hold the run's positions, each with its end. None marks a gap."""
        page = self._pages.get(run.block, ())
        last = page[-1] if page else None
        in_place = isinstance(last, Piece) and (last.group, last.base) == (group, run.base)
        if in_place and isinstance(last, Piece) and last.start <= run.start < run.stop <= last.stop:
            yield last, run.stop
            return
        slots = self._journal.slots(self._pool, page, group)
        ends: dict[int, tuple[Piece | None, int]] = {}
        for position, slot in enumerate(run.slots, run.start):
            held = slots[slot]
            piece = held[0] if held and held[1] == position else None
            ends[id(piece)] = piece, position + 1
        yield from ends.values()

    def _miscoded(self, read: Read, written: Codecs) -> frozenset[int]:
        judged = self._judged.get(read.group)
        if not (judged and judged[0] is written and judged[1] is read.codecs):
            layers = zip(self._groups[read.group].caches, written, read.codecs, strict=False)
            places = frozenset(n for n, layer in enumerate(layers) if _is_miscoded(*layer))
            judged = self._judged[read.group] = written, read.codecs, places
        return judged[2]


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
