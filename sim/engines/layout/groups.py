"""Resolve each group: its formats and scales, and a block size that its backend serves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sim.caches.codecs import DEFAULT_RANGE, UNSCALED, Codec, Codecs, LayerCache, Pair
from sim.caches.formats import FORMATS
from sim.caches.groups import GROUPS, Group, Kind, ceil_div, round_up
from sim.config.backends import Backend, backend_on
from sim.config.devices import DEVICES
from sim.config.schema import Config, GroupSpec, Kernel, Scenario
from sim.errors import Refusal
from sim.faults.block_sizing import DEFAULT_BLOCK_SIZE
from sim.faults.dtype_resolution import Cache
from sim.faults.hooks import Policies

DEFAULT_HEADS = (8, 128)
DEFAULT_LATENT = (1, 576)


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
        ranges = _per_layer(spec, "range", layer, DEFAULT_RANGE)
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
        return _per_layer(spec, "scale", layer, UNSCALED[0])
    if config.checkpoint_kv_dtype:
        # Whoever made the checkpoint fitted its scales to the format that it names.
        largest = FORMATS[config.checkpoint_kv_dtype].largest
        return ranges[0] / largest, ranges[1] / largest
    return None


def _codec(dtype: str, loaded: Pair | None) -> Codec:
    if loaded and FORMATS[dtype].quantised:
        return Codec(dtype, loaded, "checkpoint")
    return Codec(dtype)


def _per_layer(spec: GroupSpec, key: str, layer: int, default: float) -> Pair:
    """Return a layer's "range" or "scale" for keys and for values."""
    keys, values = (getattr(spec, f"{side}_{key}") or [default] for side in "kv")
    for_keys = keys[layer % len(keys)]
    return for_keys, for_keys if spec.mla else values[layer % len(values)]


def is_aligned(config: Config, spec: GroupSpec) -> bool:
    """Tell whether this is a Mamba group in align mode."""
    by_default = spec.kind == Kind.MAMBA and config.prefix_caching
    return spec.mode == "align" if spec.mode else by_default


def size_groups(
    scenario: Scenario, storage: Sequence[Storage], policies: Policies
) -> tuple[Group, ...]:
    config = scenario.config
    token_bytes = {
        index: _token_bytes(spec, storage[index].dtype)
        for index, spec in enumerate(config.groups)
        if spec.is_attention
    }
    widest = max(token_bytes.values(), default=1)
    state_bytes = max(spec.state_bytes or 0 for spec in config.groups)
    sizes: dict[int, tuple[int, int]] = {}
    for index, own in token_bytes.items():
        spec = config.groups[index]
        # Pages are equal in bytes, so where the size is open, narrower tokens get longer blocks.
        stretch = 1 if spec.block_size else widest // own
        state_tokens = ceil_div(state_bytes, own * stretch)
        sizes[index] = _attention_sizes(scenario, spec, policies, state_tokens, stretch)
    attention_size = min((size for size, _ in sizes.values()), default=None)
    pages = {index: sizes[index][0] * own for index, own in token_bytes.items()}
    largest = max(pages.values(), default=state_bytes)
    groups = []
    for index, spec in enumerate(config.groups):
        if spec.is_attention:
            block_size, kernel_block_size = sizes[index]
        else:
            block_size = kernel_block_size = _state_size(config, spec, policies, attention_size)
        aligned, scratch = is_aligned(config, spec), spec.speculative_blocks
        if scratch is None:
            scratch = config.max_drafts if spec.kind == Kind.MAMBA else 0
        own = pages.get(index) or spec.state_bytes or largest
        columns = 1 if spec.kind == Kind.RING else ceil_div(config.max_model_len, block_size)
        group = GROUPS[spec.kind](
            block_size=block_size,
            kernel_block_size=kernel_block_size,
            dtype=storage[index].dtype,
            window=spec.window or 0,
            chunk=spec.chunk or 0,
            compress_ratio=spec.compress_ratio or 1,
            aligned=aligned,
            speculative_blocks=scratch,
            checkpoint_alignment=(spec.checkpoint_alignment or 0) if aligned else 0,
            layers=spec.layers,
            mla=spec.mla,
            page_bytes=policies.page_sizing(spec.kind, own, largest),
            state_bytes=spec.state_bytes or 0,
            token_bytes=token_bytes.get(index, 0),
            caches=storage[index].caches,
            drafter=spec.drafter,
            shared_layers=spec.shared_layers,
            table_width=policies.table_width(columns, scratch),
            offset_bits=policies.offset_bits(spec.kind),
        )
        groups.append(group)
    return tuple(groups)


def _token_bytes(spec: GroupSpec, dtype: str) -> int:
    """Count a token's bytes in one layer. MLA keeps one latent in place of a key and a value."""
    heads, size = DEFAULT_LATENT if spec.mla else DEFAULT_HEADS
    vectors = (spec.kv_heads or heads) * (1 if spec.mla else 2)
    return vectors * FORMATS[dtype].bytes_of(spec.head_size or size)


def _attention_sizes(
    scenario: Scenario, spec: GroupSpec, policies: Policies, state_tokens: int, stretch: int
) -> tuple[int, int]:
    """Return the manager's block size and the kernel's."""
    backend = _backend(scenario.kernel, spec)
    if backend is None:
        size = (spec.block_size or round_up(state_tokens or 1, DEFAULT_BLOCK_SIZE)) * stretch
        return size, spec.kernel_block_size or size
    size = policies.block_sizing(spec.block_size, backend, state_tokens) * stretch
    # A kernel has only the sizes that it was built for, whatever the manager chose.
    return size, spec.kernel_block_size or backend.kernel_block_size(size) or backend.smallest


def _backend(kernel: Kernel, spec: GroupSpec) -> Backend | None:
    if kernel.backend is None:
        return Backend("the kernel", kernel.block_sizes) if kernel.block_sizes else None
    named = backend_on(kernel.backend, kernel.device, spec.head_size)
    if named.mla != spec.mla:
        serves, has = ("only MLA", "none") if named.mla else ("no MLA", "mla = true")
        raise Refusal(f"{named.name} serves {serves}, and the {spec.kind} group has {has}")
    if kernel.block_sizes is None:
        return named
    return replace(named, block_sizes=kernel.block_sizes, any_multiple=False, withdrawn=())


def _state_size(config: Config, spec: GroupSpec, policies: Policies, attention: int | None) -> int:
    """Return the block size of a ring or of Mamba, beside attention blocks of the given size."""
    if spec.kind == Kind.RING:
        ratio = spec.compress_ratio or 1
        return spec.block_size or policies.ring_sizing(ratio, config.max_drafts, attention)
    if is_aligned(config, spec):
        return spec.block_size or attention or DEFAULT_BLOCK_SIZE
    if config.prefix_caching:
        raise Refusal('prefix caching needs Mamba groups in mode "align"')
    return spec.block_size or config.max_model_len
