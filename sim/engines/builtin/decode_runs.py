"""Decode runs, which are why the engine is fast. The scheduler decides the same without them.

A request that decodes steadily has the same row in step after step, and needs the scheduler only
when it crosses a block boundary. So its steps up to that boundary are worked out at once, the
scheduler passes over it until then, and the worker is told of many rows together.

Async scheduling and drafts keep decode runs. Every row is sent by itself where it is more than one
plain write and read in each group: with transfers, rings, cascade attention, a drafter's cache,
Mamba with drafts, or a fault in the worker's addresses, among others.
"""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import filterfalse
from math import gcd

from sim.caches.groups import Mamba, round_up
from sim.config.schema import Config
from sim.config.worker import WorkerSpec
from sim.engines.builtin.blocks import BlockManager
from sim.engines.builtin.sequence import Batch, Sequence, by_admission
from sim.engines.layout import Layout
from sim.engines.model import Drafter
from sim.engines.step import DecodeRows, Row, Step


@dataclass(slots=True)
class _Run:
    began: int
    """The row of this step was the last that the scheduler made."""
    accepted: list[int]
    """With drafts, it says how many each row keeps, from that one on."""
    draws: Iterator[int]
    """It yields the same for the rows to come."""
    limit: int
    """A row after more computed tokens than this needs the scheduler again."""
    counted: int
    """The request's counts are as they stood at the start of this step."""
    untold: list[tuple[int, int]]
    """For each part of the groups, the worker has yet to hear of this step and position."""
    due: int = 0
    """In this step the run crosses a boundary, or ends."""


class DecodeRuns:
    def __init__(
        self, config: Config, layout: Layout, blocks: BlockManager, drafter: Drafter
    ) -> None:
        self._config, self._layout, self._blocks, self._drafter = config, layout, blocks, drafter
        self._drafts, self.width = config.max_drafts, 1 + config.max_drafts
        self._lag = int(config.async_scheduling)
        """The scheduler hears so many steps late which drafts a row has kept."""
        self._possible = _rows_are_plain(config, layout)
        self._stride = _telling_stride(layout)
        self._in_order = config.policy == "fcfs"
        """Under priorities, a request can be preempted after it has its row."""
        self._keys_can_wait = self._in_order and not any(
            group.frees_early and (group.chunk or config.retention_interval != 0)
            for group in layout.groups
        )
        """No block that a run drops would have got a key."""
        early = {index for index, group in enumerate(layout.groups) if group.frees_early}
        self._parts = [part for part in (early, set(range(len(layout.groups))) - early) if part]
        """Rows must be told before a block that they read is dropped, but only for its group."""
        self.enabled = self._possible
        self.active: dict[Sequence, _Run] = {}
        self._at_boundary: dict[Sequence, None] = {}
        """These runs go on in this step only if `cross_boundary` finds room."""
        self._due: dict[int, list[Sequence]] = defaultdict(list)
        self._step, self._in_flight = Step(-1), Batch(-1)
        self._offsets: Counter[int] = Counter()
        self._by_output: dict[int, Sequence] = {}
        """Equal tokens lie in runs of equal offsets. These two hold those of the live requests."""

    def begin_step(self, step: Step, in_flight: Batch, row_by_row: bool) -> None:
        self._step, self._in_flight, self._at_boundary = step, in_flight, {}
        self.enabled = self._possible and not row_by_row
        while row_by_row and self.active:
            self.end(next(iter(self.active)))
        for sequence in self._due.pop(step.index, ()):
            run = self.active.get(sequence)
            if run and run.due == step.index:
                self._catch_up(sequence, run)
                if sequence.computed <= run.limit and self._in_order:
                    self._at_boundary[sequence] = None
                else:
                    self.end(sequence)

    def due(self, running: Collection[Sequence]) -> deque[Sequence]:
        """Return the running requests that the scheduler must look at, in order of admission."""
        due = [*self._at_boundary]
        if len(running) > len(self.active):
            due += filterfalse(self.active.__contains__, running)
        return deque(sorted(due, key=by_admission) if len(due) > 1 else due)

    def start(self, sequence: Sequence, row: Row) -> bool:
        """Start a run after this step's row, if the next row is a plain one."""
        wanted = sequence.known + sequence.drafts + sequence.placeholders - sequence.computed
        is_steady = (
            wanted == row.tokens == self.width and row.drafts == self._drafts and row.samples
        )
        if not is_steady or (row.drafts and self._drafter.has_own_script(row.request)):
            return False
        now = self._step.index
        untold = now + 1, sequence.computed - (row.drafts - row.accepted) * self._lag
        if sequence.computed > (limit := self._limit(sequence)):
            return False
        draws = self._drafter.draws(row.request, now + 1)
        run = _Run(now, [row.accepted], draws, limit, now + 1, [untold] * len(self._parts))
        self.active[sequence] = run
        self._plan(sequence, run, crossing=False)
        return True

    def cross_boundary(self, sequence: Sequence) -> bool:
        """Drop and allocate blocks for a run's row in this step. Say whether there is room."""
        run, step = self.active[sequence], self._step
        if sequence.computed - sequence.in_flight >= sequence.next_drop:
            self._tell(sequence, run, 0, step.index, step.decoded)
        if not self._blocks.update_tables(sequence, self.width, step):
            return False
        self._plan(sequence, run, crossing=True)
        if self._stride:
            for part in range(len(self._parts)):
                self._tell(sequence, run, part, step.index + 1, step.decoding)
        return True

    def end(self, sequence: Sequence) -> int:
        """Give a request back to the scheduler, and return the budget that its row had."""
        run = self.active.pop(sequence, None)
        if run is None:
            return 0
        now = self._step.index
        self._at_boundary.pop(sequence, None)
        self._catch_up(sequence, run)
        for part in range(len(self._parts)):
            self._tell(sequence, run, part, now, self._step.decoded)
        self._blocks.cache_blocks(sequence, sequence.computed - sequence.in_flight)
        if self._lag:
            kept = run.accepted[now - 1 - run.began] if self._drafts else 0
            row = Row(sequence.request, 0, self.width, self._drafts, False, True, kept)
            self._in_flight.rows[sequence] = row
        return self.width

    def _plan(self, sequence: Sequence, run: _Run, crossing: bool) -> None:
        """Find the next step in which the run reaches a boundary or its limit."""
        computed, width, accepted, lag = sequence.computed, self.width, run.accepted, self._lag
        step = run.counted
        limit = min(
            run.limit, sequence.capacity - width, sequence.next_drop + sequence.in_flight - 1
        )
        # With a step in flight, the scheduler still counts the drafts that the last row will lose.
        rejected = self._drafts - accepted[-1]
        start, last_start = computed - rejected * lag, limit
        if self._stride:
            loaded = start + width if crossing else start + rejected
            last_start = min(limit, round_up(loaded, self._stride) - width)
        if self._drafts:
            while computed <= limit and start <= last_start:
                accepted.append(next(run.draws))
                computed += 1 + accepted[-1 - lag]
                start += 1 + accepted[-1]
                step += 1
        elif start <= last_start:
            step += last_start + 1 - start
        run.due = step
        self._due[step].append(sequence)

    def _catch_up(self, sequence: Sequence, run: _Run) -> None:
        gained = self._step.index - run.counted
        if self._drafts:
            first = run.counted - run.began - self._lag
            gained += sum(run.accepted[first : first + gained])
        sequence.computed += gained
        sequence.known += gained
        run.counted = self._step.index

    def _tell(
        self, sequence: Sequence, run: _Run, part: int, before: int, told: list[DecodeRows]
    ) -> None:
        step, start = run.untold[part]
        if before > step:
            rows, groups, first = before - step, self._parts[part], step - run.began
            kept = tuple(run.accepted[first : first + rows]) if self._drafts else ()
            told.append(DecodeRows(sequence.request, step, start, rows, self._drafts, kept, groups))
            run.untold[part] = before, start + rows + sum(kept)

    def note_arrival(self, sequence: Sequence) -> None:
        """A run caches its blocks late, which only a request with the same tokens could notice."""
        if self._possible:
            sequence.shares_output = _output_offset(sequence) in self._offsets
            for offset in self._by_output.keys() & sequence.keyed.offsets:
                self._by_output[offset].shares_output = True
                self.end(self._by_output[offset])
            self._offsets.update(sequence.keyed.offsets)
            self._by_output[_output_offset(sequence)] = sequence

    def note_departure(self, sequence: Sequence) -> None:
        if self._possible:
            self._by_output.pop(_output_offset(sequence), None)
            for offset in sequence.keyed.offsets:
                self._offsets[offset] -= 1
                if not self._offsets[offset]:
                    self._offsets.pop(offset)

    def _limit(self, sequence: Sequence) -> int:
        """Return the most computed tokens after which a row cannot finish, or cache for others."""
        ahead = sequence.known - sequence.computed
        end = min(self._config.max_model_len - 1, sequence.final_length - 1 - ahead)
        prompt_end = sequence.request.prompt_length + self._layout.scheduler_block_size
        if sequence.shares_output or sequence.next_keys < prompt_end or not self._keys_can_wait:
            end = min(end, sequence.next_keys - 1)
        return end - self.width


