"""Decode runs, which are why the engine is fast. The scheduler decides the same without them.

Most rows are plain decode rows inside a block that their request already holds. For those, the
scheduler has nothing to decide. So once a request decodes steadily, this file works out in how many
steps it will next need a decision, and the scheduler passes over it until then.
"""

from bisect import bisect_right
from collections import Counter
from math import gcd

from msgspec import Struct

from sim.caches.groups import Mamba, round_up
from sim.config.schema import Config
from sim.engines.builtin.blocks import BlockManager
from sim.engines.builtin.sequence import Batch, Sequence
from sim.engines.layout import Layout
from sim.engines.model import Drafter
from sim.engines.step import DecodeRows, Row, Step


class _Run(Struct):
    first_step: int
    rows: int
    row_before: Row
    accepted: tuple[int, ...]


class DecodeRuns:
    def __init__(
        self, config: Config, layout: Layout, blocks: BlockManager, drafter: Drafter
    ) -> None:
        self._config, self._layout, self._blocks, self._drafter = config, layout, blocks, drafter
        self._drafts, self._width = config.max_drafts, 1 + config.max_drafts
        self._possible = _rows_are_plain(config, layout)
        self._stride = gcd(*(g.kernel_block_size for g in layout.groups), *({*layout.tiles} - {1}))
        """Only at a multiple of this can a row load a slot that the row before did not."""
        self.enabled = self._possible
        self.active: dict[Sequence, _Run] = {}
        self._ending: dict[int, list[Sequence]] = {}
        self._step = Step(-1)
        self._in_flight = Batch(-1)
        self._offsets: Counter[int] = Counter()
        self._by_output: dict[int, Sequence] = {}
        """Equal tokens lie in runs of equal offsets. These two hold those of the live requests."""

    def tokens(self) -> int:
        """Return how much of each step's budget the runs take."""
        return len(self.active) * self._width

    def begin_step(self, step: Step, in_flight: Batch, row_by_row: bool) -> None:
        self._step, self._in_flight = step, in_flight
        self.enabled = self._possible and not row_by_row
        for sequence in self._ending.pop(step.index, ()):
            run = self.active.get(sequence)
            if run and run.first_step + run.rows == step.index:
                self.end(sequence)
        while self.active and row_by_row:
            self.end(next(iter(self.active)))

    def start(self, sequence: Sequence, row: Row) -> None:
        """Start a run after this step's row, if the next row needs no decision."""
        width, computed = self._width, sequence.computed
        wanted = sequence.known + sequence.drafts + sequence.placeholders - computed
        if wanted != width or row.tokens != width or row.drafts != self._drafts or not row.samples:
            return
        # With a step in flight, the scheduler still counts the drafts that this row will lose.
        overlapping = sequence.in_flight > 0
        start = computed - (row.drafts - row.accepted) * overlapping
        last_start = round_up(start + row.drafts - row.accepted, self._stride) - width
        limit, first_step = self._last_plain_count(sequence), self._step.index + 1
        rows, accepted = min(limit, last_start) + 1 - start, list[int]()
        if self._drafts:
            draw, request = self._drafter.draw, sequence.request
            if self._drafter.has_own_script(request):  # It cannot be read ahead.
                return
            while computed <= limit and start <= last_start:
                accepted.append(kept := draw(request, self._drafts, first_step + len(accepted)))
                computed = start + (width if overlapping else 1 + kept)
                start += 1 + kept
            rows = len(accepted)
        if rows > 0:
            self.active[sequence] = _Run(first_step, rows, row, tuple(accepted))
            self._ending.setdefault(first_step + rows, []).append(sequence)

    def end(self, sequence: Sequence) -> int:
        """Bring a request up to the start of this step, and return the budget that it gives back."""
        run = self.active.pop(sequence, None)
        if run is None:
            return 0
        rows, row = self._step.index - run.first_step, run.row_before
        accepted = run.accepted[:rows]
        if rows:
            self._step.decoded.append(
                DecodeRows(sequence.request, run.first_step, rows, self._drafts, accepted)
            )
            gained = rows + sum(accepted)
            if sequence.in_flight:  # The row before the run was delivered, and its last is not yet.
                last = accepted[-1] if accepted else 0
                gained += row.accepted - last
                row = Row(row.request, row.computed, row.tokens, row.drafts, False, True, last)
            sequence.computed += gained
            sequence.known += gained
            self._blocks.cache_blocks(sequence, sequence.computed - sequence.in_flight)
        if sequence.in_flight:
            self._in_flight.rows[sequence] = row
        return self._width

    def note_arrival(self, sequence: Sequence) -> None:
        """A run puts off the caching of its blocks, which only a request with its tokens can see."""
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

    def _last_plain_count(self, sequence: Sequence) -> int:
        """Return the highest count of computed tokens at which a row needs no decision."""
        ahead = sequence.known - sequence.computed
        end = min(
            sequence.capacity, self._config.max_model_len - 1, sequence.final_length - 1 - ahead
        )
        prompt_end = sequence.request.prompt_length + self._layout.scheduler_block_size
        # Under priorities, a request may be preempted after its row has cached a block.
        if (
            sequence.shares_output
            or sequence.next_keys < prompt_end
            or self._config.policy != "fcfs"
        ):
            end = min(end, sequence.next_keys - 1)
        return min(end - self._width, sequence.next_drop + sequence.in_flight - 1)


def _output_offset(sequence: Sequence) -> int:
    tokens = sequence.keyed
    return tokens.offsets[bisect_right(tokens.starts, sequence.request.prompt_length) - 1]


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
