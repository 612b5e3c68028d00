"""What attention should give: from the request's own tokens alone, with no pages."""

from math import log
from random import Random

import torch

from kvsan_reference.attention import dense_attention
from kvsan_reference.codecs import round_trip
from sim.core.codecs import DEFAULT_RANGE, Codec
from sim.core.formats import FORMATS
from sim.crosscheck.content import Ids, vectors
from sim.crosscheck.script import oldest_visible
from sim.crosscheck.shapes import SHARERS, Shapes

_KV, _QUERY = 0, 1

KeysAndValues = tuple[torch.Tensor, torch.Tensor]


class Truth:
    """One group's layer under one seed. Tensors are [token, head, channel]."""

    def __init__(self, shapes: Shapes, index: int, seed: int) -> None:
        self._shapes, self._index, self._seed = shapes, index, seed
        self._group = shapes.groups[index]
        caches = self._group.caches
        self._ranges = caches[shapes.place].ranges if caches else (DEFAULT_RANGE, DEFAULT_RANGE)

    def slots(self, ids: Ids) -> torch.Tensor:
        """For a ring or a state: what belongs in the slots of these contents, flat."""
        return vectors(ids, self._shapes.slot_elements(self._index), self._seed, self._index, _KV)

    def keys_and_values(self, ids: Ids) -> KeysAndValues:
        """About one element in 700 lies at the very edge of the layer's range."""
        heads, head_dim = self._shapes.kv_heads[self._index], self._shapes.head_dim[self._index]
        slots = self.slots(ids)
        if self._group.is_attention:
            slots = slots.clamp(-DEFAULT_RANGE, DEFAULT_RANGE)
        k_factor, v_factor = (reach / DEFAULT_RANGE for reach in self._ranges)
        if self._group.mla:
            latent = slots.view(len(ids), heads, 2 * head_dim) * k_factor
            return latent, latent[..., :head_dim]
        halves = slots.view(len(ids), 2, heads, head_dim)
        return halves[:, 0] * k_factor, halves[:, 1] * v_factor

    def rounded(self, content: KeysAndValues, codec: Codec) -> KeysAndValues:
        """Rounded as the codec rounds, but never clipped, so that a bad scale shows."""
        key, value = (
            _round_unclipped(half, codec.dtype, scale)
            for half, scale in zip(content, codec.scales, strict=True)
        )
        return key, key[..., : value.shape[-1]] if self._group.mla else value

    def queries(self, run: range, ids: Ids, key: torch.Tensor, first: int) -> torch.Tensor:
        """For each KV head, one query head looks everywhere and one is aimed at one position."""
        _, heads, head_dim = key.shape
        factor = self._ranges[0] / DEFAULT_RANGE
        query = vectors(ids, heads * SHARERS * head_dim, self._seed, self._index, _QUERY)
        query = query.view(len(run), heads, SHARERS, head_dim)
        draw = Random(int(ids[-1]) ^ self._seed).random
        for row, position in enumerate(run):
            oldest = oldest_visible(self._group, position)
            seen = position + 1 - oldest
            targets = [oldest - first + int(draw() * seen) for _ in range(heads)]
            # At this length the target takes about as much weight as all the others together.
            length = (log(seen) + 1) / head_dim**0.5 / factor
            query[row, :, -1] = key[targets, range(heads)] * length
        return query.view(len(run), heads * SHARERS, head_dim) / factor

    def attention(
        self, query: torch.Tensor, content: KeysAndValues, run: range, first: int
    ) -> torch.Tensor:
        """A few queries at a time, to bound the matrix of scores."""
        limits = {"first": first, "window": self._group.window, "chunk": self._group.chunk}
        parts = []
        for start in range(0, len(run), 8):
            part = query[start : start + 8]
            seen = run.start + start + len(part) - first
            parts.append(dense_attention(part, content[0][:seen], content[1][:seen], **limits))
        return torch.cat(parts)


def _round_unclipped(values: torch.Tensor, dtype: str, scale: float) -> torch.Tensor:
    if not 0 < scale < float("inf"):
        return values
    fits = values.abs() <= FORMATS[dtype].largest * scale * (1 + 1e-5)
    return torch.where(fits, round_trip(values, dtype, scale), values)
