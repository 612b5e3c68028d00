"""Play a script on the kernels, and compare each read with dense attention."""

from collections.abc import Iterator
from math import log
from random import Random
from typing import NamedTuple

import numpy as np
import torch

from kvsan_kernels import attention, ring, state, write, zero
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_reference.attention import dense_attention
from kvsan_reference.codecs import round_trip
from kvsan_reference.ring import dense_compress
from sim.core.ops import Copy, Read, StateRead
from sim.crosscheck.content import Ids, content_ids, vectors
from sim.crosscheck.script import Piece, Probe, Script, Store, Wipe, oldest_visible, query_runs
from sim.crosscheck.shapes import SHARERS, Shapes

TOLERANCE = 2e-4
"""Of an output row's RMS. Both sides start from the same rounded K and V, so only fp32's error
remains, about 2e-6. One wrong slot in 100,000 moves an output by about 5e-3."""

MAX_POOL_BYTES = 2 << 30

_KV, _QUERY = 0, 1


class Outcome(NamedTuple):
    outputs: int = 0
    nonfinite: int = 0
    wrong: int = 0
    """Finite, but outside the tolerance."""
    refusal: str | None = None

    @property
    def right(self) -> bool:
        return not (self.nonfinite or self.wrong or self.refusal)


class Player:
    def __init__(self, shapes: Shapes, device: str) -> None:
        self._shapes = shapes
        self._on_gpu = device == "cuda"
        self.launches = 0
        self._pool = torch.empty(0)
        self._page_of: dict[int, int] = {}
        self._seed = 0

    def play(self, script: Script, seed: int) -> Iterator[tuple[Probe, Outcome]]:
        self._seed = seed
        self._new_pool(script)
        for action in script:
            if isinstance(action, Store):
                self._store(action.pieces)
            elif isinstance(action, Wipe):
                zero.zero_pages(self._pool, torch.tensor(self._pages(action.blocks)))
                self.launches += 1
            elif isinstance(action, Copy):
                state.copy_page(self._pool, *self._pages([action.source, action.destination]))
                self.launches += 1
            else:
                yield action, self._probe(action.read)

    def _new_pool(self, script: Script) -> None:
        """Blocks keep their real ids, unless that would take gigabytes."""
        blocks = {0}
        for action in script:
            if isinstance(action, Store):
                blocks.update(piece.block for piece in action.pieces)
            elif isinstance(action, Copy):
                blocks.update((action.source, action.destination))
            else:
                blocks.update(action.blocks if isinstance(action, Wipe) else action.read.table)
        fits = (max(blocks) + 1) * self._shapes.page_bytes <= MAX_POOL_BYTES
        self._page_of = {block: block if fits else n for n, block in enumerate(sorted(blocks))}
        shape = self._page_of[max(blocks)] + 1, self._shapes.page_bytes
        if self._on_gpu:
            self._pool = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        else:
            self._pool = torch.from_numpy(np.zeros(shape, np.uint8))  # Untouched pages are free.

    def _pages(self, blocks: list[int]) -> list[int]:
        return [self._page_of[block] for block in blocks]

    def _cache(self, index: int) -> Cache:
        shapes, group = self._shapes, self._shapes.groups[index]
        heads, head_dim = shapes.kv_heads[index], shapes.head_dim[index]
        return Cache(self._pool, group.dtype, group.page_slots, heads, head_dim)

    def _slots(self, ids: Ids, index: int) -> torch.Tensor:
        """What belongs in the slots of these contents, as [token, element]."""
        return vectors(ids, self._shapes.slot_elements(index), self._seed, index, _KV)

    def _store(self, pieces: list[Piece]) -> None:
        index = pieces[0].group
        cache, size = self._cache(index), self._shapes.groups[index].page_slots
        ids = [content_ids(p.request, p.start, p.stop, p.rejected_from) for p in pieces]
        pages = self._pages([piece.block for piece in pieces])
        if self._shapes.groups[index].kind == "ring":
            for piece, page, piece_ids in zip(pieces, pages, ids, strict=True):
                ring.ring_write(cache, page, self._slots(piece_ids, index), piece.start)
                self.launches += 1
            return
        slots = [
            page * size + np.arange(piece.start, piece.stop) % size
            for piece, page in zip(pieces, pages, strict=True)
        ]
        key, value = _halves(self._slots(np.concatenate(ids), index), cache)
        write.write_kv(cache, key, value, torch.from_numpy(np.concatenate(slots)))
        self.launches += 1

    def _probe(self, read: Read | StateRead) -> Outcome:
        try:
            if isinstance(read, StateRead):
                got, due = self._load_state(read)
            elif self._shapes.groups[read.group].kind == "ring":
                got, due = self._compress(read)
            else:
                got, due = self._attend(read)
        except LaunchRefused as refusal:
            return Outcome(refusal=str(refusal))
        self.launches += 1
        got = got.cpu()
        allowed = TOLERANCE * due.square().mean(dim=-1, keepdim=True).sqrt()
        wrong = ((got - due).abs() > allowed) & got.isfinite()
        return Outcome(got.numel(), int((~got.isfinite()).sum()), int(wrong.sum()))

    def _load_state(self, read: StateRead) -> tuple[torch.Tensor, torch.Tensor]:
        if read.column >= len(read.table):
            raise LaunchRefused(f"the table has no column {read.column}")
        cache = self._cache(read.group)
        ids = content_ids(read.request, read.start - 1, read.start, read.start)
        got = state.load_state(cache, self._page_of[read.table[read.column]])
        return got, round_trip(self._slots(ids, read.group)[0], cache.dtype)

    def _compress(self, read: Read) -> tuple[torch.Tensor, torch.Tensor]:
        cache, ratio = self._cache(read.group), self._shapes.groups[read.group].compress_ratio
        older = read.start % ratio
        if older and not read.table:
            raise LaunchRefused("the ring has no block")
        ids = content_ids(read.request, read.start - older, read.stop, read.rejected_from)
        keys, page = self._slots(ids, read.group), self._page_of[read.table[0] if older else 0]
        got = ring.ring_compress(cache, page, keys[older:], read.start, ratio)
        return got, dense_compress(round_trip(keys, cache.dtype), ratio)

    def _attend(self, read: Read) -> tuple[torch.Tensor, torch.Tensor]:
        cache, group = self._cache(read.group), self._shapes.groups[read.group]
        if read.stop > len(read.table) * group.block_size:  # Known before the costly reference.
            raise LaunchRefused(f"{len(read.table)} blocks cannot hold {read.stop:,} positions")
        runs = query_runs(read, group)
        queries, due = [], []
        for run in runs:
            first = oldest_visible(group, run.start)
            ids = content_ids(read.request, first, run.stop, read.rejected_from)
            key, value = _halves(round_trip(self._slots(ids, read.group), cache.dtype), cache)
            query = self._queries(read.group, run, ids[-len(run) :], key, first)
            queries.append(query)
            # A few queries at a time, to bound the matrix of scores.
            for start in range(0, len(run), 8):
                part = query[start : start + 8]
                seen = run.start + start + len(part) - first
                limits = {"first": first, "window": group.window, "chunk": group.chunk}
                due.append(dense_attention(part, key[:seen], value[:seen], **limits))
        got = attention.paged_attention(
            cache,
            torch.cat(queries),
            [self._pages(read.table)] * len(runs),
            [run.stop for run in runs],
            [len(run) for run in runs],
            kernel_block_size=group.kernel_block_size,
            loads="exact" if read.granule == 1 else "page",
            window=group.window,
            chunk=group.chunk,
        )
        return got, torch.cat(due)

    def _queries(
        self, index: int, run: range, ids: Ids, key: torch.Tensor, first: int
    ) -> torch.Tensor:
        """For each KV head, one query head looks everywhere and one is aimed at one position."""
        _, heads, head_dim = key.shape
        query = vectors(ids, heads * SHARERS * head_dim, self._seed, index, _QUERY)
        query = query.view(len(run), heads, SHARERS, head_dim)
        draw = Random(int(ids[-1]) ^ self._seed).random
        for row, position in enumerate(run):
            oldest = oldest_visible(self._shapes.groups[index], position)
            seen = position + 1 - oldest
            targets = [oldest - first + int(draw() * seen) for _ in range(heads)]
            # At this length the target takes about as much weight as all the others together.
            query[row, :, -1] = key[targets, range(heads)] * (log(seen) + 1) / head_dim**0.5
        return query.view(len(run), heads * SHARERS, head_dim)


def _halves(slots: torch.Tensor, cache: Cache) -> tuple[torch.Tensor, torch.Tensor]:
    shaped = slots.view(len(slots), 2, cache.kv_heads, cache.head_dim)
    return shaped[:, 0], shaped[:, 1]
