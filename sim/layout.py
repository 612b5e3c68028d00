"""Start-up: the design decides every size, or refuses."""

from dataclasses import dataclass, replace
from math import gcd, lcm

from sim.core.errors import Refusal
from sim.core.formats import FORMATS
from sim.core.groups import Group
from sim.design import block_sizing, ring_sizing, zeroing
from sim.design.backends import BACKENDS, Backend
from sim.scenario.schema import Config, GroupSpec, Kernel, Scenario


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    num_blocks: int
    needs_zeroing: bool
    scheduler_block_size: int
    """Prefix hits are multiples of this."""
    hash_block_size: int
    granules: tuple[int, ...]
    """For each group, how many slots its kernel loads at a time."""
    stride: int
    """Only at multiples of this can a plain decode row load anything that the last did not."""
    unsettled: frozenset[int]
    """Align-mode Mamba groups whose drafts can span blocks. Where their states go is unknown."""


def resolve(scenario: Scenario) -> Layout:
    """Raises `Refusal` where the engine would not start."""
    config = scenario.config
    groups = _size_groups(scenario)
    paged = [group for group in groups if group.kind != "ring"]
    scheduler_block_size = lcm(*(group.block_size for group in groups))
    hash_block_size = scheduler_block_size
    if config.prefix_caching and paged:
        _check_prefix_caching(config, paged, scheduler_block_size)
        hash_block_size = gcd(*(group.block_size for group in paged))
    whole_pages = scenario.kernel.loads == "page"
    compresses = any(group.compress_ratio > 1 for group in groups)
    return Layout(
        groups=groups,
        num_blocks=config.num_blocks,
        needs_zeroing=zeroing.POLICIES[scenario.design.zeroing](groups),
        scheduler_block_size=scheduler_block_size,
        hash_block_size=hash_block_size,
        granules=tuple(
            group.kernel_block_size if whole_pages and group.is_attention else 1 for group in groups
        ),
        stride=1 if compresses or not paged else gcd(*(group.kernel_block_size for group in paged)),
        unsettled=frozenset(
            index
            for index, group in enumerate(groups)
            if group.aligned and config.max_drafts >= group.block_size
        ),
    )


def _size_groups(scenario: Scenario) -> tuple[Group, ...]:
    specs = scenario.config.groups
    sized = {
        index: _attention_group(scenario, spec)
        for index, spec in enumerate(specs)
        if spec.kind not in ("mamba", "ring")
    }
    attention_block_size = min((group.block_size for group in sized.values()), default=None)
    size_ring = ring_sizing.POLICIES[scenario.design.ring_sizing]
    for index, spec in enumerate(specs):
        if spec.kind == "ring":
            capacity = spec.block_size or size_ring(
                spec.compress_ratio or 1, scenario.config.max_drafts, attention_block_size
            )
            sized[index] = _group(spec, capacity, capacity)
        elif spec.kind == "mamba":
            sized[index] = _mamba_group(scenario.config, spec, attention_block_size)
    return tuple(sized[index] for index in range(len(specs)))


def _attention_group(scenario: Scenario, spec: GroupSpec) -> Group:
    backend = _backend(scenario.kernel)
    if backend is None:
        block_size = spec.block_size or block_sizing.DEFAULT_BLOCK_SIZE
    else:
        block_size = block_sizing.POLICIES[scenario.design.block_sizing](spec.block_size, backend)
    if spec.block_size is None:
        # Pages are equal in bytes, so a narrower format fits more tokens.
        others = [other for other in scenario.config.groups if other.kind not in ("mamba", "ring")]
        widest = max(FORMATS[other.dtype].bits for other in others)
        block_size *= int(widest // FORMATS[spec.dtype].bits)
    if backend is None:
        return _group(spec, block_size, block_size)
    # A kernel has only the sizes that it was built for, whatever the manager chose.
    return _group(spec, block_size, backend.kernel_block_size(block_size) or backend.smallest)


def _mamba_group(config: Config, spec: GroupSpec, attention_block_size: int | None) -> Group:
    aligned = spec.mode == "align" if spec.mode else config.prefix_caching
    if config.prefix_caching and not aligned:
        raise Refusal('prefix caching needs Mamba groups in mode "align"')
    shared_size = attention_block_size or block_sizing.DEFAULT_BLOCK_SIZE
    block_size = spec.block_size or (shared_size if aligned else config.max_model_len)
    scratch = config.max_drafts if spec.speculative_blocks is None else spec.speculative_blocks
    group = _group(spec, block_size, block_size)
    return replace(group, aligned=aligned, speculative_blocks=scratch)


def _backend(kernel: Kernel) -> Backend | None:
    named = BACKENDS[kernel.backend] if kernel.backend else None
    if kernel.block_sizes is None:
        return named
    if named is None:
        return Backend("the kernel", kernel.block_sizes)
    return replace(named, block_sizes=kernel.block_sizes, any_multiple=False)


def _group(spec: GroupSpec, block_size: int, kernel_block_size: int) -> Group:
    return Group(
        kind=spec.kind,
        block_size=block_size,
        kernel_block_size=kernel_block_size,
        dtype=spec.dtype,
        window=spec.window or 0,
        chunk=spec.chunk or 0,
        compress_ratio=spec.compress_ratio or 1,
        layers=spec.layers,
    )


def _check_prefix_caching(config: Config, paged: list[Group], scheduler_block_size: int) -> None:
    unit = f"the scheduler's block size {scheduler_block_size}, the lcm over all groups"
    if (config.retention_interval or 0) % scheduler_block_size:
        raise Refusal(f"retention_interval {config.retention_interval} is no multiple of {unit}")
    for group in paged:
        if group.chunk % group.block_size:
            raise Refusal(
                f"prefix caching needs the chunk of {group.chunk} to be a multiple of its "
                f"group's block size {group.block_size}"
            )
        if group.chunk and group.block_size != scheduler_block_size:
            raise Refusal(
                f"prefix caching needs the chunked_local block size {group.block_size} "
                f"to equal {unit}"
            )
