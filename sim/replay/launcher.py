"""The launcher runs kvsan's kernels, or vLLM's wherever those are asked for and can serve."""

import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from math import ceil
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from kvsan_kernels import attention, calibrate, mamba, state, transfer, write, zero
from kvsan_kernels.batch import Indices
from kvsan_kernels.cache import Cache
from sim.caches.codecs import Codecs, Pair
from sim.caches.groups import Group, Kind, ceil_div
from sim.replay.device import Target
from sim.replay.script import ZEROS, Blank, Piece
from sim.replay.shapes import Shapes
from sim.replay.truth import Truth, slot_parts
from sim.trace.events import PADDING, Copy, Read

_BEYOND_VLLM = {Kind.RING: "rings", Kind.MAMBA: "Mamba states"}
_JUNK = (0x80, 0xFF, 0xFF, 0xFF)
"""Repeated, these bytes hold a NaN of every format that has one."""


class Launcher:
    def __init__(self, target: Target, groups: Sequence[Group]) -> None:
        self.place = "cuda" if target.device == "cuda" else "cpu"
        self.launches = 0
        self.unsupported: dict[str, None] = {}
        """These are the reasons why kvsan's kernels stood in for vLLM's, in the order met."""
        self._vllm: Any = None
        if target.kernels != "kvsan":
            self._vllm = import_module("kvsan_kernels.vllm")
            for kind in (group.kind for group in groups if not group.is_attention):
                self.unsupported[f"vLLM's kernels take no {_BEYOND_VLLM[kind]}"] = None

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] if self.place == "cuda" else sys.maxsize

    def new_pool(self, shapes: Shapes, num_blocks: int) -> torch.Tensor:
        size = num_blocks * max(shapes.strides) // shapes.page_bytes, shapes.page_bytes
        if self.place == "cuda":
            return torch.zeros(size, dtype=torch.uint8, device="cuda")
        return torch.from_numpy(np.zeros(size, np.uint8))  # Untouched pages take no memory.

    def absmax(self, values: torch.Tensor) -> float:
        self.launches += 1
        return calibrate.absmax(values)

    def wipe(self, pool: torch.Tensor, blocks: Sequence[int], blank: Blank = ZEROS) -> None:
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

    def copy(self, pool: torch.Tensor, pairs: Sequence[tuple[int, int]]) -> None:
        """Copy whole blocks within a pool. Each pair has a source and a destination."""
        sources, destinations = zip(*pairs, strict=True)
        self.launches += 1
        state.copy_pages(pool, state.Copies.of(sources, destinations, pool.device))

    def transfer(self, copy: Copy, *ends: tuple[torch.Tensor, Group]) -> None:
        """`ends` are the sender's pool and group, and then the receiver's."""
        source, destination = (_paged(pool, group, copy.unit) for pool, group in ends)
        sources = copy.sources
        if not copy.is_transfer:  # Every source is read before any destination is written.
            source = source[torch.tensor(sources, device=source.device)]
            sources = tuple(page if page == PADDING else n for n, page in enumerate(sources))
        self.launches += 1
        pairs = transfer.Pairs.of(sources, copy.destinations, source.device)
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
        self, cache: Cache, query: torch.Tensor, reads: list[Read], runs: list[range], truth: Truth
    ) -> tuple[torch.Tensor, bool]:
        """Attend from each run of queries, with the table and the length of the read beside it.

        Return the output, and whether the kernel masked at the load.
        """
        group, first = truth.group, reads[0]
        lengths = [run.stop + one.length - one.stop for one, run in zip(reads, runs, strict=True)]
        batch = cache, query, [read.blocks for read in reads], lengths, [len(run) for run in runs]
        page = first.unit or group.kernel_block_size
        options: dict[str, Any] = {
            "kernel_block_size": page,
            "window": group.window,
            "chunk": group.chunk,
            "scales": truth.codec(first.codecs).scales,
        }
        out = None
        if self._vllm:
            try:
                out = self._vllm.paged_attention(*batch, loads="exact", **options)
            except self._vllm.Unsupported as why:
                self.unsupported[str(why)] = None
        masked = out is not None
        if out is None:
            loads = {page: "page", 1: "exact"}.get(first.tile, "tile")
            out = attention.paged_attention(*batch, loads=loads, tile=first.tile, **options)
        self.launches += 1
        return out, masked


def cache_of(pool: torch.Tensor, truth: Truth, codecs: Codecs = (), unit: int = 0) -> Cache:
    """Return the group's view of the pool, in pages of `unit` slots if that is set."""
    group, dtype = truth.group, truth.codec(codecs).dtype
    heads, head_dim, slots = truth.heads, truth.head_dim, unit or group.page_slots
    pool = pool.view(-1, truth.stride * slots // group.page_slots)
    if group.mla:
        return Cache(pool, dtype, slots, heads, 2 * head_dim, head_dim)
    return Cache(pool, dtype, slots, heads, head_dim)


def _paged(pool: torch.Tensor, group: Group, unit: int) -> torch.Tensor:
    unit = unit or group.page_slots
    return pool.view(len(pool) * group.page_slots // unit, unit * slot_parts(group), -1)
