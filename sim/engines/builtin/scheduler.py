"""The scheduler: continuous batching with chunked prefill, preemption and drafts."""

from collections import deque
from dataclasses import dataclass, field

from sim.config.schema import Config
from sim.engines.builtin import mamba
from sim.engines.builtin.blocks import BlockManager
from sim.engines.builtin.connector import Connector
from sim.engines.builtin.running import RunningList
from sim.engines.builtin.sequence import Sequence
from sim.engines.builtin.waiting import WaitingQueue, urgency
from sim.engines.layout import Layout
from sim.engines.step import Row, Step
from sim.trace.request import Request


@dataclass(slots=True)
class Batch:
    """The rows of one step, on their way through the model."""

    step: int
    rows: dict[Sequence, Row] = field(default_factory=dict)
    stale: set[Sequence] = field(default_factory=set)
    """Those preempted while their row was in flight."""
    starved: bool = False
    """A running sequence waits for blocks that a transfer holds, so nobody else may take them."""


class Scheduler:
    def __init__(self, config: Config, layout: Layout, doze: bool = True) -> None:
        self.blocks = BlockManager(config, layout)
        self.running = RunningList()
        self.waiting = WaitingQueue(by_priority=config.policy == "priority")
        self.connector = Connector()
        self._config, self._layout, self._policies = config, layout, layout.policies
        self._max_drafts = config.max_drafts
        self._doze = doze and layout.quiet and not (config.max_drafts or config.async_scheduling)
        self._in_order = config.policy == "fcfs"
        self._aligned = any(group.aligned for group in layout.groups)
        self._last_batch = Batch(-1)
        """The newest one that had rows."""
        self._blocked: tuple[object, ...] = ()
        """Everything that the last failed admission depended on."""
        self._budget = 0
        self._row_limit = 0

    def add(self, request: Request) -> Sequence:
        sequence = Sequence.of(request, self._config.max_model_len, self._policies)
        if not self.connector.intercept(sequence):
            self.waiting.push(sequence)
        return sequence

    def end(self, sequence: Sequence, now: int) -> None:
        """Remove a sequence that finished or was aborted, wherever it is."""
        sequence.ended = True
        if sequence in self.running.all:
            self.running.remove(sequence, now)
            self.connector.leave(sequence)
            self.blocks.free(sequence, self._last_batch.step)
        elif not self.connector.withdraw(sequence):
            self.waiting.note_ended()

    def schedule(self, step: Step) -> Batch:
        """Decide one step, and write the decisions into `step`."""
        config = self._config
        batch = Batch(step.index)
        if self._aligned:
            self.blocks.cache.unwritten_states.clear()
        due = deque(self.running.due(step.index))
        self._budget = config.max_num_batched_tokens - len(self.running.dozing)
        self._row_limit = config.max_model_len
        if config.long_prefill_token_threshold and len(self.running.all) + self.waiting.size > 1:
            self._row_limit = config.long_prefill_token_threshold
        if due:
            self._schedule_running(due, step, batch)
        if self.waiting.size and not (step.preempted or batch.starved):
            self._schedule_waiting(step, batch)
        if batch.rows:
            self._launch(batch)
        if self._layout.zeroed and (step.grants or step.preempted):
            step.zero = self.blocks.pages_to_zero()
        step.tokens = config.max_num_batched_tokens - self._budget
        return batch

    def deliver(self, batch: Batch, step: Step) -> None:
        """Take in the model's output for `batch`, which under async scheduling is a step old."""
        if self._layout.defers_frees:
            self.blocks.release_parked(batch.step)
        for sequence, row in batch.rows.items():
            sequence.in_flight -= row.tokens
            if sequence.ended or not row.samples:
                continue
            room = sequence.final_length - sequence.known
            kept = 1 + row.accepted if row.accepted < room else room
            sequence.known += kept
            step.emitted[sequence.request] = kept
            if (self._max_drafts or sequence.placeholders) and sequence not in batch.stale:
                sequence.computed -= 1 + row.drafts - kept
                sequence.placeholders = max(0, sequence.placeholders - 1 - row.drafts)
                self.blocks.cache.store(sequence, sequence.computed - sequence.in_flight)
            if sequence.known == sequence.final_length:
                self.end(sequence, step.index)
                step.finished.append(sequence.request)
            elif self._doze:
                self._put_to_doze(sequence, step.index + 1)

    def _put_to_doze(self, sequence: Sequence, since: int) -> None:
        event, last_row = self.blocks.next_event(sequence), sequence.final_length - 2
        event = event if event < last_row else last_row
        if event > sequence.computed:
            self.running.doze(sequence, since, since + event - sequence.computed)

    def _schedule_running(self, due: deque[Sequence], step: Step, batch: Batch) -> None:
        while due:
            sequence = due.popleft()
            if sequence.alarm == step.index and self._tend(sequence, step):
                continue
            tokens = sequence.known - sequence.computed
            if tokens != 1 or sequence.drafts or sequence.placeholders:
                tokens = self._tokens_wanted(sequence)
            if tokens > self._budget:
                self._wake_behind(sequence, due, step)
                tokens = min(tokens, self._budget)
            if self._aligned:
                start = sequence.computed
                tokens = mamba.split_row(self._config, self._layout, sequence, start, tokens)
            if tokens <= 0:
                step.paused.append(sequence.request)
            elif self.blocks.grow(sequence, tokens, step) or self._make_room(
                sequence, tokens, due, step, batch
            ):
                drafts = 0
                if sequence.drafts:
                    ahead = sequence.computed + tokens - sequence.known - sequence.placeholders
                    drafts, sequence.drafts = max(0, ahead), 0
                self._add_row(step, batch, sequence, tokens, drafts, False)

    def _tend(self, dozer: Sequence, step: Step) -> bool:
        """If a dozer goes on, and nobody can take this step's row from it, that row is delivered
        here and now. Inside a block it stays implicit.
        """
        goes_on = dozer.known + 1 < dozer.final_length and self._budget > 0 and self._in_order
        if not (goes_on and self.blocks.grow(dozer, 1, step)):
            return False
        if not dozer.computed % self._layout.stride:
            step.rows.append(Row(dozer.request, dozer.computed, 1, 0, False, True))
            step.emitted[dozer.request] = 1
        self._budget -= 1
        dozer.computed += 1
        dozer.known += 1
        if dozer.computed % self._layout.stride:
            self._put_to_doze(dozer, step.index + 1)
        else:
            dozer.alarm += 1
        return True

    def _tokens_wanted(self, sequence: Sequence) -> int:
        request, computed = sequence.request, sequence.computed
        last = request.prompt_length + request.max_tokens
        if sequence.placeholders and computed + 2 - sequence.placeholders >= last:
            return 0
        wanted = sequence.known + sequence.drafts + sequence.placeholders - computed
        return min(wanted, self._row_limit, self._config.max_model_len - 1 - computed)

    def _wake_behind(self, sequence: Sequence, due: deque[Sequence], step: Step) -> None:
        """Take back what was set aside for later dozers: `sequence` comes before them."""
        dozing = len(self.running.dozing)
        if dozing:
            due.clear()
            due += self.running.wake_behind(sequence, step.index)
            self._budget += dozing - len(self.running.dozing)

    def _make_room(
        self, sequence: Sequence, tokens: int, due: deque[Sequence], step: Step, batch: Batch
    ) -> bool:
        """Preempt until the row fits, or until `sequence` itself has to give way."""
        self._wake_behind(sequence, due, step)
        while True:
            running = self.running.all
            victim = next(reversed(running)) if self._in_order else max(running, key=urgency)
            batch.starved = victim is sequence and self.connector.holds_blocks()
            frees_now = not (self._layout.defers_frees and victim.in_flight)
            if batch.starved or not self._policies.preemption(frees_now):
                step.paused += [waiter.request for waiter in (sequence, *due)]
                due.clear()
                return False
            if victim in due:
                due.remove(victim)
            self._preempt(victim, step, batch)
            if victim is sequence:
                return False
            if self.blocks.grow(sequence, tokens, step):
                return True

    def _preempt(self, victim: Sequence, step: Step, batch: Batch) -> None:
        request = victim.request
        if victim in batch.rows:
            tokens = batch.rows.pop(victim).tokens
            self._budget += tokens
            cached = self._policies.preempted_keys(victim.computed, tokens)
            if cached < victim.computed + tokens:
                self.blocks.cache.forget(victim, cached)
        elif victim in self.running.dozing:
            self._budget += 1
        if victim.in_flight:
            self._last_batch.stale.add(victim)
        self.running.remove(victim, step.index)
        self.blocks.free(victim, self._last_batch.step)
        victim.furthest = max(victim.furthest, victim.computed)
        victim.computed = victim.drafts = victim.placeholders = 0
        self.waiting.push(victim, front=True)
        step.preempted.append(request)
        step.paused = [other for other in step.paused if other is not request]
        step.rows = [row for row in step.rows if row.request is not request]
        step.drops = [drop for drop in step.drops if drop.request is not request]
        step.grants = [grant for grant in step.grants if grant.request is not request]

    def _schedule_waiting(self, step: Step, batch: Batch) -> None:
        if self.blocks.is_still_short(self.waiting.head()):
            return
        config, pool = self._config, self.blocks.pool
        all_decoding = all(sequence.sampled for sequence in batch.rows)
        any_running = bool(batch.rows)
        while self.waiting.size and self._budget and self._seated() < config.max_num_seqs:
            sequence = self.waiting.head()
            room = pool.version, self._budget, self._row_limit, len(self.running.all)
            attempt = sequence, sequence.known, room, all_decoding, any_running
            if attempt == self._blocked:
                return
            self._blocked = attempt
            hit = self.blocks.cache.lookup(sequence)
            if self.blocks.cache.must_wait(hit):
                self._blocked = ()
                return
            watermark = int(config.watermark * config.num_blocks) if self.running.all else 0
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
            self.running.append(sequence)
            sequence.computed = hit.length
            drafts = max(0, hit.length + tokens - sequence.known)
            self._add_row(step, batch, sequence, tokens, drafts, admitted=True)

    def _seated(self) -> int:
        return len(self.running.all) + len(self.connector.loading())

    def _first_row(self, sequence: Sequence, start: int, may_pad: bool) -> int:
        """The tokens with which to admit a sequence, or 0 if it must wait."""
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

    def _launch(self, batch: Batch) -> None:
        for sequence, row in batch.rows.items():
            sequence.computed += row.tokens
            sequence.in_flight += row.tokens
            sequence.sampled = row.samples
            if row.samples and self._config.async_scheduling:
                sequence.placeholders += 1 + row.drafts
                sequence.drafts = self._max_drafts
        self._last_batch = batch
