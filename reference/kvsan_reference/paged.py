"""A paged cache on a pool of bytes, shaped [block, byte]. A slot holds keys, then values.

Under MLA it holds only latents: each is a key, and its first `value_dim` channels are the value.
"""

import torch

from kvsan_reference.attention import masked_attention, visible
from kvsan_reference.codecs import decode, encode, stored_bytes


def write_kv(
    pool: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor | None,
    slots: list[int],
    dtype: str,
    scales: tuple[float, float] = (1.0, 1.0),
) -> None:
    """A slot is `block * block_size + offset`; a negative one is padding."""
    raw = encode(key, dtype, scales[0]).flatten(start_dim=1)
    if value is not None:
        raw = torch.cat([raw, encode(value, dtype, scales[1]).flatten(start_dim=1)], dim=1)
    for token, slot in enumerate(slots):
        if slot >= 0:
            pool.view(-1, raw.shape[1])[slot] = raw[token]


def zero_pages(pool: torch.Tensor, blocks: list[int]) -> None:
    pool[blocks] = 0


def zero_layers(
    memory: torch.Tensor, starts: list[int], page_bytes: list[int], blocks: list[int]
) -> None:
    """Layers lie in one run of bytes, each with a page size of its own."""
    for start, size in zip(starts, page_bytes, strict=True):
        for block in blocks:
            memory[start + block * size : start + (block + 1) * size] = 0


def copy_pages(pool: torch.Tensor, sources: list[int], destinations: list[int]) -> None:
    for source, destination in zip(sources, destinations, strict=True):
        pool[destination] = pool[source]


def paged_attention(
    pool: torch.Tensor,
    query: torch.Tensor,
    table: list[int],
    length: int,
    *,
    dtype: str,
    block_size: int,
    value_dim: int = 0,
    slots_per_load: int = 1,
    window: int = 0,
    chunk: int = 0,
    scales: tuple[float, float] = (1.0, 1.0),
) -> torch.Tensor:
    """The queries are the last of `length` positions.

    Each aligned run of `slots_per_load` slots that holds a needed one is loaded, as far as the
    table goes. Masked slots get weight zero, and zero times NaN is NaN.
    """
    queries = torch.arange(length - len(query), length)
    needed = visible(queries, torch.arange(length), window, chunk).any(dim=0).nonzero().flatten()
    runs = torch.unique(needed // slots_per_load)
    loaded = (runs[:, None] * slots_per_load + torch.arange(slots_per_load)).flatten()
    loaded = loaded[loaded < len(table) * block_size]
    head_bytes = stored_bytes(query.shape[2], dtype)
    slots = pool.view(len(pool), block_size, 1 if value_dim else 2, -1, head_bytes)
    raw = slots[torch.tensor(table)[loaded // block_size], loaded % block_size]
    key = decode(raw[:, 0], dtype, scales[0])
    value = key[..., :value_dim] if value_dim else decode(raw[:, 1], dtype, scales[1])
    return masked_attention(query, key, value, visible(queries, loaded, window, chunk))


def transfer_pages(
    source: torch.Tensor,
    destination: torch.Tensor,
    sources: list[int],
    destinations: list[int],
) -> None:
    """The pools are [page, run, byte]. Source -1 is zeros, and a longer run is cut short."""
    for theirs, ours in zip(sources, destinations, strict=True):
        destination[ours] = 0 if theirs < 0 else source[theirs, :, : destination.shape[2]]
