"""Caches for tests, empty and filled."""

import torch

from kvsan_kernels.cache import Cache
from kvsan_reference import paged
from kvsan_reference.attention import dense_attention
from kvsan_reference.codecs import round_trip, stored_bytes


def new_cache(place, dtype="bf16", block_size=4, kv_heads=1, head_dim=16, blocks=8, value_dim=0):
    page_bytes = block_size * (1 if value_dim else 2) * kv_heads * stored_bytes(head_dim, dtype)
    pool = torch.zeros(blocks, page_bytes, dtype=torch.uint8, device=place)
    return Cache(pool, dtype, block_size, kv_heads, head_dim, value_dim)


def slots_of(table, length, size):
    return [table[position // size] * size + position % size for position in range(length)]


def serve(cache, write, rng, lengths, queries, scales=(1.0, 1.0), **limits):
    """Write a random context for each length. Returns the tables, and what the queries are due."""
    mirror, free = cache.pool.cpu().clone(), rng.sample(range(len(cache.pool)), len(cache.pool))
    dtype, value_dim, tables, due = cache.dtype, cache.value_dim, [], []
    for length, query in zip(lengths, queries, strict=True):
        table = [free.pop() for _ in range(-(-length // cache.block_size))]
        key, value = torch.randn(2, length, cache.kv_heads, cache.head_dim)
        value, slots = None if value_dim else value, slots_of(table, length, cache.block_size)
        write(cache, key, value, torch.tensor(slots), scales)
        paged.write_kv(mirror, key, value, slots, dtype, scales)
        key = round_trip(key, dtype, scales[0])
        value = key[..., :value_dim] if value_dim else round_trip(value, dtype, scales[1])
        due.append(dense_attention(query, key, value, **limits))
        geometry = {"dtype": dtype, "block_size": cache.block_size, "value_dim": value_dim}
        by_page = paged.paged_attention(
            mirror, query, table, length, scales=scales, **geometry, **limits
        )
        torch.testing.assert_close(by_page, due[-1])
        tables.append(table)
    assert torch.equal(cache.pool.cpu(), mirror)
    return tables, torch.cat(due)


def error(got, due):
    """The largest, as a share of its row's RMS. A row of few channels counts as at least 0.1."""
    size = due.square().mean(dim=-1, keepdim=True).sqrt()
    return float(
        ((got.cpu() - due).abs() / size.clamp(min=0.1 if due.shape[-1] < 16 else 1e-9)).max()
    )
