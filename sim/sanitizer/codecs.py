"""The invariants of a codec: a slot is read as it was written, and was written as asked."""

from collections.abc import Sequence
from math import isfinite

from sim.caches.codecs import Codec, Codecs, LayerCache
from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.sanitizer.fault import Fault, Flaw, Miscoding
from sim.sanitizer.shadow import Shadow
from sim.trace.events import Read
from sim.trace.slots import touched

_SLACK = 1 + 1e-6  # A scale fitted exactly to a range must not fail on its last digit.


def overshoot(cache: LayerCache, codec: Codec) -> tuple[float, float]:
    """Return a layer's largest key and value, as multiples of the most that the codec can store."""
    largest = FORMATS[codec.dtype].largest
    return cache.ranges[0] / codec.scales[0] / largest, cache.ranges[1] / codec.scales[1] / largest


class CodecChecker:
    """While a group has written with one set of codecs only, no page needs a look."""

    def __init__(self, groups: Sequence[Group], shadow: Shadow) -> None:
        self._groups = groups
        self._shadow = shadow
        self.trusted: list[Codecs | None] = [None] * len(groups)
        """A read with these codecs is sound, whatever it reads."""
        self._last_written: list[Codecs | None] = [None] * len(groups)
        self._varied = [False] * len(groups)
        self._judged: list[tuple[Codecs, Codecs, Miscoding | None] | None] = [None] * len(groups)

    def note(self, group: int, codecs: Codecs) -> None:
        """Call it for all that is stored in a group."""
        earlier = self._last_written[group]
        if codecs is not earlier:
            self._varied[group] |= earlier is not None and earlier != codecs
            self._last_written[group], self.trusted[group] = codecs, None

    def asked(self, group: int) -> Codecs:
        """Return the codecs that a group asks for. Calibrated ones are known from its writes."""
        written = self._last_written[group]
        return tuple(
            written[place] if written and cache.asked.source == "calibrated" else cache.asked
            for place, cache in enumerate(self._groups[group].caches)
        )

    def check(self, read: Read) -> Fault | None:
        """Call it only once the needed slots are known to hold the right content."""
        written, width = self._last_written[read.group], self._shadow.slot_cells[read.group]
        if written and not self._varied[read.group] and not self._judge(read, written):
            self.trusted[read.group] = read.codecs
            return None
        for run in touched(read, self._groups[read.group]):
            for cell, _, extent in self._shadow.extents_in(run, read.group):
                if found := self._judge(read, extent.writer.codecs):
                    position = run.base + cell // width
                    return Fault(
                        found.flaw.kind, read, position, run.block, extent, miscoding=found
                    )
        return None

    def _judge(self, read: Read, written: Codecs) -> Miscoding | None:
        known = self._judged[read.group]
        if not (known and known[0] is written and known[1] is read.codecs):
            worst = _worst(self._groups[read.group].caches, written, read.codecs)
            known = self._judged[read.group] = written, read.codecs, worst
        return known[2]


def _worst(caches: Sequence[LayerCache], written: Codecs, read: Codecs) -> Miscoding | None:
    flawed = [
        Miscoding(flaw, place, written[place], read[place], 0)
        for place, cache in enumerate(caches)
        if (flaw := _flaw(cache, written[place], read[place]))
    ]

    def gravity(found: Miscoding) -> tuple[int, float]:
        excess = (
            overshoot(caches[found.cache], found.written) if found.flaw is Flaw.SATURATES else [0]
        )
        return found.flaw.value, -max(excess)

    return min(flawed, key=gravity)._replace(others=len(flawed) - 1) if flawed else None


def _flaw(cache: LayerCache, written: Codec, read: Codec) -> Flaw | None:
    asked, stored = cache.asked, FORMATS[written.dtype]
    if read.dtype != written.dtype:
        return Flaw.READ_FORMAT
    if written.dtype != asked.dtype:
        return Flaw.STORED_FORMAT
    if not all(isfinite(scale) and scale > 0 for scale in written.scales):
        return Flaw.UNUSABLE_SCALE
    if read.scales != written.scales:
        return Flaw.READ_SCALE
    if max(overshoot(cache, written)) > _SLACK:
        return Flaw.SATURATES
    if min(overshoot(cache, written)) * stored.largest < stored.smallest / 2:
        return Flaw.FLUSHES
    as_asked = asked.source == "calibrated" or written.scales == asked.scales
    return None if as_asked and written.source == asked.source else Flaw.SCALE_SOURCE
