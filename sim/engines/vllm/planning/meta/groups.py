"""Describe the groups that vLLM's planner has made."""

from collections import Counter
from math import prod
from typing import Any

from sim.caches.groups import Kind
from sim.engines.planning.plan import Footprint, PlannedGroup
from sim.engines.vllm.planning.meta.layers import Cache, format_of, is_state

_KINDS = {
    "SlidingWindow": Kind.SLIDING,
    "ChunkedLocalAttention": Kind.CHUNKED_LOCAL,
    "Mamba": Kind.MAMBA,
    "CircularBuffer": Kind.RING,
}
"""The names of vLLM's managers and specs begin so. Any other keeps every token."""


def groups_of(pool: Any) -> list[Any]:
    return list(getattr(pool, "global_kv_cache_groups", None) or pool.kv_cache_groups)


def specs_of(group: Any) -> dict[str, Any]:
    holder = getattr(group, "kv_cache_spec", group)
    return getattr(holder, "kv_cache_specs", None) or dict.fromkeys(group.layer_names, holder)


def bytes_per_block(group: Any) -> int:
    return sum(spec.page_size_bytes for spec in specs_of(group).values())


def describe(group: Any, caches: dict[str, Cache], kernel_block_size: int | None) -> PlannedGroup:
    specs, main = specs_of(group), _main_caches(group, caches)
    formats = {name: format_of(spec, caches[name]) for name, spec in specs.items()}
    dtype = Counter(formats[name] for name in main).most_common(1)[0][0]
    name = next(name for name in main if formats[name] == dtype)
    spec, cache, kind = specs[name], caches[name], _kind(group)
    # Later releases keep what the manager needs apart from the spec.
    rules = getattr(getattr(group, "manager_config", None), "params", spec)
    block_size = getattr(group, "kv_cache_spec", group).block_size
    return PlannedGroup(
        kind=kind,
        block_size=block_size,
        kernel_block_size=kernel_block_size or block_size,
        layers=len(main),
        caches=len(specs),
        bytes_per_block=bytes_per_block(group),
        dtype=dtype,
        formats=tuple(dict.fromkeys(formats.values())),
        indexer_dtype=next((formats[one] for one in specs if one not in main), None),
        draft_layers=sum(caches[one].is_draft for one in main),
        backend=cache.backend,
        mla=any("MLA" in one.__name__ for one in type(spec).__mro__),
        window=rules.sliding_window if kind == Kind.SLIDING else None,
        chunk=rules.attention_chunk_size if kind == Kind.CHUNKED_LOCAL else None,
        compress_ratio=cache.compress_ratio if kind == Kind.RING else None,
        checkpoint_alignment=getattr(rules, "prefill_checkpoint_alignment", None),
        kv_heads=getattr(spec, "num_kv_heads", None),
        head_size=getattr(spec, "head_size", None),
        token_bytes=0 if is_state(spec) else _unpadded(spec) // block_size,
        state_bytes=_unpadded(spec) if is_state(spec) else None,
        builder=cache.builder,
        shares_layers=any(caches[one].is_shared for one in specs),
    )


def footprint(groups: list[Any], caches: dict[str, Cache]) -> Footprint:
    sums = Counter[str]()
    for group in groups:
        main, kind = _main_caches(group, caches), _kind(group)
        for name, spec in specs_of(group).items():
            if caches[name].is_draft or kind == Kind.RING:
                continue
            if kind == Kind.MAMBA:
                sums["state_per_request"] += _unpadded(spec)
            else:
                own = "unbounded" if kind == Kind.FULL else "windowed"
                key = f"{own if name in main else 'indexer'}_per_token"
                sums[key] += _unpadded(spec) // spec.block_size
    return Footprint(**sums)


def _kind(group: Any) -> Kind:
    policy = getattr(group, "manager_cls", None) or type(next(iter(specs_of(group).values())))
    names = [one.__name__ for one in policy.__mro__]
    found = (kind for lead, kind in _KINDS.items() if any(one.startswith(lead) for one in names))
    return next(found, Kind.FULL)


def _main_caches(group: Any, caches: dict[str, Cache]) -> list[str]:
    """Of the caches of one layer, the largest is its own, and any other an indexer's."""
    specs = specs_of(group)
    by_size = sorted(
        specs, key=lambda name: (caches[name].is_attended, specs[name].page_size_bytes)
    )
    return list({caches[name].layer: name for name in by_size}.values())


def _unpadded(spec: Any) -> int:
    if is_state(spec):
        pairs = zip(spec.shapes, spec.dtypes, strict=True)
        return sum(prod(shape) * dtype.itemsize for shape, dtype in pairs)
    return int(spec.real_page_size_bytes)
