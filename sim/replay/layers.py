"""One layer of one group, on a pool of its own: for formats and scales, which differ by layer."""

from dataclasses import replace
from math import isfinite

from sim.caches.codecs import Codec, LayerCache, calibrated
from sim.caches.formats import FORMATS
from sim.replay.outcome import Outcome
from sim.replay.player import Player
from sim.replay.script import Action, Move, Probe, Script, Store, Wipe
from sim.replay.shapes import Pools, shapes_of
from sim.result import ScaleError
from sim.trace.ops import Read


class LayerSlice:
    """A slice, cut down to what the group of its read wrote, as the cache at `place` sees it."""

    def __init__(self, script: Script, place: int, pools: Pools, player: Player) -> None:
        probe = script[-1]
        assert isinstance(probe, Probe)
        assert isinstance(probe.read, Read)
        self.probe, self._read, self._place, self._player = probe, probe.read, place, player
        index = probe.read.group
        self._group = pools[probe.pool].groups[index]
        self.cache: LayerCache = self._group.caches[place]
        self._stores = [action for action in script if _concerns(action, index)]
        last = next(action for action in reversed(self._stores) if isinstance(action, Store))
        self._dtype = last.pieces[0].codecs[place].dtype
        alone = {
            name: [replace(shapes.groups[index], dtype=self._dtype)] * len(shapes.groups)
            for name, shapes in pools.items()
        }
        self._shapes = shapes_of(alone, place)

    def play(self, seed: int) -> Outcome:
        return self._play([*self._stores, self.probe], seed)

    def scale_error(self, seed: int) -> ScaleError | None:
        """None unless the scenario says something of this layer's scales or values."""
        cache, dtype = self.cache, self._dtype
        plain = cache == LayerCache(cache.layer, Codec(cache.asked.dtype), indexer=cache.indexer)
        if plain or not FORMATS[dtype].quantised or dtype != self._read.codecs[self._place].dtype:
            return None
        peaks = self._player.peaks(self._shapes[self.probe.pool], self._read, seed)
        outcomes = (
            self.play(seed),
            self._play(self._recoded(Codec(dtype)), seed),
            self._play(self._recoded(calibrated(dtype, peaks, self._group.mla)), seed),
        )
        as_run, uncalibrated, fitted = (
            round(outcome.error, 4) if isfinite(outcome.error) else None for outcome in outcomes
        )
        return ScaleError(
            group=self._read.group,
            layer=cache.layer,
            as_run=as_run,
            uncalibrated=uncalibrated,
            calibrated=fitted,
        )

    def _play(self, script: Script, seed: int) -> Outcome:
        ((_, outcome),) = self._player.play(script, seed, self._shapes)
        return outcome

    def _recoded(self, codec: Codec) -> Script:
        codecs = (codec,) * len(self._group.caches)
        script: Script = [
            Store([piece._replace(codecs=codecs) for piece in action.pieces], action.pool)
            if isinstance(action, Store)
            else action
            for action in self._stores
        ]
        return [*script, Probe(replace(self._read, codecs=codecs), None, pool=self.probe.pool)]


def _concerns(action: Action, group: int) -> bool:
    if isinstance(action, Store):
        return action.pieces[0].group == group
    if isinstance(action, Move):
        return action.group == group
    return isinstance(action, Wipe) and not action.blank.junk


def distinct_caches(read: Read, caches: tuple[LayerCache, ...]) -> list[int]:
    """The place of one cache of each sort. The first cache is one of them."""
    sorts: dict[object, int] = {}
    for place, (cache, codec) in enumerate(zip(caches, read.codecs, strict=True)):
        sorts.setdefault((replace(cache, layer=0), codec.dtype), place)
    return list(sorts.values())
