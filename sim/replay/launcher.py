"""The kernels that a cross-check launches: kvsan's, or vLLM's wherever those can serve."""

import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from math import ceil
from operator import attrgetter
from typing import Any

import torch

from kvsan_kernels import attention, mamba, transfer, write, zero
from kvsan_kernels.batch import Indices
from kvsan_kernels.cache import Cache, LaunchRefused
from sim.caches.codecs import Codec, Codecs, Pair
from sim.caches.groups import Group, ceil_div
from sim.replay.device import Target
from sim.replay.script import ZEROS, Blank, Move, Piece
from sim.replay.truth import Truth, slot_parts
from sim.trace.ops import Access, StateRead, StateWrite, Write

_BEYOND_VLLM = {"ring": "rings", "mamba": "Mamba states"}
_JUNK = (0x80, 0xFF, 0xFF, 0xFF)
"""Repeated, these bytes hold a NaN of every format that has one."""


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

    def wipe(self, pool: torch.Tensor, blocks: list[int], blank: Blank = ZEROS) -> None:
        low, high = (ceil(share * pool.shape[1]) for share in blank[:2])
        if blank.junk:  # No kernel of a server's wrote this.
            junk = pool.new_tensor(_JUNK).repeat(ceil_div(high - low, len(_JUNK)))
            pool[torch.tensor(blocks, device=pool.device), low:high] = junk[: high - low]
        elif blank == ZEROS:
            self.launches += 1
            zero.zero_pages(pool, blocks)
        else:
            for block in blocks:
                self.launches += 1
                zero.zero_pages(pool[block, low:high][None], [0])

    def move(self, move: Move, *ends: tuple[torch.Tensor, Group]) -> None:
        """`ends` are the sender's pool and group, and then the receiver's."""
        source, destination = (
            pool.view(len(pool) * group.page_slots // move.unit, move.unit * slot_parts(group), -1)
            for pool, group in ends
        )
        self.launches += 1
        pairs = transfer.Pairs.of(move.sources, move.destinations, source.device)
        transfer.transfer_pages(source, destination, pairs)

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
    if truth.stride != pool.shape[1]:  # The same bytes, under this group's wider pages.
        pool = pool.view(-1, truth.stride)
    if group.mla:
        return Cache(pool, dtype, group.page_slots, heads, 2 * head_dim, head_dim)
    return Cache(pool, dtype, group.page_slots, heads, head_dim)


def require_table(access: Access, group: Group) -> None:
    """A row that its table cannot serve is refused by itself, and spoils no batch."""
    columns = len(access.table)
    if columns > group.table_width > 0:
        raise LaunchRefused(f"{columns} columns do not fit a table of {group.table_width}")
    if isinstance(access, StateRead | StateWrite):
        last = access.column + (access.drafts if isinstance(access, StateWrite) else 0)
        if last >= columns:
            raise LaunchRefused(f"the table has no column {last}")
    elif group.kind == "ring":
        if not columns and (isinstance(access, Write) or access.start % group.compress_ratio):
            raise LaunchRefused("the ring has no block")
    elif access.stop > columns * group.block_size:
        raise LaunchRefused(f"{columns} blocks cannot hold {access.stop:,} positions")
