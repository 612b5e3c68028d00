"""A Layout holds all that is settled before the first request."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, lcm

from sim.caches.groups import Group
from sim.config.schema import Config, Kernel, Scenario
from sim.config.worker import WorkerSpec
from sim.engines.layout.capacity import check_capacity
from sim.engines.layout.groups import Storage, resolve_storage, size_groups
from sim.engines.layout.policies import Policies, policies_of
from sim.errors import Refusal
from sim.faults.scale_calibration import Layer, ScaleCalibration


@dataclass(frozen=True)
class Layout:
    groups: tuple[Group, ...]
    storage: tuple[Storage, ...]
    calibrate: ScaleCalibration | None
    """This is None unless the user asked for calibration."""
    policies: Policies
    num_blocks: int
    needs_zeroing: bool
    zeroed: frozenset[int]
    """The new pages of these groups are zeroed."""
    scheduler_block_size: int
    """Prefix hits are multiples of this."""
    hash_block_size: int
    tiles: tuple[int, ...]
    """Each group's kernel loads so many slots at a time."""
    unsettled: frozenset[int]
    """In these align-mode Mamba groups drafts can span blocks, so where states go is unknown."""
    worker: WorkerSpec
    draft_slots: int
    """The drafter writes this many positions after a row."""
    max_model_len: int
    transfers: bool
    defers_frees: bool
    zero_reach: float
    """This is the `reach` of each Zero event."""


def resolve(scenario: Scenario) -> Layout:
    """It raises `Refusal` where the engine would not start."""
    config, policies = scenario.config, policies_of(scenario.design)
    storage = tuple(resolve_storage(scenario, spec, policies) for spec in config.groups)
    groups = size_groups(scenario, storage, policies)
    check_capacity(groups, config, policies)
    paged = [group for group in groups if group.is_cacheable]
    scheduler_block_size = lcm(
        *(g.block_size for g in groups if g.is_cacheable or policies.hit_voters(g))
    )
    hash_block_size = scheduler_block_size
    if config.prefix_caching and paged:
        _check_prefix_caching(config, paged, scheduler_block_size)
        hash_block_size = gcd(*(group.block_size for group in paged))
    zeroed = [index for index, group in enumerate(groups) if policies.zeroing(group, groups)]
    unsettled = [i for i, g in enumerate(groups) if g.aligned and config.max_drafts >= g.block_size]
    if config.calculate_kv_scales:
        policies.scale_calibration(Layer(0, mla=False, calibrated=False), 0)  # It may refuse.
    transfers = scenario.transfer is not None
    return Layout(
        groups=groups,
        storage=storage,
        calibrate=policies.scale_calibration if config.calculate_kv_scales else None,
        policies=policies,
        num_blocks=config.num_blocks,
        needs_zeroing=bool(zeroed),
        zeroed=frozenset(index for index in zeroed if groups[index].is_attention),
        scheduler_block_size=scheduler_block_size,
        hash_block_size=hash_block_size,
        tiles=tuple(_tile(scenario.kernel, group) for group in groups),
        unsettled=frozenset(unsettled),
        worker=scenario.worker,
        draft_slots=config.lookahead_slots,
        max_model_len=config.max_model_len,
        transfers=transfers,
        defers_frees=policies.release_in_flight(config.defer_block_free, transfers),
        zero_reach=_zero_reach(groups, policies),
    )


def _zero_reach(groups: Sequence[Group], policies: Policies) -> float:
    """What the last layer's view clears past its page is the start of the next block."""
    page_bytes = max(1, *(group.page_bytes for group in groups))
    layers = max(group.layers for group in groups)
    return float(min(2.0, policies.zero_length(page_bytes, page_bytes * layers) / page_bytes))


def _tile(kernel: Kernel, group: Group) -> int:
    if not group.is_attention or kernel.loads == "exact":
        return 1
    return kernel.tile if kernel.loads == "tile" else group.kernel_block_size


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
