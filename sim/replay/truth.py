"""The true content of a cache follows from the request's own tokens alone, with no pages."""

import torch

from kvsan_reference.codecs import round_trip
from sim.caches.codecs import DEFAULT_RANGE, Codec, Codecs
from sim.caches.formats import FORMATS, Format
from sim.caches.groups import Group
from sim.replay.content import Ids, draws, vectors
from sim.replay.script import windowed
from sim.replay.shapes import SHARERS, Shapes
from sim.trace.tokens import ENDLESS

_KV, _QUERY, _AIM, _TOKEN, _RATE = range(5)

MODES = 4
"""A Mamba state has so many numbers for each channel."""

KeysAndValues = tuple[torch.Tensor, torch.Tensor]


class Truth:
    """It stands for one layer of a group under one seed. Tensors are [token, head, channel]."""

    def __init__(self, shapes: Shapes, index: int, seed: int, window: int = 0) -> None:
        self._place, self._rounds, self._salt = shapes.place, shapes.rounds, (seed, index)
        self.heads, self.head_dim = shapes.kv_heads[index], shapes.head_dim[index]
        self.slot_elements = shapes.slot_elements(index)
        self.stride = shapes.strides[index]
        self._copies = self.heads // shapes.distinct_heads[index]
        self.group = windowed(shapes.groups[index], window)
        self.ahead = int(self.group.drafter and self.group.is_attention)
        """A drafter's keys and values depend on the next token too."""
        caches = self.group.caches
        self._ranges = caches[shapes.place].ranges if caches else (DEFAULT_RANGE, DEFAULT_RANGE)

    def codec(self, codecs: Codecs) -> Codec:
        """Return this layer's codec from those of an event."""
        return codecs[self._place] if codecs else Codec(self.group.dtype)

    def slots(self, ids: Ids) -> torch.Tensor:
        """Return what belongs in the slot of each id, as one flat row."""
        distinct = vectors(ids, self.slot_elements // self._copies, *self._salt, _KV)
        return self._repeated(distinct, slot_parts(self.group))

    def keys_and_values(self, ids: Ids) -> KeysAndValues:
        """About one element in 700 lies at the very edge of the layer's range."""
        heads, head_dim = self.heads, self.head_dim
        slots = self.slots(ids).clamp(-DEFAULT_RANGE, DEFAULT_RANGE)
        k_factor, v_factor = (reach / DEFAULT_RANGE for reach in self._ranges)
        if self.group.mla:
            latent = slots.view(len(ids), heads, 2 * head_dim) * k_factor
            return latent, latent[..., :head_dim]
        halves = slots.view(len(ids), 2, heads, head_dim)
        return halves[:, 0] * k_factor, halves[:, 1] * v_factor

    def rounded(self, content: KeysAndValues, codec: Codec) -> KeysAndValues:
        """Round as the codec rounds, but never clip or flush a layer, so that a bad scale shows.

        If the codec's format is not the one asked for, the truth is in the one asked for.
        """
        if not self._rounds:
            return content
        if self.group.caches:
            asked = self.group.caches[self._place].asked
            codec = codec if codec.dtype == asked.dtype else asked
        key, value = (
            _round_unclipped(half, codec.dtype, scale, reach)
            for half, scale, reach in zip(content, codec.scales, self._ranges, strict=True)
        )
        return key, key[..., : value.shape[-1]] if self.group.mla else value

    def queries(
        self, ids: Ids, key: torch.Tensor, rows: torch.Tensor, first: torch.Tensor
    ) -> torch.Tensor:
        """For each KV head, one query head looks everywhere and one is aimed at one position.

        Each argument has one entry for each of some contexts, whose `ids` and `key` begin at
        position `first`. `rows` says which of a context's tokens ask.
        """
        contexts, _, heads, head_dim = key.shape
        factor, salt = self._ranges[0] / DEFAULT_RANGE, self._salt
        asking = ids.gather(1, rows)
        query = vectors(asking.flatten(), heads * SHARERS * head_dim, *salt, _QUERY)
        query = query.view(*rows.shape, heads, SHARERS, head_dim)
        window, chunk = self.group.window, self.group.chunk
        positions = first[:, None] + rows
        seen = positions % chunk + 1 if chunk else (positions + 1).clamp(max=window or ENDLESS)
        targets = rows[..., None] - draws(asking, heads, *salt, _AIM) % seen[..., None]
        aimed_at = key.gather(1, targets[..., None].expand(-1, -1, -1, head_dim))
        # At this length the target takes about as much weight as all the others together.
        length = (seen.double().log() + 1) / head_dim**0.5 / factor
        query[..., -1, :] = aimed_at * length[..., None, None].float()
        return query.view(contexts, -1, heads * SHARERS, head_dim) * (1 / factor)

    def recurrence(self, ids: Ids) -> tuple[torch.Tensor, ...]:
        """Return the tokens' x, step, a, b and c. A state decays slowly, so errors show."""
        channels = self.slot_elements // self._copies // MODES
        inputs = vectors(ids, 2 * channels + 2 * MODES, *self._salt, _TOKEN)
        x, step, b, c = inputs.split_with_sizes([channels, channels, MODES, MODES], dim=1)
        rates = vectors(ids.new_zeros(1), channels, *self._salt, _RATE)
        x, step, (rates,) = (self._repeated(part, 1) for part in (x, step, rates))
        # b and c are positive, so that no state cancels out of the output.
        return x, step.abs() / 4, -rates.abs() / 4, (b.abs() + 1) / 2, (c.abs() + 1) / 2

    def forgetting(self, ids: Ids) -> tuple[torch.Tensor, ...]:
        """Return inputs with which a token wipes out the state before it, and leaves `states`.

        A state that remembered would depend on where rows ended and it was rounded, and one
        wrong read would spoil all later ones.
        """
        x, step, a, b, c = self.recurrence(ids)
        return x, torch.ones_like(step), torch.full_like(a, -1e4), b, c

    def states(self, ids: Ids) -> torch.Tensor:
        """Return the state after each id's prefix, shaped [id, channel, mode]."""
        x, _, _, b, _ = self.recurrence(ids)
        return x[:, :, None] * b[:, None, :]

    def _repeated(self, rows: torch.Tensor, parts: int) -> torch.Tensor:
        """Repeat each part of each row as often as this pool holds it."""
        if self._copies == 1:
            return rows
        return torch.unflatten(rows, 1, (parts, -1)).repeat(1, 1, self._copies).flatten(1)


def slot_parts(group: Group) -> int:
    """A slot's keys lie apart from its values."""
    return 2 if group.is_attention and not group.mla else 1


def saturates(reach: float, stored: Format, scale: float) -> bool:
    """Say whether values up to `reach` go beyond the format. A fitted scale's last digit may."""
    return reach > stored.largest * scale * (1 + 1e-7)


def flushes(reach: float, stored: Format, scale: float) -> bool:
    """Say whether all values up to `reach` are stored as zero."""
    return 2 * reach < stored.smallest * scale


def _round_unclipped(values: torch.Tensor, dtype: str, scale: float, reach: float) -> torch.Tensor:
    if not 0 < scale < float("inf") or flushes(reach, FORMATS[dtype], scale):
        return values
    fits = values.abs() <= FORMATS[dtype].largest * scale * (1 + 1e-5)
    return torch.where(fits, round_trip(values, dtype, scale), values)
