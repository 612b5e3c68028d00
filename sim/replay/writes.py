"""The content of a group's many writes is made at once, and launched in parts."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from kvsan_kernels import ring
from kvsan_kernels.batch import Indices
from sim.caches.groups import Mamba, Ring
from sim.replay.content import content_ids, counting
from sim.replay.launcher import Launcher, cache_of
from sim.replay.script import Piece
from sim.replay.truth import Truth


def prepare_writes(
    pool: torch.Tensor, truth: Truth, pieces: Sequence[Piece], launcher: Launcher
) -> Callable[[int, int], None]:
    """The result writes consecutive pieces, given by number. Those must lie in distinct pages."""
    group, place = truth.group, launcher.place
    ids = content_ids(
        ((p.request, p.start, p.stop, p.rejected_from) for p in pieces), place, truth.ahead
    )
    if isinstance(group, Mamba):
        x, step, a, b, c = truth.forgetting(ids)

        def write_states(low: int, high: int) -> None:
            part = slice(low, high)
            inputs = x[part], step[part], a, b[part], c[part]
            launcher.write_states(cache_of(pool, truth), pieces[part], inputs)

        return write_states

    block, base, start, stop = np.array([piece[:4] for piece in pieces], np.int64).T
    slot, count = start - base, stop - start
    before = np.r_[0, count.cumsum()].tolist()
    if isinstance(group, Ring):
        keys = truth.slots(ids)

        def write_rings(low: int, high: int) -> None:
            cache, part = cache_of(pool, truth), slice(low, high)
            batch = ring.RingBatch.of(cache, block[part], slot[part], count[part], 1)
            launcher.launches += 1
            ring.write_rows(cache, batch, keys[before[low] : before[high]])

        return write_rings

    first_slots = block * group.page_slots + slot
    slots = counting(*torch.from_numpy(np.stack([first_slots, count])).to(place))
    extent = int(first_slots.min()), int((first_slots + count).max()) - 1
    key, value = truth.keys_and_values(ids)

    def write_kv(low: int, high: int) -> None:
        codecs, part = pieces[low].codecs, slice(before[low], before[high])
        cache, targets = cache_of(pool, truth, codecs), Indices(slots[part], *extent)
        launcher.write_kv(cache, key[part], value[part], targets, truth.codec(codecs).scales)

    return write_kv
