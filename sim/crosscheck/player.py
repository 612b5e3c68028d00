"""Play a script on the kernels, and compare each read with dense attention."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np
import torch

from kvsan_kernels import calibrate, ring, state, zero
from kvsan_kernels.batch import Array
from kvsan_kernels.cache import Cache, LaunchRefused
from sim.core.codecs import Codecs, Pair
from sim.core.ops import Copy, Read, StateRead
from sim.crosscheck.content import content_ids
from sim.crosscheck.launcher import Launcher, cache_of, require_table
from sim.crosscheck.outcome import Outcome, misses
from sim.crosscheck.reads import prepare_reads
from sim.crosscheck.script import Piece, Probe, Script, Store, Wipe, oldest_visible, query_runs
from sim.crosscheck.shapes import Shapes
from sim.crosscheck.truth import Truth

MAX_POOL_BYTES = 2 << 30


class Player:
    """It launches for each action by itself, in the order given."""

    def __init__(self, shapes: Shapes, launcher: Launcher) -> None:
        self._run_shapes = self._shapes = shapes
        self._launcher = launcher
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
                self._launcher.launches += 1
            elif isinstance(action, Copy):
                state.copy_page(self._pool, *self._pages([action.source, action.destination]))
                self._launcher.launches += 1
            else:
                yield action, self._probe(action.read)

    def peaks(self, shapes: Shapes, read: Read, seed: int) -> Pair:
        """What calibration on the content of this read would find."""
        first = oldest_visible(shapes.groups[read.group], read.start)
        ids = content_ids(read.request, first, read.stop, read.rejected_from)
        key, value = Truth(shapes, read.group, seed).keys_and_values(ids)
        self._launcher.launches += 2
        place = self._launcher.place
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
        if self._launcher.place == "cuda":
            self._pool = torch.zeros(shape, dtype=torch.uint8, device="cuda")
        else:
            self._pool = torch.from_numpy(np.zeros(shape, np.uint8))  # Untouched pages are free.

    def _pages(self, blocks: list[int]) -> list[int]:
        return [self._page_of[block] for block in blocks]

    def _truth(self, index: int) -> Truth:
        return Truth(self._shapes, index, self._seed)

    def _cache(self, index: int, codecs: Codecs = ()) -> Cache:
        return cache_of(self._pool, self._truth(index), codecs)

    def _store(self, pieces: list[Piece]) -> None:
        index, codecs = pieces[0].group, pieces[0].codecs
        group, truth = self._shapes.groups[index], self._truth(index)
        cache, size = self._cache(index, codecs), group.page_slots
        pieces = [piece._replace(block=self._page_of[piece.block]) for piece in pieces]
        if group.kind == "mamba":  # A table may name a block twice. The later state stays.
            pieces = list({piece.block: piece for piece in pieces}.values())
        ids = [content_ids(p.request, p.start, p.stop, p.rejected_from) for p in pieces]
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

    def _probe(self, read: Read | StateRead) -> Outcome:
        group = self._shapes.groups[read.group]
        try:
            require_table(read, group)
            if isinstance(read, Read) and group.is_attention:
                return self._attend(read)
            cache, paged = self._cache(read.group), replace(read, table=self._pages(read.table))
            reads = prepare_reads(self._truth(read.group), [paged], self._launcher)
            return self._compare(reads.launch(cache, 0, 1), reads.due.cpu())
        except LaunchRefused as refusal:
            return Outcome(refusal=str(refusal))

    def _compare(self, got: torch.Tensor, due: torch.Tensor) -> Outcome:
        nonfinite, wrong = misses(got.cpu()[None], due[None])[0].tolist()
        return Outcome(got.numel(), nonfinite, wrong)

    def _attend(self, read: Read) -> Outcome:
        group, truth = self._shapes.groups[read.group], self._truth(read.group)
        cache = self._cache(read.group, read.codecs)
        codec, runs = truth.codec(read.codecs), query_runs(read, group)
        queries, due, unrounded = [], [], []
        for run in runs:
            first = oldest_visible(group, run.start)
            ids = content_ids(read.request, first, run.stop, read.rejected_from)
            content = truth.keys_and_values(ids)
            rows = torch.arange(run.start - first, run.stop - first)
            (query,) = truth.queries(ids[None], content[0][None], rows[None], torch.tensor([first]))
            queries.append(query)
            due.append(truth.attention(query, truth.rounded(content, codec), run, first))
            if self._shapes is not self._run_shapes:
                unrounded.append(truth.attention(query, content, run, first))
        tables = [self._pages(read.table)] * len(runs)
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
