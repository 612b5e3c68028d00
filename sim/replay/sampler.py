"""Slices for a sample of a long run's clean reads, weighted towards those that could go wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest
from random import Random

from sim.replay.journal import Arrival, Journal
from sim.replay.script import Piece, Script
from sim.trace.ops import NO_STATE, Read, StateRead
from sim.trace.request import Request

SAMPLES_OF_A_KIND = 4

_KINDS_OF_READ = (
    *("other group's page", "load", "rejection", "recycled page"),
    *("hit", "prefill", "decode"),
)
"""The most telling first. Each gets an equal share of the sample, however rare it is."""


class Sampler:
    def __init__(self, journal: Journal, seed: int) -> None:
        self._journal = journal
        self._just_hit: set[tuple[Request, int]] = set()
        self._samples: dict[tuple[int, str, int], list[Script]] = defaultdict(list)
        self._seen: Counter[tuple[int, str, int]] = Counter()
        self._draw = Random(seed).random

    def note_hit(self, request: Request, group: int) -> None:
        self._just_hit.add((request, group))

    def offer(self, read: Read | StateRead, pool: str, cut: Callable[[], Script]) -> None:
        """Reservoir sampling: every read of a kind has the same chance."""
        kind = _KINDS_OF_READ.index(self._kind_of(read, pool)), pool, read.group
        samples = self._samples[kind]
        self._seen[kind] += 1
        if len(samples) < SAMPLES_OF_A_KIND:
            samples.append(cut())
        elif (place := int(self._draw() * self._seen[kind])) < SAMPLES_OF_A_KIND:
            samples[place] = cut()

    def slices(self) -> Iterator[Script]:
        """One of each kind in turn, so that a tight budget still sees them all."""
        kinds = [self._samples[kind] for kind in sorted(self._samples)]
        return (script for turn in zip_longest(*kinds) for script in turn if script)

    def _kind_of(self, op: Read | StateRead, pool: str) -> str:
        group, pages = self._journal.pools[pool].groups[op.group], self._journal.pages[pool]
        hit = bool(self._just_hit) and (op.request, op.group) in self._just_hit
        if hit:
            self._just_hit.remove((op.request, op.group))
        column = 0 if group.kind == "ring" else (op.stop - 1) // group.block_size
        last_read = 0 if group.kind == "ring" else max(0, op.start - 1) // group.block_size
        if isinstance(op, StateRead):
            column = op.column
            if column not in (last_read, NO_STATE):
                return "rejection"  # The state lies where a row with drafts left it.
        newest, before = (
            pages.get(op.table[one], ()) if 0 <= one < len(op.table) else ()
            for one in (column, last_read)
        )
        if any(isinstance(entry, Arrival) for entry in before):
            return "load"
        kind = (
            "hit" if hit else "prefill" if op.stop - op.start > 1 + op.last_step - op.step else ""
        )
        for piece in newest:
            if not isinstance(piece, Piece):
                continue
            if piece.group != op.group:
                return "other group's page"
            if piece.request is not op.request:
                kind = "hit" if hit else "recycled page"
            elif piece.rejected_from < piece.stop:
                return "rejection"
        return kind or "decode"
