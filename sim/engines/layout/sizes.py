"""Choose each group's block size so that the backend serves it and all pages are equal."""

from collections.abc import Sequence
from dataclasses import replace

from sim.caches.formats import FORMATS
from sim.caches.groups import GROUPS, Group, ceil_div, round_up
from sim.config.backends import Backend, backend_on
from sim.config.schema import Config, GroupSpec, Kernel, Scenario
from sim.engines.layout.formats import Storage
from sim.engines.layout.policies import Policies
from sim.errors import Refusal
from sim.faults import block_sizing

DEFAULT_HEADS = (8, 128)
DEFAULT_LATENT = (1, 576)


def size_groups(
    scenario: Scenario, storage: Sequence[Storage], policies: Policies
) -> tuple[Group, ...]:
    config = scenario.config
    specs = list(enumerate(config.groups))
    token_bytes = {
        index: _token_bytes(spec, storage[index].dtype)
        for index, spec in specs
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
    for index, spec in specs:
        if spec.kind == "mamba":
            group = _mamba_group(config, spec, attention_size)
        elif spec.kind == "ring":
            capacity = spec.block_size or policies.ring_sizing(
                spec.compress_ratio or 1, config.max_drafts, attention_size
            )
            group = _group(spec, capacity, capacity)
        else:
            group = _group(spec, *sizes[index])
        own = pages.get(index) or spec.state_bytes or largest
        columns = 1 if spec.kind == "ring" else ceil_div(config.max_model_len, group.block_size)
        groups.append(
            replace(
                group,
                dtype=storage[index].dtype,
                caches=storage[index].caches,
                page_bytes=policies.page_sizing(spec.kind, own, largest),
                token_bytes=token_bytes.get(index, 0),
                table_width=policies.table_width(columns, group.speculative_blocks),
                offset_bits=policies.offset_bits(spec.kind),
            )
        )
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
        unit = block_sizing.DEFAULT_BLOCK_SIZE
        size = (spec.block_size or round_up(state_tokens or 1, unit)) * stretch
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


def _mamba_group(config: Config, spec: GroupSpec, attention_size: int | None) -> Group:
    aligned = spec.mode == "align" if spec.mode else config.prefix_caching
    if config.prefix_caching and not aligned:
        raise Refusal('prefix caching needs Mamba groups in mode "align"')
    shared_size = attention_size or block_sizing.DEFAULT_BLOCK_SIZE
    block_size = spec.block_size or (shared_size if aligned else config.max_model_len)
    scratch = config.max_drafts if spec.speculative_blocks is None else spec.speculative_blocks
    group = _group(spec, block_size, block_size)
    alignment = (spec.checkpoint_alignment or 0) if aligned else 0
    return replace(
        group, aligned=aligned, speculative_blocks=scratch, checkpoint_alignment=alignment
    )


def _group(spec: GroupSpec, block_size: int, kernel_block_size: int) -> Group:
    return GROUPS[spec.kind](
        block_size=block_size,
        kernel_block_size=kernel_block_size,
        dtype=spec.dtype,
        window=spec.window or 0,
        chunk=spec.chunk or 0,
        compress_ratio=spec.compress_ratio or 1,
        layers=spec.layers,
        mla=spec.mla,
        state_bytes=spec.state_bytes or 0,
        drafter=spec.drafter,
        shared_layers=spec.shared_layers,
    )
