"""The page of a finding about formats or scales shows them for each layer."""

from collections.abc import Mapping
from math import isfinite

from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.report.page.words import Json
from sim.trace.events import Access, Event, Pool, Read, Write

CACHES_DRAWN = 6


def codec_rows(pool: Pool, events: list[Event], layers: Mapping[int, int]) -> list[Json]:
    """Describe the caches that are nearest to the layer which `layers` gives for each group."""
    rows = []
    for index, layer in layers.items():
        accesses = [one for one in events if isinstance(one, Access) and one.pool == pool.name]
        accesses = [one for one in accesses if one.group == index]
        written = next((one.codecs for one in accesses if isinstance(one, Write)), ())
        reads = [one.codecs for one in accesses if isinstance(one, Read)]
        # Shared layers and prefills may each read in a way of their own.
        read = max(reads, key=written.__ne__, default=())
        if not (written and read):
            continue
        caches = pool.groups[index].caches
        nearest = sorted(range(len(caches)), key=lambda place: abs(caches[place].layer - layer))
        for place in sorted(nearest[:CACHES_DRAWN]):
            cache, codec = caches[place], written[place]
            limits = [FORMATS[codec.dtype].largest * scale for scale in codec.scales]
            rows.append(
                {
                    "group": index,
                    "name": cache.name,
                    "asked": _codec(cache.asked),
                    "written": _codec(codec),
                    "read": _codec(read[place]),
                    "ranges": cache.ranges,
                    "limits": [limit if isfinite(limit) else 0 for limit in limits],
                }
            )
    return rows


def _codec(codec: Codec) -> Json:
    """Scales are given as text, because one may be NaN, which JSON lacks."""
    scales = [f"{scale:.3g}" for scale in codec.scales]
    quantised = FORMATS[codec.dtype].quantised
    return {"dtype": codec.dtype, "source": codec.source, "scales": scales if quantised else None}
