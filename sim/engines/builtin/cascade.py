"""Cascade attention reads a prefix that the whole batch shares only once. Which prefix is that?"""

from itertools import takewhile

from sim.caches.groups import FullAttention
from sim.engines.builtin.scheduler import Scheduler
from sim.engines.layout import Layout


def common_blocks(scheduler: Scheduler, layout: Layout) -> tuple[list[int], ...]:
    """Return the first running request's leading blocks that count as everyone's, by group."""
    blocks, connector = scheduler.blocks, scheduler.connector
    requests = len(scheduler.running) + len(connector.loading())
    held_back = blocks.has_deferred() or connector.holds_blocks()

    def is_common(block: int) -> bool:
        references = blocks.pool.references(block)
        return bool(layout.policies.common_prefix(references, requests, held_back))

    tables = next(iter(scheduler.running)).tables
    return tuple(
        list(takewhile(is_common, table)) if isinstance(group, FullAttention) else []
        for group, table in zip(layout.groups, tables, strict=True)
    )
