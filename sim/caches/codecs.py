"""How a layer's keys and values become bytes, and how they were meant to."""

from dataclasses import dataclass

from sim.caches.formats import FORMATS

Pair = tuple[float, float]
"""One number for keys, and one for values."""

DEFAULT_RANGE = 3.0
UNSCALED: Pair = (1.0, 1.0)

_CALIBRATED_FILL = (200 / 448, 100 / 448)
"""Where calibration puts the largest value seen, as a share of the format's range. As in vLLM."""


@dataclass(frozen=True, slots=True)
class Codec:
    """A cache stores `value / scale`, rounded to `dtype`."""

    dtype: str
    """This is the format of the stored values."""
    scales: Pair = UNSCALED
    """These are the scale of keys and the scale of values."""
    source: str = "default"
    """The scales are the `default`, the `checkpoint`'s, or `calibrated`."""


@dataclass(frozen=True, slots=True)
class LayerCache:
    """One layer's cache, as the model and the user define it. Every codec is judged by this."""

    layer: int
    """This is the layer's number within its group."""
    asked: Codec
    """The user asked for this codec.

    If that is calibration, any scales that it arrives at will do.
    """
    ranges: Pair = (DEFAULT_RANGE, DEFAULT_RANGE)
    """The layer's keys and its values reach these magnitudes."""
    indexer: bool = False
    """It holds the keys of the layer's sparse-attention indexer, under the same block table."""

    @property
    def name(self) -> str:
        return f"layer {self.layer}'s indexer" if self.indexer else f"layer {self.layer}"


Codecs = tuple[Codec, ...]
"""One for each of a group's `caches`."""


def calibrated(dtype: str, peaks: Pair, latent: bool) -> Codec:
    """The codec that fits these largest magnitudes. An MLA latent has one scale, the keys'."""
    k_scale, v_scale = (
        peak / (FORMATS[dtype].largest * fill)
        for peak, fill in zip(peaks, _CALIBRATED_FILL, strict=True)
    )
    return Codec(dtype, (k_scale, k_scale if latent else v_scale), "calibrated")
