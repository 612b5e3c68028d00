"""The pools of a run, each with a sanitizer of its own."""

from collections.abc import Sequence
from typing import Protocol

from sim.caches.groups import Group
from sim.config.schema import Scenario
from sim.engines.layout import Layout
from sim.engines.layout.peers import host_blocks, prefill_node
from sim.engines.step import Step
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.ops import DEVICE, HOST, PREFILL, Op


class PoolView:
    def __init__(self, groups: Sequence[Group], num_blocks: int, layout: Layout | None) -> None:
        self.groups = groups
        self.num_blocks = num_blocks
        self.layout = layout
        """None for host memory, on which no worker computes."""
        self.sanitizer = Sanitizer(groups, num_blocks)


class Watcher(Protocol):
    """Sees every Op once it is judged, and every Step after its Ops."""

    lockstep: bool
    """It wants every row in its own step, and the free queue with every Step."""

    def start(self, pools: dict[str, PoolView]) -> None: ...

    def op(self, pool: str, op: Op) -> None: ...

    def step(self, step: Step) -> None: ...


def open_pools(scenario: Scenario, layout: Layout) -> dict[str, PoolView]:
    pools = {DEVICE: PoolView(layout.groups, layout.num_blocks, layout)}
    if scenario.transfer and scenario.transfer.source == HOST:
        pools[HOST] = PoolView(layout.groups, host_blocks(scenario), None)
    elif scenario.transfer:
        _, theirs = prefill_node(scenario, layout)
        pools[PREFILL] = PoolView(theirs.groups, theirs.num_blocks, theirs)
    return pools
