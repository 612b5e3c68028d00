"""Watch a run's Ops, and stream them to the kernels or keep them: all, or slices."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from random import Random

from sim.core.groups import Group
from sim.core.ops import Copy, Op, Read, StateRead, StateWrite, Take, Write, Zero
from sim.core.request import Request
from sim.crosscheck.device import Target
from sim.crosscheck.excuses import excuse
from sim.crosscheck.journal import Journal
from sim.crosscheck.launcher import Launcher
from sim.crosscheck.outcome import Ledger
from sim.crosscheck.script import Action, Probe, Script, Store, Wipe, loaded_blocks, split_by_page
from sim.crosscheck.shapes import Shapes
from sim.crosscheck.stream import Stream

BUDGET_TILES = {"interpreter": 1500, "cuda": 30_000}
STREAMED_POOL_BYTES = {"interpreter": 0, "cuda": 16 << 30}
"""A run whose whole pool is no larger is replayed as it goes, however long it is."""
MAX_FAULT_SLICES = 16
SAMPLES_OF_A_KIND = 4

_KINDS_OF_READ = ("other group's page", "rejection", "recycled page", "hit", "prefill", "decode")
"""The most telling first. Each gets an equal share of the sample, however rare it is."""


class Recorder:
    def __init__(self, groups: Sequence[Group], blocks: int, target: Target, seed: int) -> None:
        self.target = target
        self.seed = seed
        self.shapes = Shapes(groups)
        self.budget = BUDGET_TILES[target.device]
        self.launcher = Launcher(target, groups)
        self.ledger = Ledger()
        self.stream: Stream | None = None
        room = min(STREAMED_POOL_BYTES[target.device], self.launcher.free_bytes() // 2)
        if blocks * self.shapes.page_bytes <= room:
            self.stream = Stream(self.shapes, self.launcher, seed, blocks, self.ledger.note)
        self.whole: Script | None = None if self.stream else []
        """Without a stream: the run so far, until it outgrows the budget."""
        self.fault_slices: list[Script] = []
        self.faulty_reads = 0
        self.miscoded: set[int] = set()
        """Groups in which some layer's format or scale is at fault."""
        self._groups = groups
        self._journal = Journal(self.shapes)
        self._spent = 0.0
        self._just_hit: set[tuple[Request, int]] = set()
        self._samples: dict[tuple[int, int], list[Script]] = defaultdict(list)
        self._seen: Counter[tuple[int, int]] = Counter()
        self._draw = Random(seed).random

    def record(self, op: Op, predicted: str | None, reported: bool, cache: int | None) -> None:
        """`predicted` is the kind of the Op's fault, and `reported` that it became a finding.

        `cache` says which of the group's caches is at fault, if it is not all of them.
        """
        if isinstance(op, (Write, StateWrite)):
            pieces = list(split_by_page(op, self._groups[op.group]))
            for piece in pieces:
                self._journal.write(piece)
            if pieces:
                self._append(Store(pieces))
        elif isinstance(op, (Read, StateRead)):
            self._read(op, predicted, reported, cache)
        elif type(op) is Zero:
            self._journal.wipe(op.blocks)
            self._append(Wipe(op.blocks))
        elif type(op) is Copy:
            self._journal.copy(op.source, op.destination)
            self._append(op)
        elif type(op) is Take and op.hit:
            self._just_hit.add((op.request, op.group))

    def clean_slices(self) -> Iterator[Script]:
        """One of each kind in turn, so that a tight budget still sees them all."""
        kinds = [self._samples[kind] for kind in sorted(self._samples)]
        return (script for turn in zip_longest(*kinds) for script in turn if script)

    def _read(
        self, op: Read | StateRead, predicted: str | None, reported: bool, cache: int | None
    ) -> None:
        group = self._groups[op.group]
        ratio = group.compress_ratio
        if group.kind == "ring" and op.stop // ratio == op.start // ratio:
            return  # No group closes, so there is no output.
        if cache is not None:
            self.miscoded.add(op.group)
        elif self.stream or self.whole is not None:
            self._append(self._probe(op, predicted))
        if predicted is None:
            self._sample(op, group)
        elif reported:
            self.faulty_reads += 1
            if len(self.fault_slices) < MAX_FAULT_SLICES:
                self.fault_slices.append(self._slice(op, predicted, cache))

    def _append(self, action: Action) -> None:
        if self.stream:
            self.stream.add(action)
        elif self.whole is not None:
            self.whole.append(action)
            self._spent += self.shapes.cost(action)
            if self._spent > self.budget:
                self.whole = None

    def _sample(self, op: Read | StateRead, group: Group) -> None:
        """Reservoir sampling: every read of a kind has the same chance."""
        kind = _KINDS_OF_READ.index(self._kind_of(op, group)), op.group
        samples = self._samples[kind]
        self._seen[kind] += 1
        if len(samples) < SAMPLES_OF_A_KIND:
            samples.append(self._slice(op, None))
        elif (place := int(self._draw() * self._seen[kind])) < SAMPLES_OF_A_KIND:
            samples[place] = self._slice(op, None)

    def _kind_of(self, op: Read | StateRead, group: Group) -> str:
        hit = bool(self._just_hit) and (op.request, op.group) in self._just_hit
        if hit:
            self._just_hit.remove((op.request, op.group))
        column = 0 if group.kind == "ring" else (op.stop - 1) // group.block_size
        if isinstance(op, StateRead):
            column = op.column
            if column != (op.start - 1) // group.block_size:
                return "rejection"  # The state lies where a row with drafts left it.
        block = op.table[column] if column < len(op.table) else 0
        kind = (
            "hit" if hit else "prefill" if op.stop - op.start > 1 + op.last_step - op.step else ""
        )
        for piece in (*self._journal.wiped.get(block, ()), *self._journal.pages.get(block, ())):
            if piece.group != op.group:
                return "other group's page"
            if piece.request is not op.request:
                kind = "hit" if hit else "recycled page"
            elif piece.rejected_from < piece.stop:
                return "rejection"
        return kind or "decode"

    def _slice(
        self, op: Read | StateRead, predicted: str | None, cache: int | None = None
    ) -> Script:
        blocks = loaded_blocks(op, self._groups[op.group])
        return [*self._journal.rebuild(blocks), self._probe(op, predicted, cache)]

    def _probe(
        self, op: Read | StateRead, predicted: str | None, cache: int | None = None
    ) -> Probe:
        why = None
        if predicted in ("wrong-read", "ring-overwrite"):
            why = excuse(op, self._groups[op.group], self._journal)
        return Probe(_frozen(op), predicted, cache, why)


def _frozen(op: Read | StateRead) -> Read | StateRead:
    """With a copy of the live table. `dataclasses.replace` would take five times as long."""
    row = op.step, op.request, op.group, list(op.table), op.start, op.stop, op.rejected_from
    if isinstance(op, Read):
        return Read(*row, op.last_step, op.codecs, op.granule)
    return StateRead(*row, op.last_step, op.codecs, op.column)
