"""Paged attention, for prefill, decode and draft verification alike."""

from collections.abc import Sequence
from itertools import accumulate

import torch
import triton
import triton.language as tl

from kvsan_kernels.cache import Cache, LaunchRefused, require_within
from kvsan_kernels.codecs import decode, decode_nvfp4
from kvsan_kernels.runtime import launch, native
from kvsan_kernels.runtime import tile as tile_size


@triton.jit
def _first_visible(position: tl.tensor, WINDOW: tl.constexpr, CHUNK: tl.constexpr) -> tl.tensor:
    first = position * 0
    if WINDOW > 0:
        first = tl.maximum(position - WINDOW + 1, 0)
    if CHUNK > 0:
        first = position // CHUNK * CHUNK
    return first


@triton.jit
def _load_heads(
    heads: tl.tensor,
    loaded: tl.tensor,
    HEAD_DIM: tl.constexpr,
    CHANNELS: tl.constexpr,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
) -> tl.tensor:
    if DTYPE == "nvfp4":
        pair = tl.arange(0, CHANNELS // 2)[None, :]
        mask = loaded & (pair < HEAD_DIM // 2)
        pairs = tl.load(heads + pair + pair // 8, mask=mask, other=0)
        scales = tl.load(heads + pair // 8 * 9 + 8, mask=mask, other=0)
        values = decode_nvfp4(pairs, scales, NATIVE)
    else:
        channel = tl.arange(0, CHANNELS)[None, :]
        codes = tl.load(heads + channel, mask=loaded & (channel < HEAD_DIM), other=0.0)
        values = decode(codes, DTYPE, NATIVE)
    return values


@triton.jit
def attention_kernel(
    out: tl.tensor,
    query: tl.tensor,
    pool: tl.tensor,
    tables: tl.tensor,
    lengths: tl.tensor,
    capacities: tl.tensor,
    query_starts: tl.tensor,
    table_width: tl.tensor,
    score_scale: tl.tensor,
    v_scale: tl.tensor,
    DTYPE: tl.constexpr,
    NATIVE: tl.constexpr,
    LATENT: tl.constexpr,
    VALUE_DIM: tl.constexpr,
    HEAD_STRIDE: tl.constexpr,
    SLOT_STRIDE: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SHARERS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    KERNEL_BLOCK: tl.constexpr,
    GRANULE: tl.constexpr,
    WINDOW: tl.constexpr,
    CHUNK: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """A program serves one KV head of one request. A row is a query and one head that shares it."""
    request, kv_head = tl.program_id(1), tl.program_id(2)
    query_start = tl.load(query_starts + request)
    queries = tl.load(query_starts + request + 1) - query_start
    first_row = tl.program_id(0) * ROWS
    if first_row >= queries * SHARERS:
        return
    computed = tl.load(lengths + request) - queries
    row = first_row + tl.arange(0, ROWS)
    channel = tl.arange(0, CHANNELS)
    head = kv_head * SHARERS + row % SHARERS
    row_index = ((query_start + row // SHARERS) * KV_HEADS * SHARERS + head)[:, None]
    row_mask = (row[:, None] < queries * SHARERS) & (channel[None, :] < HEAD_DIM)
    q = tl.load(query + row_index * HEAD_DIM + channel[None, :], mask=row_mask, other=0.0)
    newest = computed + row // SHARERS
    oldest = _first_visible(newest, WINDOW, CHUNK)

    # GRANULE is 1 for exact loads. Otherwise whole kernel blocks are loaded, written or not.
    begin = _first_visible(computed + first_row // SHARERS, WINDOW, CHUNK) // GRANULE * GRANULE
    last = computed + tl.minimum((first_row + ROWS - 1) // SHARERS, queries - 1)
    end = tl.minimum((last // GRANULE + 1) * GRANULE, tl.load(capacities + request))

    highest = tl.full([ROWS], -1e30, dtype=tl.float32)
    total = tl.zeros([ROWS], dtype=tl.float32)
    weighted = tl.zeros([ROWS, CHANNELS], dtype=tl.float32)
    while begin < end:  # Triton 3.6 cannot interpret a range with bounds known only at run time.
        position = begin + tl.arange(0, KEYS)
        column = request.to(tl.int64) * table_width + position // KERNEL_BLOCK
        kernel_block = tl.load(tables + column, mask=position < end, other=0)
        slot = kernel_block * KERNEL_BLOCK + position % KERNEL_BLOCK
        keys = pool + slot[:, None] * SLOT_STRIDE + kv_head * HEAD_STRIDE
        loaded = position[:, None] < end
        k = _load_heads(keys, loaded, HEAD_DIM, CHANNELS, DTYPE, NATIVE)
        v = k
        if not LATENT:
            v = _load_heads(keys + SLOT_STRIDE // 2, loaded, HEAD_DIM, CHANNELS, DTYPE, NATIVE)

        seen = (position[None, :] >= oldest[:, None]) & (position[None, :] <= newest[:, None])
        scores = tl.dot(q, tl.trans(k), input_precision="ieee") * score_scale
        scores = tl.where(seen, scores, float("-inf"))
        new_highest = tl.maximum(highest, tl.max(scores, axis=1))
        weights = tl.exp(scores - new_highest[:, None])
        decay = tl.exp(highest - new_highest)
        total = total * decay + tl.sum(weights, axis=1)
        # A masked slot has weight 0, and 0 x NaN is NaN: here a stale page does its harm.
        weighted = weighted * decay[:, None] + tl.dot(weights, v, input_precision="ieee")
        highest = new_highest
        begin += KEYS
    result = weighted * v_scale / total[:, None]
    row_mask &= channel[None, :] < VALUE_DIM
    tl.store(out + row_index * VALUE_DIM + channel[None, :], result, mask=row_mask)


def split_tables(
    cache: Cache, tables: Sequence[Sequence[int]], kernel_block_size: int
) -> torch.Tensor:
    """Tables of manager blocks to tables of kernel blocks, padded with the null block."""
    parts, remainder = divmod(cache.block_size, kernel_block_size)
    if remainder:
        raise LaunchRefused(
            f"a page of {cache.block_size} slots holds no whole number of kernel blocks "
            f"of {kernel_block_size}"
        )
    width = max(map(len, tables))
    padded = [[*table, *[0] * (width - len(table))] for table in tables]
    blocks = torch.tensor(padded, dtype=torch.int64)
    require_within("block", blocks, len(cache.pool))
    return (blocks[:, :, None] * parts + torch.arange(parts)).flatten(start_dim=1)


def paged_attention(
    cache: Cache,
    query: torch.Tensor,
    tables: Sequence[Sequence[int]],
    lengths: Sequence[int],
    query_counts: Sequence[int],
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
    tile, with the positions in a `tile`.
    """
    tokens, heads, head_dim = query.shape
    if tokens != sum(query_counts) or heads % cache.kv_heads or head_dim != cache.head_dim:
        raise LaunchRefused(f"queries of shape {tuple(query.shape)} do not fit the batch or cache")
    for table, length, count in zip(tables, lengths, query_counts, strict=True):
        if not 0 < count <= length <= len(table) * cache.block_size:
            raise LaunchRefused(
                f"a table of {len(table)} blocks cannot serve {count} queries on {length} positions"
            )
    granule = {"page": kernel_block_size, "tile": tile, "exact": 1}.get(loads, 0)
    if granule < 1:
        raise LaunchRefused("loads must be page, exact, or tile with a tile of at least 1")
    kernel_tables = split_tables(cache, tables, kernel_block_size)
    device, sharers = cache.pool.device, heads // cache.kv_heads
    most_rows = max(query_counts) * sharers
    rows = tile_size(most_rows, gpu=16, interpreter=128, least=16)
    reach = min(max(lengths), (window or chunk or max(lengths)) + rows) + 2 * granule
    query = cache.operand(query.float())
    out = query.new_empty(tokens, heads, cache.value_dim or head_dim)
    launch(
        attention_kernel,
        (triton.cdiv(most_rows, rows), len(tables), cache.kv_heads),
        out,
        query,
        cache.elements,
        kernel_tables.to(device),
        torch.tensor(lengths, dtype=torch.int64, device=device),
        torch.tensor([len(table) * cache.block_size for table in tables], device=device),
        torch.tensor([0, *accumulate(query_counts)], dtype=torch.int64, device=device),
        kernel_tables.shape[1],
        scales[0] / head_dim**0.5,
        float(scales[0 if cache.value_dim else 1]),
        DTYPE=cache.dtype,
        NATIVE=native(cache.dtype),
        LATENT=cache.value_dim > 0,
        VALUE_DIM=out.shape[2],
        HEAD_STRIDE=cache.head_stride,
        SLOT_STRIDE=cache.slot_stride,
        KV_HEADS=cache.kv_heads,
        SHARERS=sharers,
        HEAD_DIM=head_dim,
        KERNEL_BLOCK=kernel_block_size,
        GRANULE=granule,
        WINDOW=window,
        CHUNK=chunk,
        ROWS=rows,
        KEYS=tile_size(reach, gpu=32, interpreter=2048, least=16),
        CHANNELS=max(16, triton.next_power_of_2(head_dim)),
    )
    return out
