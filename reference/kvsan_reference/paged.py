"""A paged cache on a pool of bytes, shaped [block, byte]. A slot holds keys, then values."""

import torch

from kvsan_reference.attention import masked_attention, visible
from kvsan_reference.codecs import DTYPES, decode, encode


def write_kv(
    pool: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    slots: list[int],
    dtype: str,
    scales: tuple[float, float] = (1.0, 1.0),
) -> None:
    """A slot is `block * block_size + offset`; a negative one is padding."""
    for token, slot in enumerate(slots):
        if slot >= 0:
            halves = encode(key[token], dtype, scales[0]), encode(value[token], dtype, scales[1])
            raw = torch.cat(halves).flatten()
            pool.view(-1, len(raw))[slot] = raw


def zero_pages(pool: torch.Tensor, blocks: list[int]) -> None:
    pool[blocks] = 0


def paged_attention(
    pool: torch.Tensor,
    query: torch.Tensor,
    table: list[int],
    length: int,
    *,
    dtype: str,
    block_size: int,
    granule: int = 1,
    window: int = 0,
    chunk: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
) -> torch.Tensor:
    """The queries are the last of `length` positions.

    Each aligned run of `granule` slots that holds a needed one is loaded. Masked slots get weight
    zero, and zero times NaN is NaN.
    """
    head_dim = query.shape[2]
    slot_bytes = pool.shape[1] // block_size
    kv_heads = slot_bytes // (2 * head_dim * DTYPES[dtype].itemsize)
    queries = torch.arange(length - len(query), length)
    needed = visible(queries, torch.arange(length), window, chunk).any(dim=0).nonzero().flatten()
    runs = torch.unique(needed // granule)
    loaded = (runs[:, None] * granule + torch.arange(granule)).flatten()
    slots = pool.view(len(pool), block_size, 2, kv_heads, -1)
    raw = slots[torch.tensor(table)[loaded // block_size], loaded % block_size]
    key, value = decode(raw[:, 0], dtype, scales[0]), decode(raw[:, 1], dtype, scales[1])
    return masked_attention(query, key, value, visible(queries, loaded, window, chunk))
