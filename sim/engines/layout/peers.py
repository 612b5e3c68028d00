"""Lay out the pool at the other end of a transfer, which is host memory or a prefill node."""

from dataclasses import replace

from sim.caches.groups import Group, Kind, ceil_div
from sim.config.limits import MAX_BLOCKS
from sim.config.schema import GroupSpec, Scenario
from sim.config.worker import WorkerSpec
from sim.engines.layout.startup import Layout, resolve
from sim.errors import Refusal


def host_blocks(scenario: Scenario) -> int:
    assert scenario.transfer
    return scenario.transfer.num_blocks or min(4 * scenario.config.num_blocks, MAX_BLOCKS)


def prefill_node(scenario: Scenario, layout: Layout) -> tuple[Scenario, Layout]:
    """The prefill node is a scenario of its own, with the same model and design.

    It drafts nothing, and has one step in flight.
    """
    config, transfer = scenario.config, scenario.transfer
    assert transfer
    if layout.calibrate:
        raise Refusal(
            "each node would calibrate scales of its own, and a transfer carries none: "
            "use a checkpoint with scales, or leave calculate_kv_scales off"
        )
    size = transfer.block_size
    widest = max((group.block_size for group in layout.groups if _is_paged(group)), default=1)
    as_many_slots = min(MAX_BLOCKS, config.num_blocks * ceil_div(widest, size or widest))
    specs = [_group(*pair, size) for pair in zip(config.groups, layout.groups, strict=True)]
    config = replace(
        config,
        groups=tuple(specs),
        num_blocks=transfer.num_blocks or as_many_slots,
        # Its keys would not cover the token after a block, on which a drafter's cache depends.
        prefix_caching=config.prefix_caching and not any(g.drafter for g in layout.groups),
        retention_interval=0,
        async_scheduling=False,
        speculative=None,
    )
    node = replace(scenario, config=config, worker=WorkerSpec(memory=scenario.worker.memory))
    try:
        resolved = resolve(node)
    except Refusal as refusal:
        raise Refusal(f"the prefill node: {refusal}") from None
    groups = zip(resolved.groups, layout.groups, strict=True)
    return node, replace(resolved, groups=tuple(replace(a, drafter=b.drafter) for a, b in groups))


def _is_paged(group: Group) -> bool:
    return group.is_attention or group.aligned


def _group(spec: GroupSpec, group: Group, block_size: int | None) -> GroupSpec:
    size = block_size if block_size and _is_paged(group) else group.block_size
    mode = ("align" if group.aligned else "none") if group.kind == Kind.MAMBA else None
    return replace(spec, block_size=size, mode=mode, drafter=False, speculative_blocks=None)
