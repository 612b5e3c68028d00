"""Dense attention: no pages, no tables, float64."""

import torch


def visible(queries: torch.Tensor, keys: torch.Tensor, window: int, chunk: int) -> torch.Tensor:
    """Which key positions each query position attends to, as [query, key]."""
    mask = keys[None, :] <= queries[:, None]
    if window:
        mask &= keys[None, :] > queries[:, None] - window
    if chunk:
        mask &= keys[None, :] // chunk == queries[:, None] // chunk
    return mask


def masked_attention(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: torch.Tensor
) -> torch.Tensor:
    """Tensors are [token, head, channel]. Neighbouring query heads share a KV head.

    Values may have fewer channels than keys, as MLA's do.
    """
    tokens, heads, head_dim = query.shape
    grouped = query.double().reshape(tokens, key.shape[1], -1, head_dim)
    scores = torch.einsum("qhgd,khd->hgqk", grouped, key.double()) / head_dim**0.5
    weights = scores.masked_fill(~mask, float("-inf")).softmax(dim=-1)
    return torch.einsum("hgqk,khd->qhgd", weights, value.double()).reshape(tokens, heads, -1)


def dense_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    *,
    first: int = 0,
    window: int = 0,
    chunk: int = 0,
) -> torch.Tensor:
    """Keys begin at position `first`, and the queries are the last of those positions."""
    positions = first + torch.arange(len(key), device=key.device)
    mask = visible(positions[len(key) - len(query) :], positions, window, chunk)
    return masked_attention(query, key, value, mask)
