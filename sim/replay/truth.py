"""The true content of a cache is a pseudo-random function of the token prefix, with no pages.

It depends on the adapter, the weights and the media too, and in a drafter's group on the next
token. It is the same on every device. A rejected draft gets other values, and junk is NaN in every
format but int8. A Mamba state depends only on the last token's value, or one wrong read would spoil
all later ones. A ring's pooled keys are not normalised, rotated or cached.
"""

from collections.abc import Iterable

import numpy as np
import torch

from kvsan_reference.codecs import round_trip
from sim.caches.codecs import DEFAULT_RANGE, Codec, Codecs
from sim.caches.formats import FORMATS
from sim.replay.shapes import QUERIES_PER_KV, Shape
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS, stable_hash

MODES = 4
"""A Mamba state has so many numbers for each channel."""

_KV, _QUERY, _AIM, _TOKEN, _RATE = range(5)
_ELEMENTS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 24}
# These are SplitMix64's constants, as the int64 that have the same bits.
_GOLDEN, _FIRST, _SECOND = (
    bits - (1 << 64) for bits in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)

Ids = torch.Tensor
"""Equal prefixes have equal ids. What is made from them lies on the same device as they do."""
Span = tuple[Request, int, int, int]
"""It has a request, a start, a stop, and the position from which its drafts are rejected."""
KeysAndValues = tuple[torch.Tensor, torch.Tensor]


class Truth:
    """It stands for one layer of a group under one seed. Tensors are [token, head, channel]."""

    def __init__(self, shape: Shape, seed: int, place: str) -> None:
        self.shape, self.group, self.place = shape, shape.group, place
        self._salt = seed, shape.index
        self._copies = shape.kv_heads // shape.distinct_heads
        caches = self.group.caches
        self._ranges = caches[0].ranges if caches else (DEFAULT_RANGE, DEFAULT_RANGE)

    def codec(self, codecs: Codecs) -> Codec:
        """Return this layer's codec from those of an event."""
        return codecs[0] if codecs else Codec(self.group.dtype)

    def ids(self, spans: Iterable[Span]) -> Ids:
        """Return an id for each position of each span. A rejected draft is some other token."""
        # A drafter's keys and values depend on the next token too.
        ahead = int(self.group.drafter and self.group.is_attention)
        parts = [np.arange(0)]
        for request, start, stop, rejected_from in spans:
            cut = min(stop, max(start, rejected_from))
            for run in request.content.prefix_ids(start + ahead, cut + ahead):
                parts.append(np.arange(run.start, run.stop))
            for run in request.content.prefix_ids(cut + ahead, stop + ahead) if cut < stop else ():
                parts.append(np.arange(run.start, run.stop) ^ stable_hash(request.index))
        return torch.from_numpy(np.concatenate(parts)).to(self.place)

    def slots(self, ids: Ids) -> torch.Tensor:
        """Return what belongs in the slot of each id, as one flat row."""
        distinct = vectors(ids, self.shape.slot_elements // self._copies, *self._salt, _KV)
        return self._repeated(distinct, self.shape.slot_parts)

    def keys_and_values(self, ids: Ids) -> KeysAndValues:
        """About one element in 700 lies at the very edge of the layer's range."""
        heads, head_dim = self.shape.kv_heads, self.shape.head_dim
        slots = self.slots(ids).clamp(-DEFAULT_RANGE, DEFAULT_RANGE)
        k_factor, v_factor = (reach / DEFAULT_RANGE for reach in self._ranges)
        if self.group.mla:
            latent = slots.view(len(ids), heads, 2 * head_dim) * k_factor
            return latent, latent[..., :head_dim]
        halves = slots.view(len(ids), 2, heads, head_dim)
        return halves[:, 0] * k_factor, halves[:, 1] * v_factor

    def rounded(self, content: KeysAndValues, codecs: Codecs) -> KeysAndValues:
        """Round as the codec rounds, but never clip or flush a layer, so that a bad scale shows.

        If the codec's format is not the one asked for, the truth is in the one asked for.
        """
        codec, caches = self.codec(codecs), self.group.caches
        if caches and codec.dtype != caches[0].asked.dtype:
            codec = caches[0].asked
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
        query = vectors(asking.flatten(), heads * QUERIES_PER_KV * head_dim, *salt, _QUERY)
        query = query.view(*rows.shape, heads, QUERIES_PER_KV, head_dim)
        window, chunk = self.group.window, self.group.chunk
        positions = first[:, None] + rows
        seen = positions % chunk + 1 if chunk else (positions + 1).clamp(max=window or ENDLESS)
        targets = rows[..., None] - _draws(asking, heads, *salt, _AIM) % seen[..., None]
        aimed_at = key.gather(1, targets[..., None].expand(-1, -1, -1, head_dim))
        # At this length the target takes about as much weight as all the others together.
        length = (seen.double().log() + 1) / head_dim**0.5 / factor
        query[..., -1, :] = aimed_at * length[..., None, None].float()
        return query.view(contexts, -1, heads * QUERIES_PER_KV, head_dim) * (1 / factor)

    def recurrence(self, ids: Ids) -> tuple[torch.Tensor, ...]:
        """Return the tokens' x, step, a, b and c. A state decays slowly, so errors show."""
        channels = self.shape.slot_elements // self._copies // MODES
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
        return torch.unflatten(rows, 1, (parts, -1)).repeat(1, 1, self._copies).flatten(1)


def is_unusable(dtype: str, scale: float, reach: float) -> bool:
    """Say whether a scale is no positive number, or stores all values up to `reach` as zero."""
    return not 0 < scale < float("inf") or 2 * reach < FORMATS[dtype].smallest * scale


def vectors(ids: Ids, width: int, *salt: int) -> torch.Tensor:
    """Return `width` nearly normal numbers for each id, bit for bit the same on every device."""
    out = torch.empty(len(ids), width, device=ids.device)
    rows = max(1, _ELEMENTS_AT_ONCE[ids.device.type] // width)
    # Four uniform 16-bit numbers add up to this mean and this deviation. It is a tensor because
    # a GPU would multiply by a plain number's reciprocal, which rounds otherwise.
    mean, deviation = 131070, out.new_full([1], 37837)
    for start in range(0, len(ids), rows):
        parts = _draws(ids[start : start + rows], width, *salt).view(torch.uint16).float()
        total = parts[:, 0::4] + parts[:, 1::4] + parts[:, 2::4] + parts[:, 3::4]
        torch.div(total - mean, deviation, out=out[start : start + rows])
    return out


def _round_unclipped(values: torch.Tensor, dtype: str, scale: float, reach: float) -> torch.Tensor:
    if is_unusable(dtype, scale, reach):
        return values
    fits = values.abs() <= FORMATS[dtype].largest * scale * (1 + 1e-5)
    return torch.where(fits, round_trip(values, dtype, scale), values)


def _draws(ids: Ids, width: int, *salt: int) -> torch.Tensor:
    """Return `width` random int64 for each id."""
    channels = torch.arange(1, width + 1, device=ids.device) * _GOLDEN
    return _mix(_mix(ids ^ stable_hash(*salt))[..., None] + channels)


def _mix(bits: torch.Tensor) -> torch.Tensor:
    """Apply the finaliser of SplitMix64."""
    return _fold(_fold(_fold(bits, 30).mul_(_FIRST), 27).mul_(_SECOND), 31)


def _fold(bits: torch.Tensor, shift: int) -> torch.Tensor:
    """Return `bits ^ bits >> shift`, as if the bits were unsigned."""
    return (bits >> shift).bitwise_and_((1 << 64 - shift) - 1).bitwise_xor_(bits)
