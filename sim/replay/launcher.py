"""The launcher gives a batch of actions to kvsan's kernels, or to vLLM's where those can serve."""

from collections.abc import Sequence
from importlib import import_module
from itertools import chain, groupby
from math import ceil
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from kvsan_kernels import attention, mamba, ring, state, transfer, write, zero
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_reference.codecs import round_trip
from kvsan_reference.mamba import scan
from kvsan_reference.ring import dense_compress
from sim.caches.codecs import Codecs
from sim.caches.groups import NULL_BLOCK, Group, Kind, Mamba, Ring, ceil_div, round_down
from sim.replay.dense import dense_reads
from sim.replay.device import Target
from sim.replay.script import Piece, Wipe, query_runs
from sim.replay.shapes import Shape
from sim.replay.truth import Truth
from sim.trace.events import PADDING, Copy, Read
from sim.trace.slots import loaded_blocks

_BEYOND_VLLM = {Kind.RING: "rings", Kind.MAMBA: "Mamba states"}
_JUNK = (0x80, 0xFF, 0xFF, 0xFF)
"""Repeated, these bytes hold a NaN of every format that has one."""


class Outputs(NamedTuple):
    """The kernel's outputs and the true ones stand read after read, with `counts` rows each."""

    got: torch.Tensor
    due: torch.Tensor
    counts: list[int]
    masked: bool = False
    """The kernel that ran loads no slot that it does not need, whatever the read's tile is."""


class Launcher:
    def __init__(self, target: Target, groups: Sequence[Group]) -> None:
        self.place = "cuda" if target.device == "cuda" else "cpu"
        self.launches = 0
        self.unsupported: dict[str, None] = {}
        """These are the reasons why kvsan's kernels stood in for vLLM's, in the order met."""
        self._vllm: Any = None
        if target.kernels != "kvsan":
            self._vllm = import_module("kvsan_kernels.vllm")
            for kind in (group.kind for group in groups if not group.is_attention):
                self.unsupported[f"vLLM's kernels take no {_BEYOND_VLLM[kind]}"] = None

    def wipe(self, pool: torch.Tensor, wipes: Sequence[Wipe]) -> None:
        blocks, first, size = [wipe.block for wipe in wipes], wipes[0], pool.shape[1]
        low, high = ceil(first.low * size), ceil(first.high * size)
        if first.junk:  # No kernel of a server's wrote this.
            junk = pool.new_tensor(_JUNK).repeat(ceil_div(high - low, len(_JUNK)))
            pool[torch.tensor(blocks, device=pool.device), low:high] = junk[: high - low]
        elif high - low == size:
            self.launches += 1
            zero.zero_pages(pool, blocks)
        else:
            for block in blocks:
                self.launches += 1
                zero.zero_pages(pool[block, low:high][None], [0])

    def copy(self, copies: Sequence[Copy], *ends: tuple[torch.Tensor, Shape]) -> None:
        """`ends` are the sender's pool and shape, and then the receiver's."""
        first, pool = copies[0], ends[1][0]
        sources = [page for copy in copies for page in copy.sources]
        destinations = [page for copy in copies for page in copy.destinations]
        self.launches += 1
        if not (first.is_transfer or first.unit) and {PADDING, *destinations}.isdisjoint(sources):
            state.copy_pages(pool, state.Copies.of(sources, destinations, pool.device))
            return
        sender, receiver = (_paged(*end, first.unit) for end in ends)
        if not first.is_transfer:  # Every source is read before any destination is written.
            sender = sender[torch.tensor(sources, device=pool.device)]
            sources = [page if page == PADDING else n for n, page in enumerate(sources)]
        pairs = transfer.Pairs.of(sources, destinations, pool.device)
        transfer.transfer_pages(sender, receiver, pairs)

    def write(self, pool: torch.Tensor, truth: Truth, pieces: Sequence[Piece]) -> None:
        """The pieces lie in distinct pages."""
        group, codecs = truth.group, pieces[0].codecs
        cache = _cache_of(pool, truth, codecs)
        ids = truth.ids((one.request, one.start, one.stop, one.rejected_from) for one in pieces)
        self.launches += 1
        if isinstance(group, Mamba):
            # Each piece is one token. A request's make a row, which stores a state for each draft.
            rows = [[one.block for one in row] for _, row in groupby(pieces, attrgetter("request"))]
            count = len(rows)
            batch = mamba.StateBatch.of(cache, [*map(len, rows)], [[]] * count, [0] * count, rows)
            mamba.update_states(cache, batch, *truth.forgetting(ids))
        elif isinstance(group, Ring):
            places = [(one.block, one.slots.start, len(one.slots)) for one in pieces]
            blocks, starts, counts = zip(*places, strict=True)
            rings = ring.RingBatch.of(cache, blocks, starts, counts, 1)
            ring.write_rows(cache, rings, truth.slots(ids))
        else:
            slots = [one.block * group.page_slots + slot for one in pieces for slot in one.slots]
            key, value = truth.keys_and_values(ids)
            given = cache, key, None if group.mla else value, slots, truth.codec(codecs).scales
            if not self._on_vllm("write_kv", *given):
                write.write_kv(*given)

    def read(self, pool: torch.Tensor, truth: Truth, reads: Sequence[Read]) -> Outputs:
        group, cache = truth.group, _cache_of(pool, truth, reads[0].codecs, reads[0].unit)
        if group.is_attention:
            outputs = self._attend(cache, truth, reads)
        else:
            for one in reads:
                if (
                    one.length
                    and group.needed(one.start, one.stop)
                    and not loaded_blocks(one, group)
                ):
                    raise LaunchRefused(f"the {group.kind} group has no block for the row")
            outputs = (_compress if isinstance(group, Ring) else _resume)(cache, truth, reads)
        self.launches += 1
        return outputs

    def _attend(self, cache: Cache, truth: Truth, reads: Sequence[Read]) -> Outputs:
        """Each row attends with its own table, and with the length that it is told."""
        group, first = truth.group, reads[0]
        runs = [list(query_runs(read, group)) for read in reads]
        rows = list(chain.from_iterable(runs))
        query, due = dense_reads(truth, rows)
        tables, lengths = [row.blocks for row in rows], [row.length for row in rows]
        batch = cache, query, tables, lengths, [row.stop - row.start for row in rows]
        page = first.unit or group.kernel_block_size
        options: dict[str, Any] = {
            "kernel_block_size": page,
            "window": group.window,
            "chunk": group.chunk,
            "scales": truth.codec(first.codecs).scales,
        }
        counts = [sum(row.stop - row.start for row in own) for own in runs]
        for got in self._on_vllm("paged_attention", *batch, loads="exact", **options):
            return Outputs(got, due, counts, masked=True)
        loads = {page: "page", 1: "exact"}.get(first.tile, "tile")
        got = attention.paged_attention(*batch, loads=loads, tile=first.tile, **options)
        return Outputs(got, due, counts)

    def _on_vllm(self, kernel: str, *given: Any, **options: Any) -> list[Any]:
        """Return the one result of vLLM's kernel, or none if kvsan's has to run."""
        if self._vllm:
            try:
                return [getattr(self._vllm, kernel)(*given, **options)]
            except self._vllm.Unsupported as why:
                self.unsupported[str(why)] = None
        return []


