"""The layers' codecs during a run. Only calibration ever changes one."""

from dataclasses import replace

from sim.caches.codecs import Codec, LayerCache, Pair, calibrated
from sim.caches.formats import FORMATS
from sim.engines.layout import Layout
from sim.faults.scale_calibration import Layer
from sim.trace.tokens import stable_hash

Changes = dict[tuple[int, int], Codec]


class Calibration:
    def __init__(self, layout: Layout) -> None:
        self._groups = layout.groups
        self._policy = layout.calibrate
        self.written = [storage.written for storage in layout.storage]
        self.read = [one.written if one.read == one.written else one.read for one in layout.storage]
        """Each group has a tuple in both. A change replaces it, so events can share it."""
        self.count = 0
        self._passes = 0

    def changes(self) -> Changes:
        """Begin a forward pass. Return the new codecs by group and cache, and apply none."""
        forward_pass, self._passes = self._passes, self._passes + 1
        return self._decide(forward_pass, None)

    def warm_up(self, peak: float) -> Changes:
        """Return the changes for a pass whose largest key and value is `peak` in every layer."""
        return self._decide(0, peak)

    def _decide(self, forward_pass: int, warm_up_peak: float | None) -> Changes:
        changes: Changes = {}
        warming_up = warm_up_peak is not None
        for index, group in enumerate(self._groups if self._policy else ()):
            for place, codec in enumerate(self.written[index]):
                cache = group.caches[place]
                if cache.indexer or not FORMATS[codec.dtype].quantised:
                    continue
                layer = Layer(cache.layer, group.mla, codec.source == "calibrated", warming_up)
                if self._policy and self._policy(layer, forward_pass):
                    peaks = _seen(cache, forward_pass, warm_up_peak)
                    changes[index, place] = calibrated(codec.dtype, peaks, group.mla)
        return changes

    def apply(self, changes: Changes) -> None:
        self.count += len(changes)
        for index in {index for index, _ in changes}:
            for codecs in (self.written, self.read):
                codecs[index] = tuple(
                    replace(changes[index, place], dtype=codec.dtype)
                    if (index, place) in changes
                    else codec
                    for place, codec in enumerate(codecs[index])
                )


def _seen(cache: LayerCache, forward_pass: int, warm_up_peak: float | None) -> Pair:
    """A real batch shows only part of a layer's range: from half of it to all of it."""
    if warm_up_peak is not None:
        return warm_up_peak, warm_up_peak
    share = 0.5 + stable_hash(cache.layer, forward_pass) % 501 / 1000
    return cache.ranges[0] * share, cache.ranges[1] * share
