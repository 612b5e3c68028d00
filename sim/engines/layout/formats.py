"""Work out the format and scales that each layer's cache is asked for, and those that it gets."""

from dataclasses import replace
from typing import NamedTuple

from sim.caches.codecs import DEFAULT_RANGE, UNSCALED, Codec, Codecs, LayerCache, Pair
from sim.caches.formats import FORMATS
from sim.config.devices import DEVICES
from sim.config.schema import Config, GroupSpec, Scenario
from sim.faults.dtype_resolution import Cache
from sim.faults.hooks import Policies


class Storage(NamedTuple):
    """These are a group's caches. Rings and Mamba states have none, and are kept as asked."""

    dtype: str
    caches: tuple[LayerCache, ...] = ()
    written: Codecs = ()
    read: Codecs = ()


def resolve_storage(scenario: Scenario, spec: GroupSpec, policies: Policies) -> Storage:
    if not spec.is_attention:
        return Storage(spec.dtype)
    config = scenario.config
    formats = _resolve(scenario, spec, policies, indexer=False)
    caches, written, read = [], [], []
    for layer in range(spec.layers):
        ranges = _per_layer(spec, spec.k_range, spec.v_range, layer, DEFAULT_RANGE)
        loaded = _checkpoint_scales(config, spec, layer, ranges)
        asked, for_writing, for_reading = (_codec(name, loaded) for name in (spec.dtype, *formats))
        if config.calculate_kv_scales and FORMATS[spec.dtype].quantised:
            asked = replace(asked, source="calibrated")
        caches.append(LayerCache(layer, asked, ranges))
        written.append(for_writing)
        read.append(for_reading)
    if spec.indexer_dtype:
        for_writing, for_reading = map(Codec, _resolve(scenario, spec, policies, indexer=True))
        asked = Codec(spec.indexer_dtype)
        caches += [LayerCache(layer, asked, indexer=True) for layer in range(spec.layers)]
        written += [for_writing] * spec.layers
        read += [for_reading] * spec.layers
    return Storage(formats[0], tuple(caches), tuple(written), tuple(read))


def _resolve(
    scenario: Scenario, spec: GroupSpec, policies: Policies, indexer: bool
) -> tuple[str, str]:
    """Return the format that is written, and the format that is read."""
    config, device = scenario.config, scenario.kernel.device
    cache = Cache(
        asked=spec.indexer_dtype if indexer and spec.indexer_dtype else spec.dtype,
        model_dtype=config.model_dtype,
        device=DEVICES[device] if device else None,
        checkpoint=config.checkpoint_kv_dtype,
        indexer=indexer,
        sparse=spec.indexer_dtype is not None,
        sparse_8bit=config.sparse_8bit,
    )
    answer = policies.dtype_resolution(cache)
    return (answer, answer) if isinstance(answer, str) else answer


def _checkpoint_scales(config: Config, spec: GroupSpec, layer: int, ranges: Pair) -> Pair | None:
    """Return None if the checkpoint has no scales, or if calibration is to replace them."""
    if config.calculate_kv_scales:
        return None
    if spec.k_scale or spec.v_scale:
        return _per_layer(spec, spec.k_scale, spec.v_scale, layer, UNSCALED[0])
    if config.checkpoint_kv_dtype:
        # Whoever made the checkpoint fitted its scales to the format that it names.
        largest = FORMATS[config.checkpoint_kv_dtype].largest
        return ranges[0] / largest, ranges[1] / largest
    return None


def _codec(dtype: str, loaded: Pair | None) -> Codec:
    return (
        Codec(dtype, loaded, "checkpoint") if loaded and FORMATS[dtype].quantised else Codec(dtype)
    )


def _per_layer(
    spec: GroupSpec,
    keys: tuple[float, ...] | None,
    values: tuple[float, ...] | None,
    layer: int,
    default: float,
) -> Pair:
    for_keys, for_values = (
        given[layer % len(given)] if given else default for given in (keys, values)
    )
    return for_keys, for_keys if spec.mla else for_values