def _compress(cache: Cache, truth: Truth, reads: Sequence[Read]) -> Outputs:
    """A ring's row gives the mean of each set of keys that it completes."""
    ratio = truth.group.compress_ratio
    rows = [(read.request, read.start, read.stop, read.rejected_from) for read in reads]
    closing = [
        (request, round_down(start, ratio), round_down(stop, ratio), rejected_from)
        for request, start, stop, rejected_from in rows
    ]
    due = dense_compress(round_trip(truth.slots(truth.ids(closing)), truth.group.dtype), ratio)
    blocks = [read.blocks[0] if read.blocks else NULL_BLOCK for read in reads]
    starts, lengths = [read.start for read in reads], [read.stop - read.start for read in reads]
    batch = ring.RingBatch.of(cache, blocks, starts, lengths, ratio)
    got = ring.compress_rows(cache, batch, truth.slots(truth.ids(rows)))
    return Outputs(got, due, [(stop - start) // ratio for _, start, stop, _ in closing])


def _resume(cache: Cache, truth: Truth, reads: Sequence[Read]) -> Outputs:
    """A Mamba row gives the recurrence over its first token, from the state at its address."""
    lengths, count = [max(1, read.start) for read in reads], len(reads)
    before = truth.ids((one.request, n - 1, n, n) for one, n in zip(reads, lengths, strict=True))
    first = truth.ids((one.request, one.start, one.start + 1, one.rejected_from) for one in reads)
    states = round_trip(truth.states(before), truth.group.dtype)
    # The state after no token is zeros.
    states *= states.new_tensor([read.start > 0 for read in reads])[:, None, None]
    x, step, a, b, c = truth.recurrence(first)
    each = torch.vmap(scan, in_dims=(0, 0, 0, None, 0, 0))
    due = each(states, x[:, None], step[:, None], a, b[:, None], c[:, None])[0][:, 0]
    sources = [loaded_blocks(read, truth.group) for read in reads]
    batch = mamba.StateBatch.of(cache, [1] * count, sources, [0] * count, [[]] * count)
    return Outputs(mamba.update_states(cache, batch, x, step, a, b, c), due, [1] * count)


def _cache_of(pool: torch.Tensor, truth: Truth, codecs: Codecs, unit: int = 0) -> Cache:
    """Return the group's view of the pool, in pages of `unit` slots if that is set."""
    shape, group, dtype = truth.shape, truth.group, truth.codec(codecs).dtype
    slots = unit or group.page_slots
    pool = pool.view(-1, shape.stride * slots // group.page_slots)
    if group.mla:
        return Cache(pool, dtype, slots, shape.kv_heads, 2 * shape.head_dim, shape.head_dim)
    return Cache(pool, dtype, slots, shape.kv_heads, shape.head_dim)


def _paged(pool: torch.Tensor, shape: Shape, unit: int) -> torch.Tensor:
    unit = unit or shape.group.page_slots
    return pool.view(len(pool) * shape.group.page_slots // unit, unit * shape.slot_parts, -1)
