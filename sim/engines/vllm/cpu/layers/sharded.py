"""vLLM's FlashAttention layer under decode context parallelism, on one of the ranks.

A row attends to the rank's part of its context through the block table, and then to its own tokens.
"""

from itertools import pairwise
from typing import Any
from unittest.mock import patch

import torch
from msgspec.structs import replace
from vllm.distributed import get_dcp_group
from vllm.v1.attention.backends import flash_attn

from sim.caches.groups import ceil_div
from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.patching import returning
from sim.engines.device.shards import Context, Shards, Share, joint_group
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.layers.attention import FullOrSliding, first_token
from sim.engines.vllm.cpu.layers.base import kernels
from sim.engines.vllm.plan import LayerPlan
from sim.trace.events import Pool


class Sharded(FullOrSliding):
    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str) -> None:
        super().__init__(vllm_config, plan, prefix)
        group = get_dcp_group()
        shards = Shards(group.world_size, vllm_config.parallel_config.cp_kv_cache_interleave_size)
        self._shards: Shards = group.common.setdefault(prefix, shards)
        self._share = Share()
        self.impl.dcp_combine = self._combine

    def call(self, query: torch.Tensor) -> None:
        with patch.multiple(
            flash_attn,
            reshape_and_cache_flash=self._reshape_and_cache,
            flash_attn_varlen_func=self._flash,
            merge_attn_states=returning(None),
        ):
            super().call(query)

    def _attend(self) -> None:
        share, self._share = self._share, Share()
        if running := kernels():
            share.batch = running.batch
            self._shards.add(share, self.cache, running)

    def _combine(self, output: Any, lse: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return output[:, : self.num_heads], lse[:, : self.num_heads]

    def _reshape_and_cache(self, key: Any, *arguments: Any, **_: Any) -> None:
        launch(self._store, arguments[3][: len(key)])

    def _flash(self, *, q: Any, out: Any, **options: Any) -> tuple[Any, Any]:
        kernel = self._read_context if "block_table" in options else self._read_own
        launch(kernel, first_token(q), len(q), options)
        return out, torch.empty(q.shape[1], len(q))

    def _store(self, slot_mapping: torch.Tensor) -> None:
        if running := kernels():
            share = self._share
            share.slots, share.slots_source = slot_mapping.tolist(), Sources.of(slot_mapping)
            running.store_tags(self.cache, share.slots)

    def _read_context(self, first: int, count: int, options: dict[str, Any]) -> None:
        if not Gpu.current.kernels:
            return
        table, lengths, share = options["block_table"], options["seqused_k"], self._share
        share.read_sources = Sources.of(table), Sources.of(lengths)
        rows = zip(_queries(first, count, options), lengths.tolist(), table.numpy(), strict=False)
        for tokens, length, row in rows:
            for later, token in enumerate(reversed(tokens)):
                seen = min(length, options["max_seqlen_k"]) - later * bool(options["causal"])
                if not later or options["causal"]:
                    pages = row[: ceil_div(max(seen, 0), self.cache.page_size)]
                    context = Context(max(seen, 0), tuple(pages.tolist()))
                share.contexts[token] = context

    def _read_own(self, first: int, count: int, options: dict[str, Any]) -> None:
        """A row counts as read only if each of its tokens sees itself and those before it."""
        share, bounds = self._share, options["cu_seqlens_k"]
        if share.read_sources == (None, None):
            share.read_sources = Sources.of(bounds), Sources.of(bounds)
        rows = zip(_queries(first, count, options), pairwise(bounds.tolist()), strict=False)
        for tokens, (low, high) in rows:
            keys = range(first + low, first + high)[: options["max_seqlen_k"]]
            if tokens and tokens == keys and (options["causal"] or len(tokens) == 1):
                share.sequences.append(tokens)


def _queries(first: int, count: int, options: dict[str, Any]) -> list[range]:
    """Return the tokens of the batch that a call serves, for each of its sequences."""
    bounds, most = pairwise(options["cu_seqlens_q"].tolist()), options["max_seqlen_q"]
    return [range(first + low, first + min(high, count))[:most] for low, high in bounds]


def joint_pools(own: list[Pool]) -> list[Pool]:
    """The first of the ranks declares the pools of them all, which have longer blocks."""
    group = get_dcp_group()
    ranks = group.world_size
    return [
        replace(
            pool,
            groups=tuple(joint_group(one, ranks) for one in pool.groups),
            tiles=tuple(tile * ranks for tile in pool.tiles),
        )
        for pool in own
        if not group.rank_in_group
    ]
