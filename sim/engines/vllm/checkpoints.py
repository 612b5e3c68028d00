"""This module asks vLLM's own code where a step stores Mamba's prefill checkpoints."""

from collections.abc import Iterator
from inspect import signature
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from vllm.v1.kv_cache_interface import MambaSpec

from sim.engines.step import Checkpoint, Row
from sim.engines.tables import Tables
from sim.engines.vllm.build import Built
from sim.engines.vllm.versions import Dialect


def checkpoints_of(
    output: Any, rows: list[Row], tables: Tables, built: Built, dialect: Dialect
) -> Iterator[Checkpoint]:
    if dialect.schedules_checkpoints:
        for group, planned in (output.mamba_prefill_checkpoints or {}).items():
            for row in rows:
                if (name := str(row.request.index)) in planned:
                    offset, block = planned[name]
                    yield Checkpoint(row.request, group, row.computed + offset, block)
        return
    alignment = getattr(built.scheduler, "mamba_prefill_checkpoint_alignment", None)
    prefills = [row for row in rows if row.tokens > 1 + row.drafts] if alignment else []
    for group, spec in enumerate(built.specs if prefills else ()):
        if isinstance(spec, MambaSpec):
            module = dialect.checkpoint_module()
            make = module.MambaPrefillCheckpointBuilder
            options = [alignment] * ("checkpoint_alignment" in signature(make).parameters)
            builder = make(built.scheduler.vllm_config, spec, *options)
            with patch.object(module, "async_tensor_h2d", torch.tensor):  # It would pin memory.
                for row in prefills:
                    yield from _planned(builder, row, group, tables.of[row.request][group])


def _planned(builder: Any, row: Row, group: int, table: list[int]) -> Iterator[Checkpoint]:
    """Ask the worker's metadata builder about a batch of this one row."""
    starts = torch.tensor([0, row.tokens])
    batch = SimpleNamespace(
        query_start_loc=starts,
        query_start_loc_cpu=starts,
        seq_lens_cpu_upper_bound=torch.tensor([row.computed + row.tokens]),
        block_table_tensor=torch.tensor([table]),
    )
    if (plan := builder.build(batch, [0])) and (block := int(plan.state_indices[0])):
        yield Checkpoint(row.request, group, row.computed + int(plan.checkpoint_offsets[0]), block)
