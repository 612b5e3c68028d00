"""The words for a slot that holds the right content, in the wrong format or under a bad scale."""

from sim.caches.codecs import Codec, LayerCache
from sim.caches.formats import FORMATS
from sim.sanitizer.codecs import overshoot
from sim.sanitizer.fault import Flaw, Miscoding

_SOURCES = {
    "default": "the default",
    "checkpoint": "the checkpoint's",
    "calibrated": "the calibrated",
}


def claim(request: str, cache: LayerCache, found: Miscoding) -> str:
    written, read, asked = found.written, found.read, cache.asked
    unmet = "" if written.source == asked.source else f", though {_wish(asked)}"
    if found.flaw is Flaw.READ_FORMAT:
        what = f"as {read.dtype}, but it was written as {written.dtype}"
    elif found.flaw is Flaw.STORED_FORMAT:
        what = f"as {written.dtype}, though {asked.dtype} was asked for"
    elif found.flaw is Flaw.UNUSABLE_SCALE:
        what = f"under {_scales(written)}; a scale must be finite and above 0"
    elif found.flaw is Flaw.READ_SCALE:
        what = f"under {_scales(read)}, but it was written under {_scales(written)}"
    elif found.flaw is Flaw.SATURATES:
        excess = overshoot(cache, written)
        half = int(excess[1] > excess[0])
        limit = FORMATS[written.dtype].largest * written.scales[half]
        under = f" under {_scales(written)}" if FORMATS[written.dtype].quantised else ""
        what = (
            f"clipped: its {('keys', 'values')[half]} reach {cache.ranges[half]:g}, and "
            f"{written.dtype} ends at {limit:g}{under}{unmet}"
        )
    elif found.flaw is Flaw.FLUSHES:
        excess = overshoot(cache, written)
        half = int(excess[1] < excess[0])
        what = (
            f"as zeros: its {('keys', 'values')[half]} reach only {cache.ranges[half]:g}, which "
            f"{written.dtype} rounds to 0 under {_scales(written)}{unmet}"
        )
    else:
        what = f"under {_scales(written)}, though {_wish(asked)}"
    more = f" (the worst of {found.others + 1} faulty caches in this group)" if found.others else ""
    return f"{request} reads {cache.name} {what}{more}"


def describe(cache: LayerCache, codec: Codec) -> str:
    under = f" under {_scales(codec)}" if FORMATS[codec.dtype].quantised else ""
    return f"{cache.name} as {codec.dtype}{under}"


def _scales(codec: Codec) -> str:
    keys, values = codec.scales
    numbers = f"scale {keys:.4g}" if keys == values else f"scales K {keys:.4g} and V {values:.4g}"
    return f"{_SOURCES[codec.source]} {numbers}"


def _wish(asked: Codec) -> str:
    if asked.source == "calibrated":
        return "calibration was asked for"
    return f"{_scales(asked)} should apply"
