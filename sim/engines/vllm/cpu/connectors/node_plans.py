"""Work out the engines of a prefill node and a decode node, which must serve the same model."""

from dataclasses import replace
from fractions import Fraction
from math import ceil, gcd, lcm

from sim.caches.groups import Group, Mamba
from sim.config.limits import MAX_BLOCKS
from sim.config.schema import Scenario
from sim.engines.vllm.cpu.layers.mamba import bytes_of_a_head
from sim.engines.vllm.plan import MOST_BYTES, EnginePlan, LayerPlan
from sim.errors import CannotCheck

STATE_HEADS = 2
"""With so many heads on a rank, a Mamba state begins at a multiple of 8 bytes."""


def plan_nodes(scenario: Scenario, plan: EnginePlan) -> tuple[EnginePlan, EnginePlan]:
    """Return the plans of the prefill node and of the decode node."""
    transfer, config = plan.transfer, plan.config
    assert transfer
    groups = [layer.group for layer in plan.layers]
    widest = max((group.block_size for group in groups if _is_paged(group)), default=None)
    scale = Fraction(transfer.block_size, widest) if transfer.block_size and widest else Fraction(1)
    has_states = any(isinstance(group, Mamba) for group in groups)
    blocks = transfer.num_blocks or min(MAX_BLOCKS, config.num_blocks * ceil(1 / scale))
    theirs = replace(
        config,
        num_blocks=blocks,
        # EAGLE's cache is sent too, and drafts lengthen the convolution of a Mamba state.
        speculative=config.speculative if plan.drafter or has_states else None,
    )
    prefill = replace(plan, config=theirs, cuda_graphs=False)
    if scale != 1:
        prefill = _with_other_blocks(prefill, scale, scenario.kernel.block_sizes or ())
    state_bytes = STATE_HEADS * bytes_of_a_head(config.max_drafts) * has_states
    widening = ceil(state_bytes / min(plan.page_bytes, prefill.page_bytes)) or 1
    sizes = transfer.tensor_parallel_size, transfer.decode_tensor_parallel_size
    return (
        _on_ranks(prefill, sizes[0], lcm(*sizes), widening),
        _on_ranks(plan, sizes[1], lcm(*sizes), widening),
    )


def _is_paged(group: Group) -> bool:
    return group.is_attention or group.aligned


def _with_other_blocks(plan: EnginePlan, scale: Fraction, served: tuple[int, ...]) -> EnginePlan:
    """All blocks grow or shrink alike, so that their pages stay equal."""

    def scaled(layer: LayerPlan) -> LayerPlan:
        if not _is_paged(group := layer.group):
            return layer
        if (exact := group.block_size * scale).denominator != 1:
            what = f"transfer.block_size, which leaves a group of {group.block_size} slots {exact}"
            raise CannotCheck(what, "choose a size that scales every group's blocks to whole slots")
        size = kernel = int(exact)
        if group.is_attention:
            is_split = group.kernel_block_size != group.block_size
            fallback = gcd(size, group.kernel_block_size) if is_split else size
            kernel = max((one for one in served if size % one == 0), default=fallback)
        return layer._replace(group=replace(group, block_size=size, kernel_block_size=kernel))

    layers, drafter = tuple(map(scaled, plan.layers)), plan.drafter and scaled(plan.drafter)
    unit = plan.config.prefix_match_unit
    return replace(
        plan,
        layers=layers,
        drafter=drafter,
        page_bytes=int(plan.page_bytes * scale),
        config=replace(
            plan.config, prefix_match_unit=None if scale < 1 else unit, retention_interval=0
        ),
    )


def _on_ranks(plan: EnginePlan, ranks: int, shards: int, widening: int) -> EnginePlan:
    """The model's heads come in `shards` equal parts, of which each rank has its share."""
    share = shards // ranks

    def sharded(layer: LayerPlan) -> LayerPlan:
        heads = STATE_HEADS if isinstance(layer.group, Mamba) else layer.heads * widening
        return layer._replace(heads=heads * share)

    page_bytes = plan.page_bytes * widening * share
    if (size := page_bytes * ranks * plan.config.num_blocks * len(plan.layers)) > MOST_BYTES:
        what = f"a node whose stand-in would take {size / 2**30:.1f} GiB"
        raise CannotCheck(what, "give it fewer blocks or ranks")
    layers, drafter = tuple(map(sharded, plan.layers)), plan.drafter and sharded(plan.drafter)
    return replace(plan, layers=layers, drafter=drafter, page_bytes=page_bytes, ranks=ranks)
