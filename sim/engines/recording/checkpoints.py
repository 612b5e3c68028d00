"""This module infers Mamba's prefill checkpoints for a recording that does not list them."""

from collections.abc import Iterator

from sim.caches.groups import ceil_div, round_down
from sim.config.schema import Config
from sim.engines.layout import Layout
from sim.engines.step import Checkpoint, Row


def implied_checkpoints(
    row: Row, tables: list[list[int]], config: Config, layout: Layout
) -> Iterator[Checkpoint]:
    """A row needs only the states at its two ends, so a block between them is a checkpoint's."""
    stop = row.computed + row.tokens
    for index, (group, spec) in enumerate(zip(layout.groups, config.groups, strict=True)):
        if not group.aligned or spec.checkpoint_alignment is not None or row.drafts:
            continue
        size, table = group.block_size, tables[index]
        column = ceil_div(stop, size) - 2
        if (row.computed - 1) // size < column < len(table) and table[column]:
            hits_inside = size > layout.hash_block_size
            unit = layout.hash_block_size if hits_inside else layout.scheduler_block_size
            length = round_down(stop - (unit if config.eagle_block_drop else 1), unit)
            yield Checkpoint(row.request, index, length, table[column])
