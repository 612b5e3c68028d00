"""The built-in scheduler and the stand-in model, as one Core."""

from sim.caches.groups import FullAttention, SlidingWindow
from sim.config.schema import Scenario
from sim.engines.builtin.blocks import BlockManager
from sim.engines.builtin.cascade import common_blocks
from sim.engines.builtin.decode_runs import DecodeRuns
from sim.engines.builtin.scheduler import Scheduler
from sim.engines.builtin.sequence import Batch, Sequence, by_admission
from sim.engines.core import Derived, Oldest
from sim.engines.layout import Layout
from sim.engines.model import Drafter
from sim.engines.step import Step
from sim.errors import CannotCheck
from sim.trace.request import Request


class BuiltinCore:
    vllm_version: str | None = None

    def __init__(self, scenario: Scenario, layout: Layout, row_by_row: bool = False) -> None:
        _require_simulated(scenario, layout)
        config = self._config = scenario.config
        self.row_by_row = row_by_row
        self._layout, self._drafter = layout, Drafter(scenario)
        blocks = BlockManager(config, layout)
        self._pool, self._runs = blocks.pool, DecodeRuns(config, layout, blocks, self._drafter)
        self.scheduler = Scheduler(config, layout, blocks, self._runs)
        self._sequences: dict[Request, Sequence] = {}
        self._in_flight = Batch(-1)
        self.derived = Derived(
            layout.scheduler_block_size,
            layout.hash_block_size,
            config.lookahead_slots,
            config.hash_lookahead,
            config.eagle_block_drop,
            layout.needs_zeroing,
        )

    def live_requests(self) -> int:
        return len(self._sequences)

    def has_work_in_flight(self) -> bool:
        return bool(self._in_flight.tokens) or self.scheduler.connector.has_traffic()

    def waits_for_others(self) -> bool:
        connector = self.scheduler.connector
        has_work = self.scheduler.running or self.scheduler.waiting.size
        return connector.holds_blocks() or (connector.has_traffic() and not has_work)

    def begin(self, step: Step) -> None:
        self._runs.begin_step(step, self._in_flight, self.row_by_row)

    def add(self, request: Request) -> None:
        self._sequences[request] = self.scheduler.add_request(request)
        self._runs.note_arrival(self._sequences[request])

    def abort(self, request: Request, now: int) -> bool:
        if sequence := self._sequences.pop(request, None):
            self._runs.end(sequence)
            self._runs.note_departure(sequence)
            self.scheduler.finish(sequence)
        return sequence is not None

    def advance(self, step: Step) -> None:
        scheduler, pool, runs = self.scheduler, self._pool, self._runs
        if self._layout.transfers:
            scheduler.connector.before_step(step)
        batch = scheduler.schedule(step)
        step.blocks_in_use = self._config.num_blocks - 1 - pool.num_free
        step.in_decode_runs = len(runs.active) if runs.enabled else None
        if self._layout.worker.cascade and step.rows:
            step.common_blocks = common_blocks(scheduler, self._layout)
        done = self._run_model(batch, step)
        if step.traffic:
            scheduler.connector.after_step(step, batch.rows, done.rows)
        if pool.newly_cached or pool.newly_evicted:
            step.cached, step.evicted = pool.cache_changes()
        at_rest = not (scheduler.running or scheduler.connector.holds_blocks())
        if at_rest and pool.num_free != self._config.num_blocks - 1:
            step.free_queue = pool.free_queue()
        if runs.enabled and batch.rows:
            for sequence, row in list(batch.rows.items()):
                if not sequence.ended and runs.start(sequence, row):
                    del batch.rows[sequence]

    def _run_model(self, batch: Batch, step: Step) -> Batch:
        """Return the batch whose output arrives in this step."""
        drafter, overlapping, done = self._drafter, self._config.async_scheduling, batch
        for row in step.rows:
            if row.drafts:
                row.accepted = drafter.accepted(row, step.index)
        if overlapping:
            done, self._in_flight = self._in_flight, batch
            if len(done.rows) > 1:  # The rows of runs that have just ended came in last.
                done.rows = {one: done.rows[one] for one in sorted(done.rows, key=by_admission)}
        if done.tokens:
            self.scheduler.update_from_output(done, step)
            for request in step.finished:
                self._runs.note_departure(self._sequences.pop(request))
        if self._config.speculative and not overlapping:
            for sequence, row in batch.rows.items():
                if row.samples:
                    sequence.drafts = drafter.proposed(row, step.index)
        return done

    def oldest(self) -> Oldest:
        running = next(iter(self.scheduler.running), None)
        sequence = running or next(iter(self.scheduler.connector.loading()), None)
        sequence = sequence or self.scheduler.waiting.head()
        return Oldest(sequence.request, running is not None, (sequence.known, sequence.furthest))

    def why_not_admitted(self, request: Request) -> str:
        config, blocks, sequence = self._config, self.scheduler.blocks, self._sequences[request]
        if sequence in self.scheduler.connector.loading():
            return "its load has ended, but the scheduler never heard so"
        budget, free = config.max_num_batched_tokens, self._pool.num_free
        hit = blocks.cache.lookup(sequence)
        tokens, what = sequence.known - hit.length, f"its {sequence.known:,} tokens"
        if sequence.furthest:
            what = f"it ran out of blocks and was preempted; computed afresh, {what}"
        padded = tokens == 1 and hit.length > 0 and config.max_drafts > 0
        if padded:
            tokens += config.max_drafts
            what += f" and the {config.max_drafts} drafts that pad its first row"
        demand = blocks.admission_demand(sequence, min(tokens, budget), hit)
        if demand <= free and tokens <= budget:
            return "it fits the pool and the batch, but design.state_chunks gives it an empty row"
        if demand <= free:
            cause = "a padded row is never split" if padded else "chunked_prefill is off"
            return f"{cause}, and its row of {tokens:,} exceeds max_num_batched_tokens = {budget:,}"
        windowed = any(group.window or group.chunk for group in config.groups)
        advice = "; a window holds a whole row, so a lower max_num_batched_tokens may help"
        return (
            f"{what} need {demand:,} blocks, and the idle pool has {free:,} "
            f"(block 0 is the null block){advice if windowed else ''}"
        )

    def free_queue(self) -> list[int]:
        return self._pool.free_queue()

    def free_queue_ends(self, head: int, tail: int) -> tuple[list[int], list[int], int]:
        return self._pool.free_queue_ends(head, tail)


def _require_simulated(scenario: Scenario, layout: Layout) -> None:
    """Refuse to guess at what vLLM does where the built-in scheduler does not follow it."""
    config, groups = scenario.config, layout.groups
    sizes = {group.block_size for group in groups if group.is_cacheable}
    plain_and_alone = len(groups) == 1 and isinstance(groups[0], FullAttention | SlidingWindow)
    if any(group.aligned for group in groups) and len(sizes) > 1:
        what = "config.groups: an align-mode Mamba group among other block sizes"
    elif any(group.checkpoint_alignment for group in groups):
        what = "config.groups: a Mamba group with prefill checkpoints"
    elif config.prefix_caching and config.eagle_block_drop and not plain_and_alone:
        what = (
            "config.speculative.lookahead_hashes: false, unless one full or sliding group is alone,"
        )
    else:
        return
    raise CannotCheck(
        f"{scenario.name}: {what} is beyond the built-in engine",
        "--engine vllm can run it, without --diff",
    )
