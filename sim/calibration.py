"""The layers' codecs during a run. Only calibration ever changes one."""

from dataclasses import replace

from sim.core.codecs import Codec, LayerCache, calibrated
from sim.core.formats import FORMATS
from sim.core.groups import Group
from sim.core.tokens import stable_hash
from sim.design.scale_calibration import Layer
from sim.layout import Layout


class Calibration:
    def __init__(self, layout: Layout) -> None:
        self._groups = layout.groups
        self._policy = layout.calibrate
        self.written = [storage.written for storage in layout.storage]
        self.read = [storage.read for storage in layout.storage]
        """For each group. A change replaces the tuple, so Ops can share it."""
        self.count = 0
        self._passes = 0

    def changes(self) -> dict[tuple[int, int], Codec]:
        """Begin a forward pass. Returns the new codecs by group and cache, and applies none."""
        if self._policy is None:
            return {}
        forward_pass, self._passes = self._passes, self._passes + 1
        return {
            (index, place): _fitted(group, cache, codec, forward_pass)
            for index, group in enumerate(self._groups)
            for place, (cache, codec) in enumerate(
                zip(group.caches, self.written[index], strict=True)
            )
            if FORMATS[codec.dtype].quantised
            and not cache.indexer
            and self._policy(
                Layer(cache.layer, group.mla, codec.source == "calibrated"), forward_pass
            )
        }

    def apply(self, changes: dict[tuple[int, int], Codec]) -> None:
        self.count += len(changes)
        for index in {index for index, _ in changes}:
            for codecs in (self.written, self.read):
                codecs[index] = tuple(
                    replace(changes[index, place], dtype=codec.dtype)
                    if (index, place) in changes
                    else codec
                    for place, codec in enumerate(codecs[index])
                )


def _fitted(group: Group, cache: LayerCache, codec: Codec, forward_pass: int) -> Codec:
    """One batch shows only part of a layer's range: from half of it to all of it."""
    share = 0.5 + stable_hash(cache.layer, forward_pass) % 501 / 1000
    return calibrated(codec.dtype, (cache.ranges[0] * share, cache.ranges[1] * share), group.mla)
