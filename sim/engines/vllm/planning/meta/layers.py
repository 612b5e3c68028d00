"""Describe the caches of one pipeline stage, as its real layers declare them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from vllm.platforms import current_platform

from sim.caches.formats import FORMATS, canonical
from sim.engines.planning.plan import LayerFault
from sim.engines.vllm.planning.meta.scales import Scales
from sim.findings import FindingKind

_LAYER = re.compile(r".*?\.\d+(?=\.|$)")
_UNQUANTISED = "auto", "bfloat16", "float16"
_BUILDERS = {"GDNAttentionMetadataBuilder": "gdn", "BaseMambaAttentionMetadataBuilder": "mamba2"}


@dataclass(frozen=True)
class Cache:
    layer: str
    """Several caches may belong to this one layer of the model."""
    is_draft: bool
    backend: str
    builder: str | None
    option: str | None
    """The layer takes its cache to be in this format, as --kv-cache-dtype spells it."""
    is_attended: bool
    """A backend's kernels attend to it, so it is no indexer's and no compressor's."""
    compress_ratio: int | None
    is_shared: bool


@dataclass(frozen=True)
class Stage:
    caches: dict[str, Cache]
    weight_bytes: int
    room_bytes: int
    kernel_block_sizes: list[int]
    uses_the_checkpoints_scales: bool
    faults: list[LayerFault]
    not_checked: list[str]


def describe_stage(worker: Any, scales: Scales, weight_bytes: int, room_bytes: int) -> Stage:
    layers = worker.vllm_config.compilation_config.static_forward_context
    own = set(map(id, scales.models[0].modules()))
    shared = {getattr(layer, "kv_sharing_target_layer_name", None) for layer in layers.values()}
    caches = {
        name: _cache(name, layer, id(layer) not in own, name in shared)
        for name, layer in layers.items()
        if hasattr(layer, "get_attn_backend")
    }
    runner, unseen = worker.model_runner, []
    if scales.failure:
        unseen.append(
            f"the checkpoint's scales, which vLLM does not load alone: {scales.failure!r}"
        )
    return Stage(
        caches,
        weight_bytes,
        room_bytes,
        list(getattr(runner, "kernel_block_sizes", getattr(runner, "_kernel_block_sizes", ()))),
        scales.are_used,
        list(scales.faults()),
        unseen,
    )


def _cache(name: str, layer: Any, is_draft: bool, is_shared: bool) -> Cache:
    backend = layer.get_attn_backend()
    ancestors = (one.__name__ for one in backend.get_builder_cls().__mro__)
    return Cache(
        layer=match[0] if (match := _LAYER.match(name)) else name,
        is_draft=is_draft,
        backend=backend.get_name(),
        builder=next((_BUILDERS[one] for one in ancestors if one in _BUILDERS), None),
        option=getattr(layer, "kv_cache_dtype", None),
        is_attended=hasattr(layer, "impl"),
        compress_ratio=getattr(layer, "compress_ratio", None),
        is_shared=is_shared,
    )


def format_of(spec: Any, cache: Cache) -> str:
    """Return kvsan's name for how a cache is stored, or vLLM's if kvsan has none."""
    stored = canonical(
        str(spec.dtypes[-1] if is_state(spec) else spec.dtype).removeprefix("torch.")
    )
    if stored in FORMATS:
        return stored
    option = str(getattr(spec, "cache_dtype_str", None) or cache.option or "fp8")
    if option in (*_UNQUANTISED, "fp8", "fp8_e4m3", "fp8_ds_mla"):
        return "fp8_e4m3fnuz" if current_platform.is_fp8_fnuz() else "fp8"
    return canonical(option)


def is_state(spec: Any) -> bool:
    return hasattr(spec, "shapes")


def format_faults(
    specs: dict[str, Any], caches: dict[str, Cache], cache_config: Any
) -> Iterator[LayerFault]:
    """Compare how the target's attention layers are stored with what was asked for."""
    asked = str(cache_config.cache_dtype)
    skips_some = getattr(cache_config, "kv_cache_dtype_skip_layers", None) or getattr(
        cache_config, "sliding_window_cache_dtype", None
    )
    wrong = {}
    for name, spec in specs.items():
        if (cache := caches[name]).is_attended and not cache.is_draft and not is_state(spec):
            option = (cache.option or asked) if skips_some else asked
            is_wide = spec.dtype.itemsize > 1
            if option != "auto" and is_wide != (option in _UNQUANTISED):
                wrong[name] = f"{name} is stored as {format_of(spec, cache)}, and not as {option}"
    if wrong:
        more = f"; so are {len(wrong) - 1} more layers" * (len(wrong) > 1)
        yield LayerFault(FindingKind.DTYPE_MISMATCH, next(iter(wrong.values())) + more)
