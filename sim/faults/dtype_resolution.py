"""`design.dtype_resolution`: in which format is an attention cache kept?

A policy answers with a format, or with two where the writing and the reading kernel each come to
their own.
"""

from collections.abc import Callable
from dataclasses import dataclass

from sim.caches.formats import FORMATS
from sim.config.devices import Device
from sim.errors import Refusal


@dataclass(frozen=True, kw_only=True)
class Cache:
    """This is all that start-up knows of one cache."""

    asked: str
    """--kv-cache-dtype or indexer_kv_dtype names this format."""
    model_dtype: str
    device: Device | None
    checkpoint: str | None
    """The checkpoint's static quantisation config names this format, if there is one."""
    indexer: bool
    """This is an indexer's cache."""
    sparse: bool
    """Its layers have an indexer."""
    sparse_8bit: bool
    """The user has switched the sparse 8-bit layouts on."""

    @property
    def hardware_format(self) -> str:
        return self.device.eight_bit if self.device else "fp8"

    @property
    def needs_static_config(self) -> bool:
        """Ascend's dense and MLA kernels take their scales from the checkpoint alone."""
        return self.device is not None and self.device.platform == "ascend" and not self.sparse


DtypeResolution = Callable[[Cache], str | tuple[str, str]]


def hardware(cache: Cache) -> str:
    """The option is not read. Without the hardware's own static config, nothing is quantised."""
    quantised = cache.sparse_8bit if cache.sparse else cache.checkpoint == cache.hardware_format
    return cache.hardware_format if quantised else cache.model_dtype


def option(cache: Cache) -> str:
    """The option alone decides, and the 8-bit layouts follow the format.

    Ascend refuses a quantised dense or MLA cache without a static config for that format.
    """
    if cache.needs_static_config and (complaint := _complaint(cache)):
        raise Refusal(complaint)
    return cache.asked


def option_refusing_unquantised(cache: Cache) -> str:
    """Ascend demands a static config even of an unquantised model, with an empty message."""
    if cache.needs_static_config and cache.checkpoint != cache.asked:
        raise Refusal(_complaint(cache))
    return cache.asked


def option_ungated_indexer(cache: Cache) -> str | tuple[str, str]:
    """The sparse_8bit switch alone turns an indexer's 8-bit layout on.

    Only an 8-bit option sets that layout's format. Left unset, the cache is written as the model's
    dtype, and the layout's kernel reads it as the hardware's.
    """
    if cache.indexer and cache.sparse_8bit and FORMATS[cache.asked].bits != 8:
        return cache.model_dtype, cache.hardware_format
    return option(cache)


def platform_writer(cache: Cache) -> str | tuple[str, str]:
    """The store kernel encodes any 8-bit float as the hardware's. Readers follow the option."""
    asked = option(cache)
    return (cache.hardware_format, asked) if asked.startswith("fp8") else asked


def _complaint(cache: Cache) -> str:
    if not FORMATS[cache.asked].quantised or cache.checkpoint == cache.asked:
        return ""
    has = f"is for {cache.checkpoint}" if cache.checkpoint else "is missing"
    return (
        f"a KV cache in {cache.asked} on Ascend needs static scales, but the checkpoint's "
        f"quantisation config {has}: use a checkpoint quantised for {cache.asked}, or ask for "
        f"{cache.checkpoint or cache.model_dtype}"
    )


POLICIES: dict[str, DtypeResolution] = {
    "hardware": hardware,
    "option-refusing-unquantised": option_refusing_unquantised,
    "option-ungated-indexer": option_ungated_indexer,
    "platform-writer": platform_writer,
    "option": option,
}
