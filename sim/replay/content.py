"""Keys, values and queries are pseudo-random functions of the token prefix they belong to."""

from collections.abc import Iterable

import numpy as np
import torch

from sim.trace.request import Request
from sim.trace.tokens import stable_hash

Ids = torch.Tensor
"""They are int64, on any device. What is made from them lies on the same device."""

_ELEMENTS_AT_ONCE = {"cpu": 1 << 15, "cuda": 1 << 24}
# These are SplitMix64's constants, as the int64 that have the same bits.
_GOLDEN, _FIRST, _SECOND = (
    bits - (1 << 64) for bits in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


def content_ids(spans: Iterable[tuple[Request, int, int, int]], place: str, ahead: int = 0) -> Ids:
    """Return an id for each position of each span. Equal prefixes give equal ids.

    A span has a request, a start, a stop, and the position from which its drafts are rejected. A
    rejected draft is some other token. Each position's prefix goes on for `ahead` more tokens.
    """
    runs: list[int] = []
    for request, start, stop, rejected_from in spans:
        cut = stop if rejected_from >= stop else max(start, rejected_from)
        for run in request.content.prefix_ids(start + ahead, cut + ahead):
            runs += run.start, len(run), 0
        if cut < stop:
            for run in request.content.prefix_ids(cut + ahead, stop + ahead):
                runs += run.start, len(run), stable_hash(request.index)
    firsts, counts, marks = torch.from_numpy(np.array(runs, np.int64)).to(place).view(-1, 3).T
    return torch.bitwise_xor(counting(firsts, counts), marks.repeat_interleave(counts))


def counting(firsts: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Return runs that count up from these numbers, one after another."""
    bases = (firsts - counts.cumsum(0) + counts).repeat_interleave(counts)
    return bases + torch.arange(len(bases), device=bases.device)


def draws(ids: Ids, width: int, *salt: int) -> torch.Tensor:
    """Return `width` random int64 for each id."""
    channels = torch.arange(1, width + 1, device=ids.device) * _GOLDEN
    return _mix(_mix(ids ^ stable_hash(*salt))[..., None] + channels)


def vectors(ids: Ids, width: int, *salt: int) -> torch.Tensor:
    """Return `width` nearly normal numbers for each id, bit for bit the same on every device."""
    out = torch.empty(len(ids), width, device=ids.device)
    rows = max(1, _ELEMENTS_AT_ONCE[ids.device.type] // width)
    # Four uniform 16-bit numbers add up to this mean and this deviation. It is a tensor because
    # a GPU would multiply by a plain number's reciprocal, which rounds otherwise.
    mean, deviation = 131070, out.new_full([1], 37837)
    for start in range(0, len(ids), rows):
        parts = draws(ids[start : start + rows], width, *salt).view(torch.uint16).float()
        total = parts[:, 0::4] + parts[:, 1::4] + parts[:, 2::4] + parts[:, 3::4]
        torch.div(total - mean, deviation, out=out[start : start + rows])
    return out


def _mix(bits: torch.Tensor) -> torch.Tensor:
    """Apply the finaliser of SplitMix64."""
    return _fold(_fold(_fold(bits, 30).mul_(_FIRST), 27).mul_(_SECOND), 31)


def _fold(bits: torch.Tensor, shift: int) -> torch.Tensor:
    """Return `bits ^ bits >> shift`, as if the bits were unsigned."""
    return (bits >> shift).bitwise_and_((1 << 64 - shift) - 1).bitwise_xor_(bits)
