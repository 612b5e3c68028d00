"""Each layer's format and scale, for the page of a finding about them."""

from collections.abc import Mapping
from math import isfinite

from sim.caches.codecs import Codec
from sim.caches.formats import FORMATS
from sim.report.page.memory import Memory
from sim.report.page.takes import Json
from sim.trace.ops import Access, Read, Write

CACHES_DRAWN = 6


def codec_rows(memory: Memory, layers: Mapping[int, int]) -> list[Json]:
    """Of the caches nearest to the layer that `layers` gives for each group."""
    rows = []
    for index, layer in layers.items():
        ops = [op for op in memory.ops if isinstance(op, Access) and op.group == index]
        written = next((op.codecs for op in ops if isinstance(op, Write)), ())
        reads = [op.codecs for op in ops if isinstance(op, Read)]
        # Shared layers and prefills may each read in a way of their own.
        read = max(reads, key=written.__ne__, default=())
        if not (written and read):
            continue
        caches = memory.pool.groups[index].caches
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
    """A scale may be NaN, which JSON lacks."""
    scales = [f"{scale:.3g}" for scale in codec.scales]
    quantised = FORMATS[codec.dtype].quantised
    return {"dtype": codec.dtype, "source": codec.source, "scales": scales if quantised else None}
