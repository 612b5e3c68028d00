"""The kernels that a cross-check launches: kvsan's, or vLLM's wherever those can serve."""

import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from operator import attrgetter
from typing import Any

import torch

from kvsan_kernels import attention, mamba, write
from kvsan_kernels.batch import Indices
from kvsan_kernels.cache import Cache, LaunchRefused
from sim.core.codecs import Codec, Codecs, Pair
from sim.core.groups import Group
from sim.core.ops import Read, StateRead
from sim.crosscheck.device import Target
from sim.crosscheck.script import Piece
from sim.crosscheck.truth import Truth

_BEYOND_VLLM = {"ring": "rings", "mamba": "Mamba states"}


class Launcher:
    def __init__(self, target: Target, groups: Sequence[Group]) -> None:
        self.place = "cuda" if target.device == "cuda" else "cpu"
        self.launches = 0
        self.unsupported: dict[str, None] = {}
        """Why kvsan's kernels stood in for vLLM's, in the order met."""
        self._vllm: Any = None
        if target.kernels != "kvsan":
            self._vllm = import_module("kvsan_kernels.vllm")
            for kind in (group.kind for group in groups if not group.is_attention):
                self.unsupported[f"vLLM's kernels take no {_BEYOND_VLLM[kind]}"] = None

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] if self.place == "cuda" else sys.maxsize

    def write_kv(
        self,
        cache: Cache,
        key: torch.Tensor,
        value: torch.Tensor,
        slots: torch.Tensor | Indices,
        scales: Pair,
    ) -> None:
        self.launches += 1
        arguments = cache, key, None if cache.value_dim else value, slots, scales
        if self._vllm:
            try:
                self._vllm.write_kv(*arguments)
                return
            except self._vllm.Unsupported as why:
                self.unsupported[str(why)] = None
        write.write_kv(*arguments)

    def write_states(
        self, cache: Cache, pieces: Sequence[Piece], inputs: Sequence[torch.Tensor]
    ) -> None:
        """Each piece is one token. A request's make a row, which stores a state for each draft."""
        rows = [[piece.block for piece in row] for _, row in groupby(pieces, attrgetter("request"))]
        count = len(rows)
        batch = mamba.StateBatch.of(cache, list(map(len, rows)), [[]] * count, [0] * count, rows)
        self.launches += 1
        mamba.update_states(cache, batch, *inputs)

    def attend(
        self,
        cache: Cache,
        query: torch.Tensor,
        tables: list[list[int]],
        runs: list[range],
        group: Group,
        granule: int,
        codec: Codec,
    ) -> tuple[torch.Tensor, bool]:
        """Each run of queries has a table. Also says whether the kernel masked at the load."""
        batch = cache, query, tables, [run.stop for run in runs], [len(run) for run in runs]
        options: dict[str, Any] = {
            "kernel_block_size": group.kernel_block_size,
            "window": group.window,
            "chunk": group.chunk,
            "scales": codec.scales,
        }
        out = None
        if self._vllm:
            try:
                out = self._vllm.paged_attention(*batch, loads="exact", **options)
            except self._vllm.Unsupported as why:
                self.unsupported[str(why)] = None
        masked = out is not None
        if out is None:
            loads = {1: "exact", group.kernel_block_size: "page"}.get(granule, "tile")
            out = attention.paged_attention(*batch, loads=loads, tile=granule, **options)
        self.launches += 1
        return out, masked


def cache_of(pool: torch.Tensor, truth: Truth, codecs: Codecs = ()) -> Cache:
    group, dtype = truth.group, truth.codec(codecs).dtype
    heads, head_dim = truth.heads, truth.head_dim
    if group.mla:
        return Cache(pool, dtype, group.page_slots, heads, 2 * head_dim, head_dim)
    return Cache(pool, dtype, group.page_slots, heads, head_dim)


def require_table(read: Read | StateRead, group: Group) -> None:
    """A read that its table cannot serve is refused by itself, and spoils no batch."""
    if isinstance(read, StateRead):
        if read.column >= len(read.table):
            raise LaunchRefused(f"the table has no column {read.column}")
    elif group.kind == "ring":
        if read.start % group.compress_ratio and not read.table:
            raise LaunchRefused("the ring has no block")
    elif read.stop > len(read.table) * group.block_size:
        raise LaunchRefused(f"{len(read.table)} blocks cannot hold {read.stop:,} positions")
