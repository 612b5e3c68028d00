"""The inputs and true outputs of a group's many reads are made at once, and launched in parts.

Each class has `due`, the outputs of one read after another, and `bounds`, where each read's begin.
`launch` takes the numbers of some consecutive reads, and gives their outputs.
"""

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Protocol

import torch

from kvsan_kernels import mamba, ring
from kvsan_kernels.cache import Cache
from kvsan_reference.codecs import round_trip
from kvsan_reference.mamba import scan
from kvsan_reference.ring import dense_compress
from sim.caches.groups import NULL_BLOCK, Mamba, Ring, round_down
from sim.replay.content import content_ids
from sim.replay.dense import dense_reads
from sim.replay.launcher import Launcher
from sim.replay.script import query_runs
from sim.replay.truth import Truth
from sim.trace.events import Read
from sim.trace.slots import loaded_blocks


class Reads(Protocol):
    due: torch.Tensor
    bounds: list[int]
    masked: bool
    """The kernel of the last launch loaded no slot that it did not need."""

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor: ...


class AttentionReads:
    def __init__(self, truth: Truth, reads: Sequence[Read], launcher: Launcher) -> None:
        self._truth, self._launcher = truth, launcher
        runs = [query_runs(read, truth.group) for read in reads]
        self._runs = list(chain.from_iterable(runs))
        self._owners = [read for read, own in zip(reads, runs, strict=True) for _ in own]
        self._first_runs = [0, *accumulate(map(len, runs))]
        queries_before = [0, *accumulate(map(len, self._runs))]
        self.bounds = [queries_before[run] for run in self._first_runs]
        self._queries, self.due = dense_reads(truth, self._owners, self._runs, launcher.place)
        self.masked = False

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor:
        part = slice(self._first_runs[low], self._first_runs[high])
        queries = self._queries[self.bounds[low] : self.bounds[high]]
        rows = self._owners[part], self._runs[part]
        got, self.masked = self._launcher.attend(cache, queries, *rows, self._truth)
        return got


class RingReads:
    """A row gives the mean of each set of keys that it completes."""

    masked = False

    def __init__(self, truth: Truth, reads: Sequence[Read], launcher: Launcher) -> None:
        self._reads, self._launcher = reads, launcher
        ratio = self._ratio = truth.group.compress_ratio
        rows = [(read.request, read.start, read.stop, read.rejected_from) for read in reads]
        closing = [
            (request, round_down(start, ratio), round_down(stop, ratio), rejected_from)
            for request, start, stop, rejected_from in rows
        ]
        self._keys = truth.slots(content_ids(rows, launcher.place))
        self._keys_before = [0, *accumulate(read.stop - read.start for read in reads)]
        members = truth.slots(content_ids(closing, launcher.place))
        self.due = dense_compress(round_trip(members, truth.group.dtype), ratio)
        self.bounds = [0, *accumulate((stop - start) // ratio for _, start, stop, _ in closing)]

    def launch(self, cache: Cache, low: int, high: int) -> torch.Tensor:
        reads = self._reads[low:high]
        batch = ring.RingBatch.of(
            cache,
            [read.blocks[0] if read.blocks else NULL_BLOCK for read in reads],
            [read.start for read in reads],
            [read.stop - read.start for read in reads],
            self._ratio,
        )
        keys = self._keys[self._keys_before[low] : self._keys_before[high]]
        self._launcher.launches += 1
        return ring.compress_rows(cache, batch, keys)


class StateReads:
    """A row gives the recurrence over its first token, from the state at the read's address."""

    masked = False

    def __init__(self, truth: Truth, reads: Sequence[Read], launcher: Launcher) -> None:
        self._reads, self._launcher, self._group = reads, launcher, truth.group
        lengths = [max(1, read.start) for read in reads]
        before = [(read.request, n - 1, n, n) for read, n in zip(reads, lengths, strict=True)]
        first = [(read.request, read.start, read.start + 1, read.rejected_from) for read in reads]
        states = round_trip(truth.states(content_ids(before, launcher.place)), truth.group.dtype)
        # The state after no token is zeros.
        states *= states.new_tensor([read.start > 0 for read in reads])[:, None, None]
        x, step, a, b, c = self._inputs = truth.recurrence(content_ids(first, launcher.place))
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


def prepare_reads(truth: Truth, reads: Sequence[Read], launcher: Launcher) -> Reads:
    if isinstance(truth.group, Mamba):
        return StateReads(truth, reads, launcher)
    return (RingReads if isinstance(truth.group, Ring) else AttentionReads)(truth, reads, launcher)
