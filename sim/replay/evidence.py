"""The evidence is what the journal shows to be wrong with a read, without the sanitizer.

A right output cannot tell a harmless fault from a false finding, and the kernels can replay only
a sample of a long run. This looks at every read, and costs little.
"""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import torch

from kvsan_reference import codecs
from sim.caches.codecs import DEFAULT_RANGE, Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring
from sim.findings import FindingKind
from sim.replay.journal import Arrival, Entry, Journal, Page
from sim.replay.script import Harmless, Piece, Wipe
from sim.replay.truth import is_unusable
from sim.trace.events import Free, Read
from sim.trace.request import Request
from sim.trace.slots import SlotRun, addressed, locate, masked, touched, touched_blocks

Faults = dict[FindingKind, Harmless | None]
"""The evidence bears out these kinds of finding. With each goes why the output may be right."""


class _Contents(NamedTuple):
    """This is what is wrong with the slots that a read needs."""

    wrong: bool = False
    """Some slot does not hold its position of this request."""
    across_a_salt: bool = False
    miscoded: frozenset[int] = frozenset()


class _Sound(NamedTuple):
    """These pages, from `column` on, held all that they should at a request's last read."""

    codecs: Codecs
    column: int
    pages: list[Page | None]


class Evidence:
    """It looks at the reads of one pool."""

    def __init__(self, journal: Journal, pool: str) -> None:
        self._journal, self._groups = journal, journal.pools[pool].groups
        self._sound: dict[tuple[Request, int], _Sound] = {}

    def forget(self, free: Free) -> None:
        self._sound.pop((free.request, free.group), None)

    def look(self, read: Read, given_up: set[int]) -> tuple[Faults, frozenset[int]]:
        """Return the faults, and the places of the group's caches with a faulty format or scale.

        `given_up` has the blocks that the read needs, and that its request may no longer use.
        """
        group, faults = self._groups[read.group], Faults()
        found = self._contents(read, group)
        is_mistold = read.length != group.needed(read.start, read.stop).stop
        is_mistold &= not isinstance(group, Ring)  # A ring's kernel takes no length.
        if found.wrong or found.across_a_salt or given_up or is_mistold:
            why = self._why_harmless(read, group, found, given_up)
            faults |= {FindingKind.WRONG_READ: why, FindingKind.RING_OVERWRITE: why}
        if found.miscoded:
            faults[FindingKind.BAD_SCALE] = Harmless.FITS_THE_SCALE
            faults[FindingKind.DTYPE_MISMATCH] = None
        if group.is_attention and can_be_nan(self._journal, read, masked(read, group)):
            faults[FindingKind.STALE_PAGE] = Harmless.STALE_BUT_FINITE
        return faults, found.miscoded

    def _contents(self, read: Read, group: Group) -> _Contents:
        journal, first = self._journal, group.first_needed(read.start)
        if isinstance(group, Mamba) and not read.start:  # The state after no token is zeros.
            page = journal.page(read.pool, read.blocks[0]) if read.blocks else ()
            found = journal.origins(page, journal.whole)
            return _Contents(wrong=any(isinstance(one, Piece) or one.junk for one in found))
        if read.unit or not group.is_attention:
            return self._compare(read, group, group.needed(read.start, read.stop))
        # Pass over the leading pages that have not changed since the request's last read.
        size, column = group.block_size, first // group.block_size
        pages = list(map(journal.pages[read.pool].get, touched_blocks(read, group)))
        sound = self._sound.get((read.request, read.group))
        if sound and sound.codecs is read.codecs and sound.column <= column:
            kept = sound.pages[column - sound.column :]
            if pages[: len(kept)] == kept:
                first = max(first, (column + len(kept)) * size)
        contents = self._compare(read, group, range(first, read.stop))
        if contents == _Contents():
            whole = pages[: max(0, min(read.stop, read.rejected_from) // size - column)]
            self._sound[read.request, read.group] = _Sound(read.codecs, column, whole)
        return contents

    def _compare(self, read: Read, group: Group, positions: range) -> _Contents:
        reached = addressed(read, group)
        wrong = bool(positions) and not (positions[0] in reached and positions[-1] in reached)
        salted, written = False, dict[int, Codecs]()
        for run in locate(read, group, positions.start, positions.stop):
            for piece, end in self._writers(read, run):
                if piece is None:
                    wrong = True
                    continue
                true_until = min(piece.rejected_from, read.rejected_from)
                if piece.request is read.request:
                    wrong |= end > true_until and piece.rejected_from != read.rejected_from
                else:
                    shared = common_prefix(piece.request, read.request) - group.drafter
                    wrong |= end > min(shared, true_until)
                    salted |= piece.request.identity.salt != read.request.identity.salt
                written[id(piece.codecs)] = piece.codecs
        miscoded = set()
        for stored in written.values():
            layers = enumerate(zip(group.caches, stored, read.codecs, strict=False))
            miscoded |= {place for place, layer in layers if _is_miscoded(*layer)}
        return _Contents(wrong, salted, frozenset(miscoded))

    def _writers(self, read: Read, run: SlotRun) -> Iterator[tuple[Piece | None, int]]:
        """Yield the pieces that hold the run's positions, each with its end. None marks a gap."""
        page = self._journal.page(read.pool, run.block)
        last = page[-1] if page else None
        covers = isinstance(last, Piece) and last.start <= run.start and run.stop <= last.stop
        if covers and isinstance(last, Piece) and (last.group, last.base) == (read.group, run.base):
            yield last, run.stop
            return
        slots = self._journal.slots(read.pool, page, read.group)
        for position, slot in enumerate(run.slots, run.start):
            held = slots[slot]
            yield held[0] if held and held[1] == position else None, position + 1

    def _why_harmless(
        self, read: Read, group: Group, found: _Contents, given_up: set[int]
    ) -> Harmless | None:
        if found.across_a_salt:
            return Harmless.ACROSS_A_SALT
        if given_up:
            is_null = given_up == {NULL_BLOCK}
            return Harmless.NULL_BLOCK_KEPT if is_null else Harmless.NOT_OVERWRITTEN
        if not found.wrong:
            return Harmless.LENGTH
        if not group.is_attention:
            return None
        if _vanishes(group.caches[0].ranges[1] / DEFAULT_RANGE, read.codecs[0]):
            return Harmless.ROUNDED_TO_ZERO
        journal, positions = self._journal, []
        for run in touched(read, group):
            slots = journal.slots(read.pool, journal.page(read.pool, run.block), read.group)
            positions += [held[1] if held else -1 for held in map(slots.__getitem__, run.slots)]
        is_shuffled = positions != sorted(positions) == list(group.needed(read.start, read.stop))
        return Harmless.WRONG_ORDER if is_shuffled else None


def can_be_nan(journal: Journal, read: Read, runs: Iterable[SlotRun]) -> bool:
    """Say whether these slots hold bytes that can be NaN or Inf to the kernel of this read."""
    read_as = journal.pools[read.pool].groups[read.group].dtype

    def is_suspect(entry: Entry) -> bool:
        if isinstance(entry, Wipe):
            return entry.junk and all(FORMATS[read_as].nonfinite)
        if isinstance(entry, Arrival):  # It depends on what its sender held.
            return True
        return _decodes_to_nan(journal.pools[entry.pool].groups[entry.group].dtype, read_as)

    for run in runs:
        if any(map(is_suspect, page := journal.page(read.pool, run.block))):
            extent = journal.extent_of(read.pool, read.group, run.slots)
            if any(map(is_suspect, journal.origins(page, extent))):
                return True
    return False


@lru_cache(maxsize=64)
def common_prefix(one: Request, other: Request) -> int:
    return one.content.common_prefix(other.content)


@lru_cache(maxsize=1024)
def _is_miscoded(layer: LayerCache, written: Codec, read: Codec) -> bool:
    """A layer must be stored as was asked, be loaded as it was stored, and fit its scales."""
    asked = layer.asked
    if (written.dtype, written.source) != (asked.dtype, asked.source):
        return True
    if (read.dtype, read.scales) != (written.dtype, written.scales):
        return True
    if asked.source != "calibrated" and written.scales != asked.scales:
        return True
    largest = FORMATS[written.dtype].largest * (1 + 1e-7)  # A fitted scale's last digit may be off.
    return any(
        is_unusable(written.dtype, scale, reach) or reach > largest * scale
        for reach, scale in zip(layer.ranges, written.scales, strict=True)
    )


@lru_cache(maxsize=64)
def _vanishes(typical: float, codec: Codec) -> bool:
    return not codecs.round_trip(torch.full([16], typical), codec.dtype, codec.scales[1]).any()


@cache
def _decodes_to_nan(written: str, read: str) -> bool:
    """Try it on the real bytes of plain values, of tiny ones, and of some that fill the format."""
    if written == read:
        return False
    values = torch.randn(144, 1024, generator=torch.Generator().manual_seed(0))
    rows = [values, values * 1e-6]
    if FORMATS[written].quantised:
        rows.append(values.clamp(-2, 2) / 2 * codecs.largest(written))
    raw = codecs.encode(torch.cat(rows), written).reshape(-1, 36)  # Any format's units divide 36.
    return not codecs.decode(raw, read).isfinite().all()
