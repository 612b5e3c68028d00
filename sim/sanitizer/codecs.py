"""The invariants of a codec: a slot is read as it was written, and was written as asked."""

from collections.abc import Iterator, Sequence
from math import isfinite

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.sanitizer.fault import Fault, Miscoding
from sim.sanitizer.reads import first_needed
from sim.sanitizer.shadow import Extent, Shadow
from sim.trace.ops import Read, Write

FLAWS = {
    "read-format": "dtype-mismatch",
    "stored-format": "dtype-mismatch",
    "unusable-scale": "bad-scale",
    "read-scale": "bad-scale",
    "saturates": "bad-scale",
    "flushes": "bad-scale",
    "scale-source": "bad-scale",
}
"""With the kind of finding that each is. The gravest comes first."""

_SLACK = 1 + 1e-6  # A scale fitted exactly to a range must not fail on its last digit.


def overshoot(cache: LayerCache, codec: Codec) -> tuple[float, float]:
    """The layer's largest key and value, as multiples of the largest that the codec can store."""
    largest = FORMATS[codec.dtype].largest
    return cache.ranges[0] / codec.scales[0] / largest, cache.ranges[1] / codec.scales[1] / largest


class CodecChecker:
    """While a group has written with one set of codecs only, no page needs a look."""

    def __init__(self, groups: Sequence[Group], shadow: Shadow) -> None:
        self._groups = groups
        self._shadow = shadow
        self.last_written: list[Codecs | None] = [None] * len(groups)
        self.trusted: list[Codecs | None] = [None] * len(groups)
        """A read with these codecs is sound, whatever it reads."""
        self._varied = [False] * len(groups)
        self._judged: list[tuple[Codecs, Codecs, Miscoding | None] | None] = [None] * len(groups)

    def note_change(self, op: Write) -> None:
        earlier = self.last_written[op.group]
        self._varied[op.group] |= earlier is not None and earlier != op.codecs
        self.last_written[op.group], self.trusted[op.group] = op.codecs, None

    def check(self, op: Read) -> Fault | None:
        """Call it only once the needed slots are known to hold the right content."""
        written = self.last_written[op.group]
        if written and not self._varied[op.group] and not self._judge(op, written):
            self.trusted[op.group] = op.codecs
            return None
        for position, block, extent in self._needed(op):
            if miscoding := self._judge(op, extent.write.codecs):
                return Fault(FLAWS[miscoding.flaw], op, position, block, extent, None, miscoding)
        return None

    def _needed(self, op: Read) -> Iterator[tuple[int, int, Extent]]:
        """Each extent that holds needed positions, with the first of them and its block."""
        group, width = self._groups[op.group], self._shadow.slot_cells[op.group]
        first, size = first_needed(group, op.start), group.block_size
        for column in range(first // size, (op.stop - 1) // size + 1):
            for extent in self._shadow.page(op.table[column]):
                low, high = (column * size + cell // width for cell in (extent.low, extent.high))
                if high > first and low < op.stop:
                    yield max(low, first), op.table[column], extent

    def _judge(self, op: Read, written: Codecs) -> Miscoding | None:
        known = self._judged[op.group]
        if not (known and known[0] is written and known[1] is op.codecs):
            worst = _worst(self._groups[op.group].caches, written, op.codecs)
            known = self._judged[op.group] = written, op.codecs, worst
        return known[2]


def _worst(caches: Sequence[LayerCache], written: Codecs, read: Codecs) -> Miscoding | None:
    flawed = [
        Miscoding(flaw, place, written[place], read[place], 0)
        for place, cache in enumerate(caches)
        if (flaw := _flaw(cache, written[place], read[place]))
    ]

    def gravity(found: Miscoding) -> tuple[int, float]:
        excess = overshoot(caches[found.cache], found.written) if found.flaw == "saturates" else [0]
        return list(FLAWS).index(found.flaw), -max(excess)

    return min(flawed, key=gravity)._replace(others=len(flawed) - 1) if flawed else None


def _flaw(cache: LayerCache, written: Codec, read: Codec) -> str | None:
    asked, stored = cache.asked, FORMATS[written.dtype]
    if read.dtype != written.dtype:
        return "read-format"
    if written.dtype != asked.dtype:
        return "stored-format"
    if not all(isfinite(scale) and scale > 0 for scale in written.scales):
        return "unusable-scale"
    if read.scales != written.scales:
        return "read-scale"
    if max(overshoot(cache, written)) > _SLACK:
        return "saturates"
    if min(overshoot(cache, written)) * stored.largest < stored.smallest / 2:
        return "flushes"
    as_asked = asked.source == "calibrated" or written.scales == asked.scales
    return None if as_asked and written.source == asked.source else "scale-source"
