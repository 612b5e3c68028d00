"""Paged attention, for prefill, decode and draft verification alike.

A program takes a tile of one request's rows, where a row is one query under one of the heads that
share a KV head. It walks the context a tile of keys at a time, and keeps a running softmax.
"""

import math

import torch
import triton
import triton.language as tl

from kvsan_kernels.batch import Batch, Numbers, Tables
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_kernels.heads import load_heads, load_queries, product, score, shape_of
from kvsan_kernels.merge import finish, merge_splits, scratch
from kvsan_kernels.plan import Plan, fingerprint, load_item, plan_attention, slots_per_load_of
from kvsan_kernels.runtime import launch, steps


@triton.jit
def _first_visible(position: tl.tensor, WINDOW: tl.constexpr, CHUNK: tl.constexpr) -> tl.tensor:
    first = position * 0
    if WINDOW > 0:
        first = tl.maximum(first, position - WINDOW + 1)
    if CHUNK > 0:
        first = tl.maximum(first, position // CHUNK * CHUNK)
    return first


@triton.jit
def _blocks(
    table: tl.tensor, position: tl.tensor, end: tl.tensor, SHAPE: tl.constexpr
) -> tl.tensor:
    """Unsigned division takes fewer instructions, and these run once for each tile."""
    column = (position.to(tl.uint32) // SHAPE.block_size).to(tl.int64)
    return tl.load(table + column, mask=position < end, other=0)


@triton.jit
def _walk(
    softmax: tl.tuple,
    rows: tl.tuple,
    context: tl.tuple,
    begin: tl.tensor,
    end: tl.tensor,
    MASKED: tl.constexpr,
    SHAPE: tl.constexpr,
    TILING: tl.constexpr,
) -> tl.tuple:
    """Fold the positions from `begin` to `end` into the running softmax."""
    highest, total, weighted = softmax
    queries, scale, oldest, newest = rows
    head, table = context
    upcoming = _blocks(table, begin + tl.arange(0, TILING.keys), end, SHAPE)
    for start in steps(begin, end, TILING.keys):
        position = start + tl.arange(0, TILING.keys)
        loaded = position < end if MASKED else tl.full([TILING.keys], True, tl.int1)
        if TILING.prefetch:
            block, upcoming = upcoming, _blocks(table, position + TILING.keys, end, SHAPE)
        else:
            block = _blocks(table, position, end, SHAPE)
        offset = (position.to(tl.uint32) % SHAPE.block_size).to(tl.int64)
        page = block.to(tl.uint32).to(tl.int64) * (SHAPE.block_size * SHAPE.slot_stride)
        keys = (head + offset * SHAPE.slot_stride + page)[:, None]
        scores = score(queries, keys, loaded[:, None], SHAPE, TILING)
        if MASKED:
            seen = (position[None, :] >= oldest[:, None]) & (position[None, :] <= newest[:, None])
            scores = tl.where(seen, scores * scale[:, None], float("-inf"))
            new_highest = tl.maximum(highest, tl.max(scores, axis=1))
            weights = tl.exp2(scores - new_highest[:, None])
        else:  # Scaling late saves one instruction for each score.
            new_highest = tl.maximum(highest, tl.max(scores, axis=1) * scale)
            weights = tl.exp2(scores * scale[:, None] - new_highest[:, None])
        decay = tl.exp2(highest - new_highest)
        highest, total = new_highest, total * decay + tl.sum(weights, axis=1)
        # A latent is its own value, and the compiler then makes one load of the two.
        values = keys if SHAPE.latent else keys + SHAPE.slot_stride // 2
        v = load_heads(values, loaded[:, None], 0, SHAPE.channels, SHAPE)
        # A masked slot has weight 0, and 0 x NaN is NaN: here a stale page does its harm.
        weighted = product(weights, v, weighted * decay[:, None], SHAPE)
    return highest, total, weighted


@triton.jit(do_not_specialize=["table_width", "slots_per_load"])
def attention_kernel(
    out: tl.tensor,
    partials: tl.tuple,
    query: tl.tensor,
    pool: tl.tensor,
    tables: tl.tensor,
    work: tl.tensor,
    table_width: tl.tensor,
    slots_per_load: tl.tensor,
    score_scale: tl.tensor,
    v_scale: tl.tensor,
    WINDOW: tl.constexpr,
    CHUNK: tl.constexpr,
    SHAPE: tl.constexpr,
    TILING: tl.constexpr,
) -> None:
    request, kv_head, first_row, first_query, queries, length, capacity = load_item(work)

    row = first_row + tl.arange(0, TILING.rows)
    real = row < queries * SHAPE.queries_per_kv
    token = (first_query + row // SHAPE.queries_per_kv).to(tl.int64)
    first_head = (token * SHAPE.kv_heads + kv_head) * SHAPE.queries_per_kv
    row_index = first_head + row % SHAPE.queries_per_kv
    q, scale = load_queries(query + row_index * SHAPE.head_dim, real, score_scale, SHAPE, TILING)
    newest = length - queries + row // SHAPE.queries_per_kv
    rows = q, scale, _first_visible(newest, WINDOW, CHUNK), newest

    # Exact loads take one slot at a time. Otherwise whole runs are loaded, written or not.
    first = length - queries + first_row // SHAPE.queries_per_kv
    last_row = first_row + TILING.rows - 1
    last = tl.minimum(length - queries + last_row // SHAPE.queries_per_kv, length - 1)
    begin = _first_visible(first, WINDOW, CHUNK) // slots_per_load * slots_per_load
    end = tl.minimum((last // slots_per_load + 1) * slots_per_load, capacity)
    if partials is not None:  # Several programs share a long context.
        share = tl.cdiv(end - begin, tl.num_programs(1) * TILING.keys) * TILING.keys
        begin += tl.program_id(1) * share
        end = tl.minimum(end, begin + share)

    table = tables + request.to(tl.int64) * table_width
    context = pool + kv_head * SHAPE.head_stride, table
    softmax = (
        tl.full([TILING.rows], -1e30, dtype=tl.float32),
        tl.full([TILING.rows], 0.0, dtype=tl.float32),
        tl.full([TILING.rows, SHAPE.channels], 0.0, dtype=tl.float32),
    )
    if TILING.interior:  # Whole tiles that every row sees need no mask.
        lead = tl.maximum(_first_visible(last, WINDOW, CHUNK) - begin, 0)
        low = tl.minimum(begin + tl.cdiv(lead, TILING.keys) * TILING.keys, end)
        high = low + tl.maximum(tl.minimum(first + 1, end) - low, 0) // TILING.keys * TILING.keys
        if WINDOW > 0 or CHUNK > 0:
            softmax = _walk(softmax, rows, context, begin, low, True, SHAPE, TILING)
        softmax = _walk(softmax, rows, context, low, high, False, SHAPE, TILING)
        begin = high
    softmax = _walk(softmax, rows, context, begin, end, True, SHAPE, TILING)
    finish(out, partials, softmax, row_index, real, v_scale, SHAPE)


def attend(
    cache: Cache, query: torch.Tensor, plan: Plan, scales: tuple[float, float] = (1.0, 1.0)
) -> torch.Tensor:
    """`paged_attention` for a batch that is already checked and planned."""
    tokens, heads, head_dim = query.shape
    if (
        fingerprint(cache, tokens, heads, query.dtype) != plan.made_for
        or head_dim != cache.head_dim
    ):
        raise LaunchRefused(f"queries of shape {tuple(query.shape)} do not fit the batch or cache")
    tables = plan.batch.tables.within("block", len(cache.pool))
    query = cache.operand(query)
    out = query.new_empty(tokens, heads, cache.value_dim or head_dim)
    v_scale = float(scales[0 if cache.value_dim else 1])
    for work, tiling, splits in plan.passes:
        shape = shape_of(cache, plan.queries_per_kv, query.dtype)
        partials = scratch(work, tiling.rows, splits, shape) if splits > 1 else None
        launch(
            attention_kernel,
            (len(work), splits),
            out,
            partials,
            query,
            cache.elements,
            tables,
            work,
            tables.shape[1],
            plan.slots_per_load,
            scales[0] / head_dim**0.5 * math.log2(math.e),
            v_scale,
            WINDOW=plan.window,
            CHUNK=plan.chunk,
            SHAPE=shape,
            TILING=tiling,
            **tiling.options,
        )
        if partials is not None:
            merge_splits(out, partials, work, v_scale, shape)
    return out


def paged_attention(
    cache: Cache,
    query: torch.Tensor,
    tables: Tables,
    lengths: Numbers,
    query_counts: Numbers,
    *,
    kernel_block_size: int,
    loads: str = "page",
    tile: int = 0,
    window: int = 0,
    chunk: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
) -> torch.Tensor:
    """Causal attention for a batch, whose keys and values are already in the cache.

    `query` is [token, head, channel], request after request. Request `i` has `lengths[i]`
    positions, and its queries are the last `query_counts[i]` of them. `loads` is page, exact, or
    tile, with the positions in a `tile`. bf16 queries take the fast mode and give bf16; any others
    take the precise mode and give fp32.
    """
    slots_per_load = slots_per_load_of(cache, kernel_block_size, loads, tile)
    batch = Batch.of(cache, tables, lengths, query_counts)
    limits = {"slots_per_load": slots_per_load, "window": window, "chunk": chunk}
    plan = plan_attention(cache, batch, query.shape[1], query.dtype, **limits)
    return attend(cache, query, plan, scales)
