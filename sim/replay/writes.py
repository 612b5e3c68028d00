"""Many writes of one group: their content is made at once, and launched in parts."""

from collections.abc import Callable, Sequence
from operator import itemgetter

import numpy as np
import torch

from kvsan_kernels import ring
from kvsan_kernels.batch import Indices
from sim.replay.content import counting, joined_ids
from sim.replay.launcher import Launcher, cache_of
from sim.replay.script import Piece
from sim.replay.truth import Truth


def prepare_writes(
    pool: torch.Tensor, truth: Truth, pieces: Sequence[Piece], launcher: Launcher
) -> Callable[[int, int], None]:
    """The result writes consecutive pieces, given by number. Those must lie in distinct pages."""
    group, place = truth.group, launcher.place
    ids = joined_ids(
        ((p.request, p.start, p.stop, p.rejected_from) for p in pieces), place, truth.ahead
    )
    if group.kind == "mamba":
        x, step, a, b, c = truth.forgetting(ids)

        def write_states(low: int, high: int) -> None:
            part = slice(low, high)
            inputs = x[part], step[part], a, b[part], c[part]
            launcher.write_states(cache_of(pool, truth), pieces[part], inputs)

        return write_states

    block, start, stop = (np.fromiter(map(itemgetter(n), pieces), np.int64) for n in (2, 3, 4))
    count = stop - start
    before = np.r_[0, count.cumsum()].tolist()
    if group.kind == "ring":
        keys = truth.slots(ids)

        def write_rings(low: int, high: int) -> None:
            cache, part = cache_of(pool, truth), slice(low, high)
            batch = ring.RingBatch.of(cache, block[part], start[part], count[part], 1)
            launcher.launches += 1
            ring.write_rows(cache, batch, keys[before[low] : before[high]])

        return write_rings

    first_slots = block * group.page_slots + start % group.page_slots
    slots = counting(*torch.from_numpy(np.stack([first_slots, count])).to(place))
    extent = int(first_slots.min()), int((first_slots + count).max()) - 1
    key, value = truth.keys_and_values(ids)

    def write_kv(low: int, high: int) -> None:
        codecs, part = pieces[low].codecs, slice(before[low], before[high])
        cache, targets = cache_of(pool, truth, codecs), Indices(slots[part], *extent)
        launcher.write_kv(cache, key[part], value[part], targets, truth.codec(codecs).scales)

    return write_kv
