"""Play a script on the kernels, and compare each read with dense attention."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from kvsan_kernels import calibrate, ring, state
from kvsan_kernels.batch import Array
from kvsan_kernels.cache import Cache, LaunchRefused
from sim.caches.codecs import Pair
from sim.caches.groups import NULL_BLOCK
from sim.replay.content import content_ids
from sim.replay.launcher import Launcher, cache_of, require_table
from sim.replay.outcome import Outcome, misses
from sim.replay.reads import prepare_reads
from sim.replay.script import (
    Move,
    Piece,
    Probe,
    Script,
    Store,
    Wipe,
    group_of,
    oldest_visible,
    query_runs,
)
from sim.replay.shapes import Pools, Shapes
from sim.replay.truth import Truth
from sim.trace.ops import DEVICE, PADDING, Copy, Read

MAX_POOL_BYTES = 2 << 30


class Player:
    """It launches for each action by itself, in the order given."""

    def __init__(self, pools: Pools, launcher: Launcher) -> None:
        self._run_shapes = self._shapes = pools
        self._launcher = launcher
        self._pools: dict[str, torch.Tensor] = {}
        self._page_of: dict[str, dict[int, int]] = {}
        self._seed = 0

    def play(
        self, script: Script, seed: int, layer: Pools | None = None
    ) -> Iterator[tuple[Probe, Outcome]]:
        """The pools stand for each group's first layer, unless `layer` gives other shapes."""
        self._seed, self._shapes = seed, layer or self._run_shapes
        for name, blocks in self._blocks_in(script).items():
            self._new_pool(name, blocks)
        for action in script:
            if isinstance(action, Store):
                for _, pieces in groupby(action.pieces, key=lambda piece: id(piece.codecs)):
                    self._store(action.pool, list(pieces))
            elif isinstance(action, Wipe):
                pages = self._pages(action.pool, action.blocks)
                self._launcher.wipe(self._pools[action.pool], pages, action.blank)
            elif isinstance(action, Copy):
                ends = self._pages(DEVICE, [action.source, action.destination])
                state.copy_page(self._pools[DEVICE], *ends)
                self._launcher.launches += 1
            elif isinstance(action, Move):
                self._move(action)
            else:
                yield action, self._probe(action)

    def peaks(self, shapes: Shapes, read: Read, seed: int) -> Pair:
        """What calibration on the content of this read would find."""
        truth = Truth(shapes, read.group, seed)
        first = oldest_visible(truth.group, read.start)
        ids = content_ids(read.request, first, read.stop, read.rejected_from, truth.ahead)
        key, value = truth.keys_and_values(ids)
        self._launcher.launches += 2
        place = self._launcher.place
        return calibrate.absmax(key.to(place)), calibrate.absmax(value.to(place))

    def _blocks_in(self, script: Script) -> dict[str, set[int]]:
        blocks: dict[str, set[int]] = defaultdict(lambda: {NULL_BLOCK})
        for action in script:
            if isinstance(action, Store):
                blocks[action.pool].update(piece.block for piece in action.pieces)
            elif isinstance(action, Copy):
                blocks[DEVICE].update((action.source, action.destination))
            elif isinstance(action, Move):
                for name, pages, per_block in self._ends(action):
                    blocks[name].update(page // per_block for page in pages if page != PADDING)
            else:
                named = action.blocks if isinstance(action, Wipe) else action.read.table
                blocks[action.pool].update(named)
        return blocks

    def _new_pool(self, name: str, blocks: set[int]) -> None:
        """Blocks keep their real ids, unless that would take gigabytes."""
        page_bytes, widest = self._shapes[name].page_bytes, max(self._shapes[name].strides)
        fits = (max(blocks) + 1) * page_bytes <= MAX_POOL_BYTES
        self._page_of[name] = {one: one if fits else n for n, one in enumerate(sorted(blocks))}
        shape = (self._page_of[name][max(blocks)] + 1) * widest // page_bytes, page_bytes
        if self._launcher.place == "cuda":
            self._pools[name] = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        else:  # Untouched pages are free.
            self._pools[name] = torch.from_numpy(np.zeros(shape, np.uint8))

    def _pages(self, pool: str, blocks: list[int]) -> list[int]:
        return list(map(self._page_of[pool].__getitem__, blocks))

    def _ends(self, move: Move) -> Iterator[tuple[str, list[int], int]]:
        """For the sender and the receiver: the pool, its pages, and how many a block has."""
        for name, pages in ((move.source_pool, move.sources), (move.pool, move.destinations)):
            yield name, pages, self._shapes[name].groups[move.group].page_slots // move.unit

    def _move(self, move: Move) -> None:
        lists, ends = [], []
        for name, pages, per_block in self._ends(move):
            first_of = {block: page * per_block for block, page in self._page_of[name].items()}
            lists.append(
                [n if n == PADDING else first_of[n // per_block] + n % per_block for n in pages]
            )
            ends.append((self._pools[name], self._shapes[name].groups[move.group]))
        self._launcher.move(move._replace(sources=lists[0], destinations=lists[1]), *ends)

    def _store(self, pool: str, pieces: list[Piece]) -> None:
        truth, codecs = Truth(self._shapes[pool], pieces[0].group, self._seed), pieces[0].codecs
        group, cache = truth.group, cache_of(self._pools[pool], truth, codecs)
        size = group.page_slots
        pieces = [piece._replace(block=self._page_of[pool][piece.block]) for piece in pieces]
        if group.kind == "mamba":  # A table may name a block twice. The later state stays.
            pieces = list({piece.block: piece for piece in pieces}.values())
        ids = [
            content_ids(p.request, p.start, p.stop, p.rejected_from, truth.ahead) for p in pieces
        ]
        if group.kind == "mamba":
            self._launcher.write_states(cache, pieces, truth.forgetting(torch.cat(ids)))
        elif group.kind == "ring":
            for piece, piece_ids in zip(pieces, ids, strict=True):
                ring.ring_write(cache, piece.block, truth.slots(piece_ids), piece.start)
                self._launcher.launches += 1
        else:
            slots = [p.block * size + np.arange(p.start, p.stop) % size for p in pieces]
            key, value = truth.keys_and_values(torch.cat(ids))
            targets = torch.from_numpy(_last_of_each(np.concatenate(slots)))
            self._launcher.write_kv(cache, key, value, targets, truth.codec(codecs).scales)

    def _probe(self, probe: Probe) -> Outcome:
        shapes, pool = self._shapes[probe.pool], self._pools[probe.pool]
        truth = Truth(shapes, probe.read.group, self._seed, group_of(probe, shapes.groups))
        read = replace(probe.read, table=self._pages(probe.pool, probe.read.table))
        try:
            require_table(read, truth.group)
            if isinstance(read, Read) and truth.group.is_attention:
                return self._attend(read, truth, cache_of(pool, truth, read.codecs))
            cache, reads = cache_of(pool, truth), prepare_reads(truth, [read], self._launcher)
            return self._compare(reads.launch(cache, 0, 1), reads.due.cpu())
        except LaunchRefused as refusal:
            return Outcome(refusal=str(refusal))

    def _compare(self, got: torch.Tensor, due: torch.Tensor) -> Outcome:
        nonfinite, wrong = misses(got.cpu()[None], due[None])[0].tolist()
        return Outcome(got.numel(), nonfinite, wrong)

    def _attend(self, read: Read, truth: Truth, cache: Cache) -> Outcome:
        group = truth.group
        codec, runs = truth.codec(read.codecs), query_runs(read, group)
        queries, due, unrounded = [], [], []
        for run in runs:
            first = oldest_visible(group, run.start)
            ids = content_ids(read.request, first, run.stop, read.rejected_from, truth.ahead)
            content = truth.keys_and_values(ids)
            rows = torch.arange(run.start - first, run.stop - first)
            (query,) = truth.queries(ids[None], content[0][None], rows[None], torch.tensor([first]))
            queries.append(query)
            due.append(truth.attention(query, truth.rounded(content, codec), run, first))
            if self._shapes is not self._run_shapes:
                unrounded.append(truth.attention(query, content, run, first))
        tables = [read.table] * len(runs)
        got, masked = self._launcher.attend(
            cache, torch.cat(queries), tables, runs, group, read.granule, codec
        )
        outcome = self._compare(got, torch.cat(due))._replace(masked=masked)
        if not unrounded:
            return outcome
        exact = torch.cat(unrounded)
        return outcome._replace(error=float((got.cpu() - exact).norm() / exact.norm()))


def _last_of_each(slots: Array) -> Array:
    """Where a table names a block twice, a GPU's writes would race. The later one stays."""
    last = len(slots) - 1 - np.unique(slots[::-1], return_index=True)[1]
    kept = np.full_like(slots, -1)
    kept[last] = slots[last]
    return kept