def _output_offset(sequence: Sequence) -> int:
    tokens = sequence.keyed
    return tokens.offsets[bisect_right(tokens.starts, sequence.request.prompt_length) - 1]


def _telling_stride(layout: Layout) -> int:
    """Return at which multiples of positions the worker is told at once, or 0 for none.

    Telling late hides no finding, but delays it. So where a page can hold bytes that its next owner
    cannot read, the row that first loads them is told in its own step.
    """
    attention = {index for index, group in enumerate(layout.groups) if group.is_attention}
    is_alike = len({group.dtype for group in layout.groups}) == 1
    if (is_alike or attention.issubset(layout.zeroed)) and layout.worker == WorkerSpec():
        return 0
    return gcd(*(group.kernel_block_size for group in layout.groups), *({*layout.tiles} - {1}))


def _rows_are_plain(config: Config, layout: Layout) -> bool:
    """Say whether a decode row is nothing but one write and one read in each group."""
    policies, drafting = layout.policies, config.speculative
    if layout.transfers or layout.worker.cascade or layout.calibrate or layout.zero_reach != 1:
        return False
    if (
        drafting and drafting.propose
    ) or 0 < config.long_prefill_token_threshold <= config.max_drafts:
        return False
    return policies.leaves_decode_rows_plain() and not any(
        group.drafter
        or group.shared_layers
        or group.compress_ratio > 1
        or group.block_size % tile
        or storage.written != storage.read
        or (isinstance(group, Mamba) and config.max_drafts)
        for group, tile, storage in zip(layout.groups, layout.tiles, layout.storage, strict=True)
    )
