"""All that another package needs to register an engine. docs/engines.md has an example."""

from sim.caches.codecs import Codec, LayerCache
from sim.caches.groups import ChunkedLocal, FullAttention, Mamba, SlidingWindow
from sim.search.runner.engine import Code, Engine
from sim.trace import events
from sim.trace.request import Request

__all__ = [
    "ChunkedLocal",
    "Code",
    "Codec",
    "Engine",
    "FullAttention",
    "LayerCache",
    "Mamba",
    "Request",
    "SlidingWindow",
    "events",
]
