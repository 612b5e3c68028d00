"""Many reads of one group: their inputs and true outputs are made at once, and launched in parts.

Each class has `due`, the outputs of one read after another, and `bounds`, where each read's begin.
`launch` takes the numbers of some consecutive reads, and gives their outputs.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Protocol, cast

import torch

from kvsan_kernels import mamba, ring
from kvsan_kernels.cache import Cache
from kvsan_reference.codecs import round_trip
from kvsan_reference.mamba import scan
from kvsan_reference.ring import dense_compress
from sim.caches.groups import NULL_BLOCK, round_down
from sim.replay.content import joined_ids
from sim.replay.dense import dense_reads
from sim.replay.launcher import Launcher
from sim.replay.script import loaded_blocks, query_runs
from sim.replay.truth import Truth
from sim.trace.ops import Read, StateRead


class Reads(Protocol):
    due: torch.Tensor
    bounds: list[int]
    masked: bool
    """As in an `Outcome`, of the last launch."""

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor: ...


class AttentionReads:
    def __init__(self, truth: Truth, reads: Sequence[Read], launcher: Launcher) -> None:
        self._truth, self._reads, self._launcher = truth, reads, launcher
        runs = [query_runs(read, truth.group) for read in reads]
        self._runs = list(chain.from_iterable(runs))
        owners = [read for read, own in zip(reads, runs, strict=True) for _ in own]
        self._tables = [read.table for read in owners]
        self._first_runs = [0, *accumulate(map(len, runs))]
        queries_before = [0, *accumulate(map(len, self._runs))]
        self.bounds = [queries_before[run] for run in self._first_runs]
        self._queries, self.due = dense_reads(truth, owners, self._runs, launcher.place)
        self.masked = False

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor:
        read, part = self._reads[low], slice(self._first_runs[low], self._first_runs[high])
        got, self.masked = self._launcher.attend(
            cache,
            self._queries[self.bounds[low] : self.bounds[high]],
            self._tables[part],
            self._runs[part],
            self._truth.group,
            read.granule,
            self._truth.codec(read.codecs),
        )
        return got


class RingReads:
    """The mean of each group of keys that closes in a row."""

    masked = False

    def __init__(self, truth: Truth, reads: Sequence[Read], launcher: Launcher) -> None:
        self._reads, self._launcher = reads, launcher
        ratio = self._ratio = truth.group.compress_ratio
        rows = [(read.request, read.start, read.stop, read.rejected_from) for read in reads]
        closing = [
            (request, round_down(start, ratio), round_down(stop, ratio), rejected_from)
            for request, start, stop, rejected_from in rows
        ]
        self._keys = truth.slots(joined_ids(rows, launcher.place))
        self._keys_before = [0, *accumulate(read.stop - read.start for read in reads)]
        members = truth.slots(joined_ids(closing, launcher.place))
        self.due = dense_compress(round_trip(members, truth.group.dtype), ratio)
        self.bounds = [0, *accumulate((stop - start) // ratio for _, start, stop, _ in closing)]

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor:
        reads = self._reads[low:high]
        batch = ring.RingBatch.of(
            cache,
            [read.table[0] if read.table else NULL_BLOCK for read in reads],
            [read.start for read in reads],
            [read.stop - read.start for read in reads],
            self._ratio,
        )
        keys = self._keys[self._keys_before[low] : self._keys_before[high]]
        self._launcher.launches += 1
        return ring.compress_rows(cache, batch, keys)


class StateReads:
    """The recurrence over a row's first token, from the page to which the row rolls back."""

    masked = False

    def __init__(self, truth: Truth, reads: Sequence[StateRead], launcher: Launcher) -> None:
        self._reads, self._launcher, self._group = reads, launcher, truth.group
        lengths = [max(1, read.start) for read in reads]
        before = [(read.request, n - 1, n, n) for read, n in zip(reads, lengths, strict=True)]
        first = [(read.request, read.start, read.start + 1, read.rejected_from) for read in reads]
        states = round_trip(truth.states(joined_ids(before, launcher.place)), truth.group.dtype)
        # The state after no token is zeros.
        states *= states.new_tensor([read.start > 0 for read in reads])[:, None, None]
        x, step, a, b, c = self._inputs = truth.recurrence(joined_ids(first, launcher.place))
        each = torch.vmap(scan, in_dims=(0, 0, 0, None, 0, 0))
        self.due = each(states, x[:, None], step[:, None], a, b[:, None], c[:, None])[0][:, 0]
        self.bounds = list(range(len(reads) + 1))

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor:
        sources = [loaded_blocks(read, self._group) for read in self._reads[low:high]]
        rows = high - low
        batch = mamba.StateBatch.of(cache, [1] * rows, sources, [0] * rows, [[]] * rows)
        x, step, a, b, c = self._inputs
        part = slice(low, high)
        self._launcher.launches += 1
        return mamba.update_states(cache, batch, x[part], step[part], a, b[part], c[part])


def prepare_reads(truth: Truth, reads: Sequence[Read | StateRead], launcher: Launcher) -> Reads:
    if truth.group.kind == "mamba":
        return StateReads(truth, cast(Sequence[StateRead], reads), launcher)
    kind = RingReads if truth.group.kind == "ring" else AttentionReads
    return kind(truth, cast(Sequence[Read], reads), launcher)
