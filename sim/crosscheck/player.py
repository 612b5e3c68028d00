"""Play a script on the kernels, and compare each read with dense attention."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch

from kvsan_kernels import attention, calibrate, ring, state, write, zero
from kvsan_kernels.cache import Cache, LaunchRefused
from kvsan_reference.codecs import round_trip
from kvsan_reference.ring import dense_compress
from sim.core.codecs import Codec, Codecs, Pair
from sim.core.ops import Copy, Read, StateRead
from sim.crosscheck.content import content_ids
from sim.crosscheck.script import Piece, Probe, Script, Store, Wipe, oldest_visible, query_runs
from sim.crosscheck.shapes import Shapes
from sim.crosscheck.truth import Truth

TOLERANCE = 2e-4
"""Of an output row's RMS. Both sides start from the same rounded K and V, so only fp32's error
remains, about 2e-6. One wrong slot in 100,000 moves an output by about 5e-3."""

MAX_POOL_BYTES = 2 << 30


class Outcome(NamedTuple):
    outputs: int = 0
    nonfinite: int = 0
    wrong: int = 0
    """Finite, but outside the tolerance."""
    refusal: str | None = None
    error: float = float("nan")
    """For one layer's slice: against unrounded keys and values, as a share of the output's RMS."""

    @property
    def right(self) -> bool:
        return not (self.nonfinite or self.wrong or self.refusal)


class Player:
    def __init__(self, shapes: Shapes, device: str) -> None:
        self._run_shapes = self._shapes = shapes
        self._on_gpu = device == "cuda"
        self.launches = 0
        self._pool = torch.empty(0)
        self._page_of: dict[int, int] = {}
        self._seed = 0

    def play(
        self, script: Script, seed: int, layer: Shapes | None = None
    ) -> Iterator[tuple[Probe, Outcome]]:
        """The pool stands for each group's first layer, unless `layer` gives other shapes."""
        self._seed, self._shapes = seed, layer or self._run_shapes
        self._new_pool(script)
        for action in script:
            if isinstance(action, Store):
                for _, pieces in groupby(action.pieces, key=lambda piece: id(piece.codecs)):
                    self._store(list(pieces))
            elif isinstance(action, Wipe):
                zero.zero_pages(self._pool, torch.tensor(self._pages(action.blocks)))
                self.launches += 1
            elif isinstance(action, Copy):
                state.copy_page(self._pool, *self._pages([action.source, action.destination]))
                self.launches += 1
            else:
                yield action, self._probe(action.read)

    def peaks(self, shapes: Shapes, read: Read, seed: int) -> Pair:
        """What calibration on the content of this read would find."""
        first = oldest_visible(shapes.groups[read.group], read.start)
        ids = content_ids(read.request, first, read.stop, read.rejected_from)
        key, value = Truth(shapes, read.group, seed).keys_and_values(ids)
        self.launches += 2
        place = "cuda" if self._on_gpu else "cpu"
        return calibrate.absmax(key.to(place)), calibrate.absmax(value.to(place))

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

    def _truth(self, index: int) -> Truth:
        return Truth(self._shapes, index, self._seed)

    def _codec(self, index: int, codecs: Codecs) -> Codec:
        return codecs[self._shapes.place] if codecs else Codec(self._shapes.groups[index].dtype)

    def _cache(self, index: int, codecs: Codecs = ()) -> Cache:
        group, dtype = self._shapes.groups[index], self._codec(index, codecs).dtype
        heads, head_dim = self._shapes.kv_heads[index], self._shapes.head_dim[index]
        if group.mla:
            return Cache(self._pool, dtype, group.page_slots, heads, 2 * head_dim, head_dim)
        return Cache(self._pool, dtype, group.page_slots, heads, head_dim)

    def _store(self, pieces: list[Piece]) -> None:
        index, codecs = pieces[0].group, pieces[0].codecs
        group, truth = self._shapes.groups[index], self._truth(index)
        cache, size = self._cache(index, codecs), group.page_slots
        ids = [content_ids(p.request, p.start, p.stop, p.rejected_from) for p in pieces]
        pages = self._pages([piece.block for piece in pieces])
        if group.kind == "ring":
            for piece, page, piece_ids in zip(pieces, pages, ids, strict=True):
                ring.ring_write(cache, page, truth.slots(piece_ids), piece.start)
                self.launches += 1
            return
        slots = [
            page * size + np.arange(piece.start, piece.stop) % size
            for piece, page in zip(pieces, pages, strict=True)
        ]
        key, value = truth.keys_and_values(np.concatenate(ids))
        targets, scales = torch.from_numpy(np.concatenate(slots)), self._codec(index, codecs).scales
        write.write_kv(cache, key, None if group.mla else value, targets, scales)
        self.launches += 1

    def _probe(self, read: Read | StateRead) -> Outcome:
        unrounded = None
        try:
            if isinstance(read, StateRead):
                got, due = self._load_state(read)
            elif self._shapes.groups[read.group].kind == "ring":
                got, due = self._compress(read)
            else:
                got, due, unrounded = self._attend(read)
        except LaunchRefused as refusal:
            return Outcome(refusal=str(refusal))
        self.launches += 1
        got = got.cpu()
        allowed = TOLERANCE * due.square().mean(dim=-1, keepdim=True).sqrt()
        wrong = ((got - due).abs() > allowed) & got.isfinite()
        outcome = Outcome(got.numel(), int((~got.isfinite()).sum()), int(wrong.sum()))
        if unrounded is None:
            return outcome
        return outcome._replace(error=float((got - unrounded).norm() / unrounded.norm()))

    def _load_state(self, read: StateRead) -> tuple[torch.Tensor, torch.Tensor]:
        if read.column >= len(read.table):
            raise LaunchRefused(f"the table has no column {read.column}")
        cache = self._cache(read.group)
        ids = content_ids(read.request, read.start - 1, read.start, read.start)
        got = state.load_state(cache, self._page_of[read.table[read.column]])
        return got, round_trip(self._truth(read.group).slots(ids)[0], cache.dtype)

    def _compress(self, read: Read) -> tuple[torch.Tensor, torch.Tensor]:
        cache, ratio = self._cache(read.group), self._shapes.groups[read.group].compress_ratio
        older = read.start % ratio
        if older and not read.table:
            raise LaunchRefused("the ring has no block")
        ids = content_ids(read.request, read.start - older, read.stop, read.rejected_from)
        keys = self._truth(read.group).slots(ids)
        page = self._page_of[read.table[0] if older else 0]
        got = ring.ring_compress(cache, page, keys[older:], read.start, ratio)
        return got, dense_compress(round_trip(keys, cache.dtype), ratio)

    def _attend(self, read: Read) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """The output, what is due, and for one layer's slice what no rounding would give."""
        group, truth = self._shapes.groups[read.group], self._truth(read.group)
        cache, codec = self._cache(read.group, read.codecs), self._codec(read.group, read.codecs)
        if read.stop > len(read.table) * group.block_size:  # Known before the costly reference.
            raise LaunchRefused(f"{len(read.table)} blocks cannot hold {read.stop:,} positions")
        asked = group.caches[self._shapes.place].asked if group.caches else codec
        runs = query_runs(read, group)
        queries, due, unrounded = [], [], []
        for run in runs:
            first = oldest_visible(group, run.start)
            ids = content_ids(read.request, first, run.stop, read.rejected_from)
            content = truth.keys_and_values(ids)
            queries.append(truth.queries(run, ids[-len(run) :], content[0], first))
            rounded = truth.rounded(content, codec if codec.dtype == asked.dtype else asked)
            due.append(truth.attention(queries[-1], rounded, run, first))
            if self._shapes is not self._run_shapes:
                unrounded.append(truth.attention(queries[-1], content, run, first))
        loads = {1: "exact", group.kernel_block_size: "page"}.get(read.granule, "tile")
        got = attention.paged_attention(
            cache,
            torch.cat(queries),
            [self._pages(read.table)] * len(runs),
            [run.stop for run in runs],
            [len(run) for run in runs],
            kernel_block_size=group.kernel_block_size,
            loads=loads,
            tile=read.granule,
            window=group.window,
            chunk=group.chunk,
            scales=codec.scales,
        )
        return got, torch.cat(due), torch.cat(unrounded) if unrounded else None
