"""Whether every path that reads a quantised cache has the scales with which it was written."""

from sim.faults.decision import YES_OR_NO, Decision

READ_SCALES = Decision("read_scales", ("shared", "prefill"), YES_OR_NO, "of-the-cache")
"""Does the reader apply the cache's scales? If not, it decodes with 1.0.

A `shared` layer reads another's cache. A `prefill` row has several tokens besides its drafts.
"""


@READ_SCALES.policy("of-the-layer")
def of_the_layer(shared: bool, prefill: bool) -> bool:
    """A checkpoint has no scales for a layer that writes no cache."""
    return not shared


@READ_SCALES.policy("decode-only")
def decode_only(shared: bool, prefill: bool) -> bool:
    """The prefill kernel's wrapper takes the scales, and never passes them on."""
    return not prefill


@READ_SCALES.policy("of-the-cache")
def of_the_cache(shared: bool, prefill: bool) -> bool:
    return True
