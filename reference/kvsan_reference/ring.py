"""Key compression: every `ratio` raw keys are pooled into their mean."""

import torch

from kvsan_reference.codecs import decode, encode, round_trip


def dense_compress(keys: torch.Tensor, ratio: int) -> torch.Tensor:
    """The mean of each complete group. `keys` is [position, channel], from a group's start on."""
    complete = keys[: len(keys) - len(keys) % ratio].double()
    return complete.reshape(-1, ratio, keys.shape[1]).mean(dim=1)


def ring_step(
    page: torch.Tensor, keys: torch.Tensor, start: int, *, capacity: int, ratio: int, dtype: str
) -> torch.Tensor:
    """Compress the groups that close in a row, and only then store the row in the ring."""
    slots = page.view(capacity, -1)
    older = [position % capacity for position in range(start - start % ratio, start)]
    members = [decode(slots[slot], dtype) for slot in older]
    compressed = dense_compress(torch.stack([*members, *round_trip(keys, dtype)]), ratio)
    for row, key in enumerate(keys):
        slots[(start + row) % capacity] = encode(key, dtype)
    return compressed
