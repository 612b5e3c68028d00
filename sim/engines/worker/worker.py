"""The worker keeps its own block tables, and turns each Step into events."""

from msgspec.structs import astuple

from sim.caches.groups import NULL_BLOCK, Blocks, Ring
from sim.engines.layout import Layout
from sim.engines.step import Checkpoint, DecodeRows, NewBlocks, Step, Traffic
from sim.engines.worker import dummy_runs
from sim.engines.worker.calibration import Calibration
from sim.engines.worker.forward import Batch, Forward
from sim.engines.worker.state import RequestState
from sim.engines.worker.streams import Streams
from sim.trace import events
from sim.trace.events import COMPUTE, DEVICE, NO_COLUMN, Allocate, Cause, Event, Free
from sim.trace.request import PADDED_ROW, Request


class Worker:
    def __init__(
        self, layout: Layout, overlapping: bool, pool: str = DEVICE, stream: str = COMPUTE
    ) -> None:
        """`overlapping` says that a step is scheduled before the last one's output is known."""
        self.layout, self._overlapping = layout, overlapping
        self._pool, self._stream = pool, stream
        self.calibration = Calibration(layout)
        self._forward = Forward(layout, self.calibration)
        self._streams = Streams(layout, overlapping, pool, stream) if layout.transfers else None
        self._mirrored = [layout.policies.worker_table(group.kind) for group in layout.groups]
        self._all_groups = range(len(layout.groups))
        self._no_tables: list[Blocks | None] = [None] * len(layout.groups)
        self._padded_slot = layout.policies.padded_slot()
        self._states: dict[Request, RequestState] = {}
        self._events: list[Event] = []
        self._last_busy: int | None = None
        self.checkpoints = 0
        self.rewinds = 0
        """It counts the rows that compute tokens over again."""

    def execute(self, step: Step) -> list[Event]:
        now, pool = step.index, self._pool
        told = self._events = []
        if self._last_busy != now - 1:
            self._after_idling(now)
        if step.tokens:
            self._last_busy = now
        for rows in step.decoded:
            self._tell(rows)
        if step.arrived or step.aborted or step.preempted or step.traffic:
            self._update_requests(step)
        if step.rows or step.drops or step.new_blocks or step.evicted:
            self._update_tables(step)
        if step.zero:
            told.append(
                events.Zero(now, pool, self._stream, tuple(step.zero), self.layout.zero_reach)
            )
        for source, destination in step.copies:
            told.append(events.Copy(now, pool, self._stream, pool, (source,), (destination,)))
        if self._streams and step.traffic and step.traffic.issued:
            told += self._streams.issue(step.traffic.issued, now)
        for rows in step.decoding:
            self._tell(rows)
        if step.rows:
            self._run_batch(step)
        if self._streams:
            told += self._streams.end_step(now)
        if step.cached:
            told.append(events.Cache(now, pool, tuple(step.cached)))
        for request in step.finished:
            self._finish(request, Cause.FINISHED, now)
        self._end_step(step)
        return told

    def _after_idling(self, now: int) -> None:
        layout, origin = self.layout, (now, self._pool, self._stream)
        if self._last_busy is None:
            self._last_busy = -2
            self._events += dummy_runs.start_up(layout, self.calibration, origin)
            self._events += self._streams.drain(now) if self._streams else ()
        if layout.worker.dummy_steps:  # An idle rank runs one token, to keep step with its peers.
            dummy = dummy_runs.DUMMY_TOKEN, layout.policies.dummy_slot()
            self._events += dummy_runs.dummy_write(layout, self.calibration, origin, *dummy)

    def _update_requests(self, step: Step) -> None:
        now, told, traffic = step.index, self._events, step.traffic or Traffic()
        told += [events.Arrive(now, self._pool, request) for request in step.arrived]
        told += self._streams.hear(traffic.landed, now) if self._streams else ()
        for request in traffic.failed:
            self._free_tables(request, Cause.FAILED, now)
            told.append(events.Preempt(now, self._pool, request, load_failed=True))
        for request in step.aborted:
            self._finish(request, Cause.ABORTED, now)
        for request in step.preempted:
            self._free_tables(request, Cause.PREEMPTED, now)
            told.append(events.Preempt(now, self._pool, request))
        for request, hit, upto in traffic.reserved:
            self._admit(request, hit, upto - hit, now)

    def _update_tables(self, step: Step) -> None:
        now = step.index
        for row in step.rows:
            if row.admitted:
                self._admit(row.request, row.computed, 0, now)
        for drop in step.drops:
            self._drop(self._states[drop.request], drop.group, drop.start, drop.stop, now)
        if step.evicted:
            self._events.append(events.Evict(now, self._pool, tuple(step.evicted)))
        hits: list[Event] = []
        for new in step.new_blocks:
            self._extend(self._states[new.request], new, hits, now)
        self._events += hits  # A prefix hit may be on a block that is new in this very step.
        for request, _, upto in step.traffic.reserved if step.traffic else ():
            self._states[request].position = upto

    def _admit(self, request: Request, hit: int, loading: int, now: int) -> None:
        held: list[list[int]] = [[] for _ in self._mirrored]
        tables = [table if same else [] for table, same in zip(held, self._mirrored, strict=True)]
        self._states[request] = RequestState(request, held, tables, hit)
        self._events.append(events.Admit(now, self._pool, request, hit, loading))

    def _extend(self, state: RequestState, new: NewBlocks, hits: list[Event], now: int) -> None:
        index, column, blocks = new.group, new.column, tuple(new.blocks)
        held, group = state.held[index], self.layout.groups[index]
        if column == len(held):
            held += blocks
        else:
            held += [NULL_BLOCK] * (column - len(held))
            if any(held[column : column + len(blocks)]):
                self._drop(state, index, column, column + len(blocks), now)
            held[column : column + len(blocks)] = blocks
        if (table := state.tables[index]) is not held:
            table += held[len(table) :]
        found = state.position // group.block_size - column  # A hit lies below the next row.
        if found > 0 and blocks and not isinstance(group, Ring):
            hits.append(Allocate(now, self._pool, new.request, index, column, blocks[:found], True))
            column, blocks = column + found, blocks[found:]
        if blocks:
            self._events.append(Allocate(now, self._pool, new.request, index, column, blocks))

    def _drop(self, state: RequestState, index: int, start: int, stop: int, now: int) -> None:
        held = state.held[index]
        blocks = tuple(held[start:stop])
        held[start:stop] = [NULL_BLOCK] * len(blocks)
        self._events.append(
            Free(now, self._pool, state.request, index, start, blocks, Cause.WINDOW)
        )

    def _run_batch(self, step: Step) -> None:
        now, origin = step.index, (step.index, self._pool, self._stream)
        if self.layout.calibrate and (changes := self.calibration.changes()):
            self.calibration.apply(changes)
        batch: Batch = []
        for row in step.rows:
            state = self._states[row.request]
            # With steps in flight, the scheduler has not yet heard of the last step's rejections.
            unheard = state.rejected if self._overlapping and state.last_step == now - 1 else 0
            start = max(0, row.computed - unheard)
            is_plain = row.tokens == 1 + row.drafts and row.samples and not row.admitted
            if is_plain and step.in_decode_runs is not None and start == state.position:
                kept = (row.accepted,) if row.drafts else ()
                self._tell(
                    DecodeRows(row.request, now, start, 1, row.drafts, kept, self._all_groups)
                )
                continue
            self.rewinds += start < state.position
            state.rejected, state.last_step = row.drafts - row.accepted, now
            state.position = start + row.tokens - state.rejected
            about = start, start + row.tokens, row.drafts, row.accepted, row.samples
            batch.append((state, events.Row(now, self._pool, row.request, *about)))
        if batch:
            self._events += [row for _, row in batch]
            # A CUDA graph is captured for a power of two of rows, so other batches are padded.
            if self._padded_slot >= 0 and len(batch).bit_count() > 1:
                padding = PADDED_ROW, self._padded_slot
                self._events += dummy_runs.dummy_write(
                    self.layout, self.calibration, origin, *padding
                )
            self._events += self._forward.run(origin, batch, step.common_blocks)
        for checkpoint in step.checkpoints:
            self._store(checkpoint, now)

    def _tell(self, rows: DecodeRows) -> None:
        request, step, start, count, drafts, accepted, groups = astuple(rows)
        state, tables = self._states[request], self._no_tables.copy()
        for index in groups:
            tables[index] = tuple(state.tables[index])
        about = step, self._pool, self._stream, request, start, count
        codecs = tuple(self.calibration.written)
        self._events.append(events.DecodeRun(*about, tuple(tables), codecs, drafts, accepted))
        state.position = start + count + sum(accepted)
        state.rejected = drafts - accepted[-1] if accepted else 0
        state.last_step = step + count - 1
        if state.state_columns:
            state.state_columns = {}

    def _store(self, checkpoint: Checkpoint, now: int) -> None:
        """A block outside the request's table is held for this one write."""
        request, index, length, block = checkpoint
        self.checkpoints += 1
        state = request, index, length - 1, length, length, length - 1, (block,), ()
        told: list[Event] = [events.Write(now, self._pool, self._stream, *state)]
        if block not in self._states[request].held[index]:
            place = now, self._pool, request, index, NO_COLUMN, (block,)
            told = [Allocate(*place), *told, Free(*place, Cause.CHECKPOINT)]
        self._events += told

    def _finish(self, request: Request, cause: Cause, now: int) -> None:
        self._free_tables(request, cause, now)
        self._events.append(events.Finish(now, self._pool, request, cause))

    def _free_tables(self, request: Request, cause: Cause, now: int) -> None:
        if state := self._states.pop(request, None):
            for index, blocks in enumerate(state.held):
                self._events.append(Free(now, self._pool, request, index, 0, tuple(blocks), cause))

    def _end_step(self, step: Step) -> None:
        now, pool, told = step.index, self._pool, self._events
        if step.free_queue is not None or step.num_free is not None:
            queue = None if step.free_queue is None else tuple(step.free_queue)
            in_flight = self._overlapping and step.tokens > 0
            # The free queue may date from before a stalled request gave up its blocks.
            if not (step.stalled and step.stalled[0] in self._states):
                told.append(events.FreeQueue(now, pool, queue, step.num_free, in_flight))
        if step.stalled:
            self._free_tables(step.stalled[0], Cause.ABORTED, now)
            told.append(events.Stall(now, pool, *step.stalled))
        if ends := step.free_queue_ends:
            told.append(events.FreeQueueEnds(now, pool, tuple(ends[0]), tuple(ends[1]), ends[2]))
        rows = len(step.rows) + (step.in_decode_runs or 0)
        told.append(events.EndStep(now, pool, step.time_us, rows, step.tokens, step.blocks_in_use))
