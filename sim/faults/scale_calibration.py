"""`design.scale_calibration`: with calculate_kv_scales on, does a layer calibrate on this pass?"""

from collections.abc import Callable
from typing import NamedTuple

from sim.errors import Refusal


class Layer(NamedTuple):
    """This is what a quantised layer knows of itself."""

    number: int
    mla: bool
    calibrated: bool
    warming_up: bool = False
    """This pass is the worker's warm-up, on made-up input."""


ScaleCalibration = Callable[[Layer, int], bool]
"""The second argument counts the forward passes from 0. Warm-up does not count."""

_PER_LAYER_FIELDS = ("forward_pass",)
"""A backend copies these from the batch's common metadata into a layer's."""


def ignored(layer: Layer, forward_pass: int) -> bool:
    """A layer waits for a flag in its metadata, and nobody sets one."""
    return _reaches_layer({"forward_pass": forward_pass})


def common_metadata(layer: Layer, forward_pass: int) -> bool:
    """The runner sets that flag, but on the batch's common metadata."""
    return _reaches_layer({"forward_pass": forward_pass, "calibrate": forward_pass == 0})


def per_layer_without_mla(layer: Layer, forward_pass: int) -> bool:
    """MLA layers are a class of their own, and still wait for the flag."""
    return (common_metadata if layer.mla else per_layer)(layer, forward_pass)


def every_pass(layer: Layer, forward_pass: int) -> bool:
    """The layer never notes that it is done, so old keys are read under new scales."""
    return True


def first_pass(layer: Layer, forward_pass: int) -> bool:
    """A layer calibrates once, on whichever pass comes first, even that of warm-up."""
    return not layer.calibrated


def per_layer(layer: Layer, forward_pass: int) -> bool:
    """Each layer keeps its own state, and calibrates once, on its first real pass."""
    return not (layer.calibrated or layer.warming_up)


def removed(layer: Layer, forward_pass: int) -> bool:
    """The option no longer exists, as in vLLM 0.33.0."""
    raise Refusal(
        "this design has no --calculate-kv-scales: use a checkpoint with scales, or leave "
        "calculate_kv_scales off"
    )


def _reaches_layer(common: dict[str, int]) -> bool:
    metadata = {name: common[name] for name in _PER_LAYER_FIELDS}
    return bool(metadata.get("calibrate"))


POLICIES: dict[str, ScaleCalibration] = {
    "ignored": ignored,
    "common-metadata": common_metadata,
    "per-layer-without-mla": per_layer_without_mla,
    "every-pass": every_pass,
    "first-pass": first_pass,
    "per-layer": per_layer,
    "removed": removed,
}
