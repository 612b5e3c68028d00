"""The scheduler: continuous batching with chunked prefill, preemption and drafts.

In each step the running requests get their rows first, oldest first, and then waiting requests are
admitted while the token budget and the block pool last.
"""

from collections import deque
from itertools import count, dropwhile

from sim.config.schema import Config
from sim.engines.builtin import mamba
from sim.engines.builtin.blocks import BlockManager
from sim.engines.builtin.connector import Connector
from sim.engines.builtin.decode_runs import DecodeRuns
from sim.engines.builtin.sequence import Batch, Sequence
from sim.engines.builtin.waiting import WaitingQueue, urgency
from sim.engines.layout import Layout
from sim.engines.step import Row, Step
from sim.trace.request import Request


class Scheduler:
    def __init__(
        self, config: Config, layout: Layout, blocks: BlockManager, runs: DecodeRuns
    ) -> None:
        self.blocks = blocks
        self.running: dict[Sequence, None] = {}
        """These are in the order of their admission."""
        self.waiting = WaitingQueue(by_priority=config.policy == "priority")
        self.connector = Connector()
        self._runs = runs
        """A running request that is in a decode run needs no decision, and is passed over."""
        self._config, self._layout, self._policies = config, layout, layout.policies
        self._max_drafts = config.max_drafts
        self._aligned = any(group.aligned for group in layout.groups)
        self._last_batch = Batch(-1)
        """This is the newest batch that was not empty."""
        self._admissions = count()
        self._budget = self._row_limit = 0

    def add_request(self, request: Request) -> Sequence:
        sequence = Sequence.of(request, self._config.max_model_len, self._policies)
        if not self.connector.intercept(sequence):
            self.waiting.push(sequence)
        return sequence

    def start_running(self, sequence: Sequence, computed: int) -> None:
        sequence.computed, sequence.admission = computed, next(self._admissions)
        self.running[sequence] = None

    def finish(self, sequence: Sequence) -> None:
        """Remove a request that has finished or was aborted, wherever it is."""
        sequence.ended = True
        if sequence in self.running:
            del self.running[sequence]
            self.connector.leave(sequence)
            self.blocks.free(sequence, self._last_batch.step)
        elif not self.connector.withdraw(sequence):
            self.waiting.note_ended()

    def schedule(self, step: Step) -> Batch:
        """Decide one step, and write the decisions into `step`."""
        config, batch = self._config, Batch(step.index)
        if self._aligned:
            self.blocks.cache.unwritten_states.clear()
        self._budget = config.max_num_batched_tokens - len(self._runs.active) * self._runs.width
        self._row_limit = config.max_model_len
        if config.long_prefill_token_threshold and len(self.running) + self.waiting.size > 1:
            self._row_limit = config.long_prefill_token_threshold
        self._schedule_running(step, batch)
        if self.waiting.size and not (step.preempted or batch.starved):
            self._schedule_waiting(step, batch)
        for sequence, row in batch.rows.items():
            sequence.computed += row.tokens
            sequence.in_flight += row.tokens
            sequence.sampled = row.samples
            if row.samples and config.async_scheduling:
                sequence.placeholders += 1 + row.drafts
                sequence.drafts = self._max_drafts
        if self._layout.zeroed and (step.new_blocks or step.preempted):
            step.zero = self.blocks.pages_to_zero()
        step.tokens = batch.tokens = config.max_num_batched_tokens - self._budget
        if batch.tokens:
            self._last_batch = batch
        return batch

    def update_from_output(self, batch: Batch, step: Step) -> None:
        """Take in the model's output for `batch`, which under async scheduling is a step old."""
        if self._layout.defers_frees:
            self.blocks.release_deferred(batch.step)
        for sequence, row in batch.rows.items():
            sequence.in_flight -= row.tokens
            if sequence.ended or not row.samples:
                continue
            kept = min(1 + row.accepted, sequence.final_length - sequence.known)
            sequence.known += kept
            step.emitted[sequence.request] = kept
            if (self._max_drafts or sequence.placeholders) and sequence not in batch.stale:
                sequence.computed -= 1 + row.drafts - kept
                sequence.placeholders = max(0, sequence.placeholders - 1 - row.drafts)
                self.blocks.cache_blocks(sequence, sequence.computed - sequence.in_flight)
            if sequence.known == sequence.final_length:
                self.finish(sequence)
                step.finished.append(sequence.request)

    def _schedule_running(self, step: Step, batch: Batch) -> None:
        runs, due = self._runs, self._runs.due(self.running)
        while due:
            sequence = due.popleft()
            if sequence in runs.active and runs.cross_boundary(sequence):
                continue
            self._budget += runs.end(sequence)
            tokens = self._tokens_wanted(sequence)
            if tokens > self._budget:
                self._end_runs_behind(sequence, due)
                tokens = min(tokens, self._budget)
            if self._aligned:
                tokens = mamba.split_row(
                    self._config, self._layout, sequence, sequence.computed, tokens
                )
            if tokens > 0 and (
                self.blocks.allocate_slots(sequence, tokens, step)
                or self._make_room(sequence, tokens, due, step, batch)
            ):
                drafts = 0
                if sequence.drafts:
                    ahead = sequence.computed + tokens - sequence.known - sequence.placeholders
                    drafts, sequence.drafts = max(0, ahead), 0
                self._add_row(step, batch, sequence, tokens, drafts, admitted=False)

    def _tokens_wanted(self, sequence: Sequence) -> int:
        request, computed = sequence.request, sequence.computed
        last = request.prompt_length + request.max_tokens
        if sequence.placeholders and computed + 2 - sequence.placeholders >= last:
            return 0
        wanted = sequence.known + sequence.drafts + sequence.placeholders - computed
        return min(wanted, self._row_limit, self._config.max_model_len - 1 - computed)

    def _end_runs_behind(self, sequence: Sequence, due: deque[Sequence]) -> None:
        """Take back the budget of the requests that were admitted later than `sequence`."""
        due.clear()
        due += dropwhile(lambda other: other is not sequence, self.running)
        due.popleft()
        self._budget += sum(map(self._runs.end, due))

    def _make_room(
        self, sequence: Sequence, tokens: int, due: deque[Sequence], step: Step, batch: Batch
    ) -> bool:
        """Preempt until the row fits, or until `sequence` itself has to give way."""
        self._end_runs_behind(sequence, due)
        while True:
            in_order = self._config.policy == "fcfs"
            victim = next(reversed(self.running)) if in_order else max(self.running, key=urgency)
            batch.starved = victim is sequence and self.connector.holds_blocks()
            frees_now = not (self._layout.defers_frees and victim.in_flight)
            if batch.starved or not self._policies.preemption(frees_now):
                due.clear()
                return False
            if victim in due:
                due.remove(victim)
            self._preempt(victim, step, batch)
            if victim is sequence:
                return False
            if self.blocks.allocate_slots(sequence, tokens, step):
                return True

    def _preempt(self, victim: Sequence, step: Step, batch: Batch) -> None:
        request = victim.request
        self._budget += self._runs.end(victim)
        if victim in batch.rows:
            tokens = batch.rows.pop(victim).tokens
            self._budget += tokens
            cached = self._policies.preempted_keys(victim.computed, tokens)
            if cached < victim.computed + tokens:
                self.blocks.cache.forget(victim, cached)
        if victim.in_flight:
            self._last_batch.stale.add(victim)
        del self.running[victim]
        self.blocks.free(victim, self._last_batch.step)
        victim.furthest = max(victim.furthest, victim.computed)
        victim.computed = victim.drafts = victim.placeholders = 0
        self.waiting.push(victim, front=True)
        step.preempted.append(request)
        step.rows = [row for row in step.rows if row.request is not request]
        step.drops = [drop for drop in step.drops if drop.request is not request]
        step.new_blocks = [new for new in step.new_blocks if new.request is not request]

    def _schedule_waiting(self, step: Step, batch: Batch) -> None:
        if self.blocks.is_still_short(self.waiting.head()):
            return
        config, pool = self._config, self.blocks.pool
        all_decoding = all(sequence.sampled for sequence in batch.rows)
        any_running = bool(batch.rows or self._runs.active)
        while self.waiting.size and self._budget and self._seated() < config.max_num_seqs:
            sequence = self.waiting.head()
            hit = self.blocks.cache.lookup(sequence)
            if self.blocks.cache.must_wait(hit):
                return
            watermark = int(config.watermark * config.num_blocks) if self.running else 0
            if upto := self.connector.offer(sequence, hit):
                if self.blocks.load_demand(sequence, hit, upto) + watermark > pool.num_free:
                    return
                self.waiting.pop()
                self.connector.load(sequence, hit, upto, step)
                continue
            may_pad = all_decoding and (any_running or hit.length > 0)
            tokens = self._first_row(sequence, hit.length, may_pad)
            if not tokens:
                return
            if self.blocks.admission_demand(sequence, tokens, hit) + watermark > pool.num_free:
                self.blocks.note_shortage(sequence, hit)
                return
            self.blocks.admit(sequence, tokens, hit, step)
            self.waiting.pop()
            self.start_running(sequence, hit.length)
            drafts = max(0, hit.length + tokens - sequence.known)
            self._add_row(step, batch, sequence, tokens, drafts, admitted=True)

    def _seated(self) -> int:
        return len(self.running) + len(self.connector.loading())

    def _first_row(self, sequence: Sequence, start: int, may_pad: bool) -> int:
        """Return the tokens with which to admit a request, or 0 if it must wait."""
        config = self._config
        tokens, padded = sequence.known - start, self._max_drafts + 1
        pads = may_pad and tokens == 1 and start + padded < config.max_model_len
        if pads:  # Dummy drafts keep a batch of decode rows uniform.
            if padded > self._budget:
                return 0
            tokens = padded
        tokens = min(tokens, self._row_limit)
        if tokens > self._budget and not config.chunked_prefill:
            return 0
        tokens = min(tokens, self._budget)
        if not self._aligned:
            return tokens
        split = mamba.split_row(config, self._layout, sequence, start, tokens)
        return 1 if pads and 0 < split < padded else split

    def _add_row(
        self, step: Step, batch: Batch, sequence: Sequence, tokens: int, drafts: int, admitted: bool
    ) -> None:
        computed = sequence.computed
        samples = computed + tokens >= sequence.known + sequence.placeholders
        batch.rows[sequence] = Row(sequence.request, computed, tokens, drafts, admitted, samples)
        step.rows.append(batch.rows[sequence])
        self._budget -= tokens
