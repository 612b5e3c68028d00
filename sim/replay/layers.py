"""Formats and scales differ by layer, so a slice can be played for one layer alone."""

from dataclasses import replace
from math import isfinite

from msgspec import structs

from sim.caches.codecs import Codec, LayerCache, Pair, calibrated
from sim.caches.formats import FORMATS
from sim.replay.content import content_ids
from sim.replay.launcher import Launcher
from sim.replay.outcome import Outcome
from sim.replay.player import play
from sim.replay.script import Action, Probe, Script, Store, Wipe, probe_of
from sim.replay.shapes import PoolShapes, shapes_of
from sim.replay.truth import Truth
from sim.result import ScaleError
from sim.trace.events import Copy, Read


class LayerSlice:
    """It keeps of a slice what the read's group wrote, as the group's cache at `place` sees it."""

    def __init__(
        self, script: Script, place: int, shapes: PoolShapes, launcher: Launcher, seed: int
    ) -> None:
        self.probe, self._place, self._launcher, self._seed = (
            probe_of(script),
            place,
            launcher,
            seed,
        )
        index = self.probe.read.group
        self._group = shapes[self.probe.pool].groups[index]
        self.cache: LayerCache = self._group.caches[place]
        self._stores = [action for action in script if _concerns(action, index)]
        last = next(action for action in reversed(self._stores) if isinstance(action, Store))
        self._dtype = last.pieces[0].codecs[place].dtype
        self._groups = {
            name: [replace(one.groups[index], dtype=self._dtype)] * len(one.groups)
            for name, one in shapes.items()
            if index < len(one.groups)
        }

    def play(self) -> Outcome:
        return self._play([*self._stores, self.probe], rounds=True)

    def scale_error(self) -> ScaleError | None:
        """Return None unless the scenario says something of this layer's scales or values."""
        cache, dtype, read = self.cache, self._dtype, self.probe.read
        plain = cache == LayerCache(cache.layer, Codec(cache.asked.dtype), indexer=cache.indexer)
        if plain or not FORMATS[dtype].quantised or dtype != read.codecs[self._place].dtype:
            return None
        scripts: list[Script] = [
            [*self._stores, self.probe],
            self._recoded(Codec(dtype)),
            self._recoded(calibrated(dtype, self._peaks(), self._group.mla)),
        ]
        errors = (self._play(script, rounds=False).error for script in scripts)
        as_run, uncalibrated, fitted = (round(one, 4) if isfinite(one) else None for one in errors)
        return ScaleError(
            group=read.group,
            layer=cache.layer,
            as_run=as_run,
            uncalibrated=uncalibrated,
            calibrated=fitted,
        )

    def _peaks(self) -> Pair:
        """Return what calibration on the content of the read would find."""
        read, launcher = self.probe.read, self._launcher
        truth = Truth(shapes_of(self._groups, self._place)[read.pool], read.group, self._seed)
        span = read.request, self._group.first_needed(read.start), read.stop, read.rejected_from
        key, value = truth.keys_and_values(content_ids([span], launcher.place, truth.ahead))
        return launcher.absmax(key), launcher.absmax(value)

    def _play(self, script: Script, rounds: bool) -> Outcome:
        shapes = shapes_of(self._groups, self._place, rounds)
        ((_, outcome),) = play(script, shapes, self._launcher, self._seed)
        return outcome

    def _recoded(self, codec: Codec) -> Script:
        codecs = (codec,) * len(self._group.caches)
        script: Script = [
            Store(action.pool, [piece._replace(codecs=codecs) for piece in action.pieces])
            if isinstance(action, Store)
            else action
            for action in self._stores
        ]
        return [*script, Probe(structs.replace(self.probe.read, codecs=codecs))]


def _concerns(action: Action, group: int) -> bool:
    if isinstance(action, Store):
        return action.pieces[0].group == group
    if isinstance(action, Copy):
        return action.group == group or not action.unit
    return isinstance(action, Wipe) and not action.blank.junk


def distinct_caches(read: Read, caches: tuple[LayerCache, ...]) -> list[int]:
    """Return the place of one cache of each sort. The first cache is one of them."""
    sorts: dict[object, int] = {}
    for place, (cache, codec) in enumerate(zip(caches, read.codecs, strict=True)):
        sorts.setdefault((replace(cache, layer=0), codec.dtype), place)
    return list(sorts.values())
