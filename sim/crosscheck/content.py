"""Keys, values and queries as pseudo-random functions of the token prefix they belong to."""

import numpy as np
import torch
from numpy.typing import NDArray

from sim.core.request import Request
from sim.core.tokens import stable_hash

Ids = NDArray[np.uint64]

_ELEMENTS_AT_ONCE = 1 << 17
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def content_ids(request: Request, start: int, stop: int, rejected_from: int) -> Ids:
    """Equal prefixes give equal ids. A rejected draft is some other token."""
    runs = request.tokens.prefix_ids(start, stop)
    ids = np.concatenate([np.arange(run.start, run.stop, dtype=np.uint64) for run in runs])
    if rejected_from < stop:
        ids[max(0, rejected_from - start) :] ^= np.uint64(stable_hash(request.index))
    return ids


def vectors(ids: Ids, width: int, *salt: int) -> torch.Tensor:
    """[id, width], nearly standard normal, and bit for bit the same on every machine."""
    out = np.empty((len(ids), width), dtype=np.float32)
    seeds = _mix(ids ^ np.uint64(stable_hash(*salt)))
    channels = np.arange(1, width + 1, dtype=np.uint64) * _GOLDEN
    rows = max(1, _ELEMENTS_AT_ONCE // width)
    for start in range(0, len(ids), rows):
        parts = _mix(seeds[start : start + rows, None] + channels).view(np.uint16)
        total = sum(parts[:, offset::4].astype(np.float32) for offset in range(4))
        # Four uniform 16-bit numbers add up to this mean and this deviation.
        out[start : start + rows] = (total - 131070) / np.float32(37837)
    return torch.from_numpy(out)


def _mix(bits: Ids) -> Ids:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
