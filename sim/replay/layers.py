"""Formats and scales differ by layer, so a slice can be played for one layer alone.

The pool stands for each group's first layer. Up to 8 layers with other formats, scales or ranges
get one read each, on a pool of their own.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import isfinite

from msgspec import structs

from kvsan_kernels.calibrate import absmax
from sim.caches.codecs import Codec, Codecs, LayerCache, calibrated
from sim.caches.formats import FORMATS
from sim.replay.launcher import Launcher
from sim.replay.script import Action, Piece, Probe, Script, Wipe, probe_of
from sim.replay.shapes import Shapes, shapes_of
from sim.replay.stream import Played, play
from sim.replay.truth import Truth
from sim.result import ScaleError
from sim.trace.events import Copy, Pool, Read


class LayerSlice:
    """It keeps of a slice what the read's group wrote, as the group's cache at `place` sees it."""

    def __init__(self, script: Script, place: int, pools: Mapping[str, Pool]) -> None:
        self._pools, self._script = pools, list(_recoded(script, lambda codecs: codecs[place]))
        self._read = read = probe_of(self._script).read
        self.cache = pools[read.pool].groups[read.group].caches[place]
        stored = [action.codecs for action in self._script if isinstance(action, Piece)]
        self._dtype = (stored[-1] if stored else read.codecs)[0].dtype

    def play(self, launcher: Launcher, seed: int) -> Played:
        return play(self._script, self._shapes(self.cache), launcher, seed)

    def scale_error(self, launcher: Launcher, seed: int) -> ScaleError | None:
        """Return None unless the scenario says something of this layer's scales or values."""
        cache, dtype, read = self.cache, self._dtype, self._read
        plain = cache == LayerCache(cache.layer, Codec(cache.asked.dtype), indexer=cache.indexer)
        if plain or not FORMATS[dtype].quantised or dtype != read.codecs[0].dtype:
            return None
        shapes = self._shapes(replace(cache, asked=Codec("fp32")))  # So the truth is not rounded.
        truth = Truth(shapes[read.pool][read.group], seed, launcher.place)
        span = read.request, truth.group.first_needed(read.start), read.stop, read.rejected_from
        key, value = truth.keys_and_values(truth.ids([span]))
        fitted = calibrated(dtype, (absmax(key), absmax(value)), truth.group.mla)
        launcher.launches += 2

        def error(codec_of: Callable[[Codecs], Codec]) -> float | None:
            ((_, outcome),) = play(list(_recoded(self._script, codec_of)), shapes, launcher, seed)
            return round(outcome.error, 4) if isfinite(outcome.error) else None

        return ScaleError(
            group=read.group,
            layer=cache.layer,
            as_run=error(lambda codecs: codecs[0]),
            uncalibrated=error(lambda _: Codec(dtype)),
            calibrated=error(lambda _: fitted),
        )

    def _shapes(self, cache: LayerCache) -> Shapes:
        """The read's group stands in for all others, so the pages are those of this layer."""
        index, groups = self._read.group, {}
        for name, pool in self._pools.items():
            group = pool.groups[min(index, len(pool.groups) - 1)]
            groups[name] = [replace(group, dtype=self._dtype, caches=(cache,))] * len(pool.groups)
        return shapes_of(groups)


def distinct_caches(read: Read, caches: tuple[LayerCache, ...]) -> list[int]:
    """Return the place of one cache of each sort. The first cache is one of them."""
    sorts: dict[object, int] = {}
    for place, (cache, codec) in enumerate(zip(caches, read.codecs, strict=True)):
        sorts.setdefault((replace(cache, layer=0), codec.dtype), place)
    return list(sorts.values())


def _recoded(script: Script, codec_of: Callable[[Codecs], Codec]) -> Iterator[Action]:
    """Yield the actions that concern the read's group, with one codec in place of each layer's."""
    group = probe_of(script).read.group
    for action in script:
        if isinstance(action, Probe):
            codecs = (codec_of(action.read.codecs),)
            yield action._replace(read=structs.replace(action.read, codecs=codecs))
        elif isinstance(action, Piece) and action.group == group:
            yield action._replace(codecs=(codec_of(action.codecs),))
        elif (isinstance(action, Wipe) and not action.junk) or (
            isinstance(action, Copy) and (action.group == group or not action.unit)
        ):
            yield action
