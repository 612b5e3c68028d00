"""Which program of an attention launch does what."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from kvsan_kernels import runtime, tiling
from kvsan_kernels.batch import Array, Batch, records, runs
from kvsan_kernels.cache import Cache, LaunchRefused

MOST_SPLITS = 64
SHORTEST_SPLIT = 256


class Pass(NamedTuple):
    """One launch. Each item of `work` is a tile of one request's rows under one KV head."""

    work: torch.Tensor
    tiling: tiling.Tiling
    splits: int


@dataclass(frozen=True)
class Plan:
    """A batch, cut up for one shape of cache and of query. Layers of a kind can share it."""

    batch: Batch
    passes: list[Pass]
    queries_per_kv: int
    slots_per_load: int
    window: int
    chunk: int
    made_for: tuple[object, ...]


def fingerprint(cache: Cache, tokens: int, heads: int, dtype: torch.dtype) -> tuple[object, ...]:
    shape = cache.dtype, cache.block_size, cache.kv_heads, cache.head_dim, cache.value_dim
    return *shape, cache.pool.device, tokens, heads, dtype == torch.bfloat16


def slots_per_load_of(cache: Cache, kernel_block_size: int, loads: str, tile: int) -> int:
    """Positions are loaded in aligned runs of this many, needed or not."""
    if kernel_block_size < 1 or cache.block_size % kernel_block_size:
        raise LaunchRefused(
            f"a page of {cache.block_size} slots holds no whole number of kernel blocks "
            f"of {kernel_block_size}"
        )
    slots = {"page": kernel_block_size, "tile": tile, "exact": 1}.get(loads, 0)
    if not 0 < slots <= 1 << 29:
        raise LaunchRefused("loads must be page, exact, or tile with a tile of 1 to 2**29")
    return slots


def plan_attention(
    cache: Cache,
    batch: Batch,
    heads: int,
    dtype: torch.dtype,
    *,
    slots_per_load: int = 1,
    window: int = 0,
    chunk: int = 0,
) -> Plan:
    """For queries of this many heads and this type. Decodes and prefills get a pass each."""
    if heads < 1 or heads % cache.kv_heads or batch.block_size != cache.block_size:
        raise LaunchRefused(f"{heads} query heads and this batch do not fit the cache")
    if min(window, chunk, slots_per_load - 1) < 0:
        raise LaunchRefused("a window or a chunk cannot be negative, nor a load under 1 slot")
    queries_per_kv = heads // cache.kv_heads
    window, chunk = min(window, 1 << 30), min(chunk, 1 << 30)
    seen = np.minimum(batch.lengths, min(window or 1 << 30, chunk or 1 << 30) + batch.counts)
    few = (batch.counts * queries_per_kv <= tiling.FEW_ROWS) | runtime.INTERPRETED
    passes = [
        _pass(cache, batch, np.flatnonzero(kind), seen, queries_per_kv, dtype != torch.bfloat16)
        for kind in (~few, few)
        if kind.any()
    ]
    made_for = fingerprint(cache, int(batch.counts.sum()), heads, dtype)
    return Plan(batch, passes, queries_per_kv, slots_per_load, window, chunk, made_for)


def _pass(
    cache: Cache, batch: Batch, requests: Array, seen: Array, queries_per_kv: int, precise: bool
) -> Pass:
    rows = batch.counts[requests] * queries_per_kv
    chosen = tiling.choose(cache, int(rows.max()), int(seen[requests].max()), precise)
    run, place = runs(-(-rows // chosen.rows) * cache.kv_heads)
    request, kv_head = requests[run], place % cache.kv_heads
    first_row, count = place // cache.kv_heads * chosen.rows, batch.counts[request]
    cost = seen[request] - count + np.minimum((first_row + chosen.rows) // queries_per_kv, count)
    first_query = (batch.counts.cumsum() - batch.counts)[request]
    fields = request, kv_head, first_row, first_query, count, batch.lengths[request]
    # The longest go first, so that the launch does not end on one of them. A request's programs
    # stay together, so that they find each other's keys in the L2 cache.
    order = np.lexsort((-cost, request, -seen[request]))
    work = [field[order] for field in (*fields, batch.capacities[request])]
    programs = runtime.device().processors * chosen.waves
    fair_share = int(cost.sum()) / max(programs, 1)
    splits = int(cost.max() / max(fair_share, SHORTEST_SPLIT))
    return Pass(records(work, cache.pool.device).int(), chosen, min(max(splits, 1), MOST_SPLITS))


@triton.jit
def load_item(work: tl.tensor) -> tl.tuple:
    """This program's record, as `_pass` wrote it."""
    item = work + tl.program_id(0).to(tl.int64) * 7
    request, kv_head, first_row = tl.load(item), tl.load(item + 1), tl.load(item + 2)
    first_query, queries, length = tl.load(item + 3), tl.load(item + 4), tl.load(item + 5)
    return request, kv_head, first_row, first_query, queries, length, tl.load(item + 6)
