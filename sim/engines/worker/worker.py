"""The worker: it turns Steps into Ops."""

from collections.abc import Callable
from dataclasses import replace

from sim.caches.groups import NULL_BLOCK
from sim.engines.layout import Layout
from sim.engines.step import Checkpoint, Grant, Row, Step, Traffic
from sim.engines.worker import chores
from sim.engines.worker.calibration import Calibration
from sim.engines.worker.channels import Channels
from sim.engines.worker.forward import Forward
from sim.engines.worker.lane import Lane, Span
from sim.engines.worker.usage import Shortcuts, Usage
from sim.trace.ops import Copy, Op, Release, StateWrite, Take, Zero
from sim.trace.request import Request
from sim.trace.tokens import ENDLESS


class Worker:
    """Plain decode rows are held back, and sent as one Op when something happens to the request.

    That changes no result while each request keeps to its own pages. From the first step in which
    one does not, every row is sent in its own step.
    """

    def __init__(
        self,
        layout: Layout,
        overlapping: bool,
        send: Callable[[Op], None],
        shortcuts: Shortcuts | None = None,
    ) -> None:
        self._layout = layout
        self._overlapping = overlapping
        self._send = send
        self._lanes: dict[Request, Lane] = {}
        self._usage = shortcuts or Usage(layout.num_blocks, send)
        self._edit = self._usage.send if isinstance(self._usage, Usage) else send
        self._lockstep = not layout.quiet
        self.calibration = Calibration(layout)
        self._forward = Forward(layout, self.calibration, send)
        repeats = layout.quiet and not layout.calibrate
        self._settle = shortcuts.settle if shortcuts and repeats else None
        """It takes rows out of their order, and expects each to be run as the last was."""
        self._only_attends = all(group.is_attention for group in layout.groups)
        self._widths = [
            ENDLESS if group.kind == "ring" else group.block_size for group in layout.groups
        ]
        """For each group, how many positions a column stands for."""
        self._channels = Channels(layout, overlapping, send) if layout.transfers else None
        self._mirrored = [layout.policies.worker_table(group.kind) for group in layout.groups]
        self._last_busy: int | None = None
        self.rewinds = 0
        self._due: dict[Lane, Row | None] = {}
        """Lanes that may not hold back this step's row, with the row if it is explicit.

        Those with an explicit row come last, in the order of the batch.
        """

    def execute(self, step: Step) -> None:
        now, lanes, channels = step.index, self._lanes, self._channels
        if self._last_busy != now - 1:
            self._after_idling(now)
        if step.tokens:
            self._last_busy = now
        if step.traffic:
            self._hear(step.traffic, now)
        if step.aborted or step.preempted or step.paused:
            self._retire(step.aborted, "aborted", now, rows_before=now)
            self._retire(step.preempted, "preempted", now, rows_before=now)
            for request in step.paused:
                self._pause(lanes[request], now)
        for row in step.rows:
            if row.admitted:
                self._open(row.request, row.computed, now)
        for drop in step.drops:
            self._drop(lanes[drop.request], drop.group, drop.start, drop.stop, now)
        if step.grants or step.zero:
            self._grant_all(step)
        if step.traffic:
            for reservation in step.traffic.reserved:
                lanes[reservation.request].position = reservation.upto
        if step.rows:
            self._note_rows(step.rows, now)
        if self._layout.calibrate and step.tokens:
            self._calibrate(now)
        if self._lockstep or step.copies:
            self._rouse_all(now)
        if step.zero:
            self._send(Zero(now, step.zero, self._layout.zero_reach))
        for source, destination in step.copies:
            self._send(Copy(now, source, destination))
        if channels and step.traffic and step.traffic.issued:
            channels.issue(step.traffic.issued, now)
        if self._due:
            self._run_due(step)
        for checkpoint in step.checkpoints:
            self._store(checkpoint, now)
        if channels:
            channels.end_step(now)
        if step.finished:
            self._retire(step.finished, "finished", now, rows_before=now + 1)
        if step.stalled:
            self._retire([step.stalled[0]], "aborted", now, rows_before=now + 1)

    def has_tables(self, request: Request) -> bool:
        return request in self._lanes

    def _after_idling(self, now: int) -> None:
        if self._last_busy is None:
            self._last_busy = -2
            for op in chores.start_up(self._layout, self.calibration, now):
                self._send(op)
            if self._channels:
                self._channels.drain(now)
        if self._layout.worker.dummy_steps:
            for op in chores.dummy_step(self._layout, self.calibration, now):
                self._send(op)

    def _hear(self, traffic: Traffic, now: int) -> None:
        assert self._channels
        self._channels.hear(traffic.landed, now)
        self._retire(traffic.failed, "failed", now, rows_before=now)
        for request in traffic.loaded:
            self._lanes[request].step = now
        for reservation in traffic.reserved:
            self._open(reservation.request, reservation.hit, ENDLESS)

    def _open(self, request: Request, position: int, first_step: int) -> None:
        tables: list[list[int]] = [[] for _ in self._mirrored]
        views = [table if same else [] for table, same in zip(tables, self._mirrored, strict=True)]
        self._lanes[request] = Lane(request, tables, views, position, first_step)

    def _calibrate(self, now: int) -> None:
        if changes := self.calibration.changes():
            self._rouse_all(now)  # The rows held back had the old scales.
            self.calibration.apply(changes)

    def _pause(self, lane: Lane, now: int) -> None:
        self._catch_up(lane, now)
        lane.step, lane.rejected, lane.steady = now + 1, 0, False

    def _fall_in_step(self) -> None:
        self._lockstep, self._settle = True, None

    def _rouse(self, lane: Lane, now: int) -> None:
        if lane not in self._due:
            self._catch_up(lane, now)
            self._due[lane] = None

    def _rouse_all(self, now: int) -> None:
        for lane in self._lanes.values():
            self._rouse(lane, now)
        if not self._lockstep:
            self._due = dict(sorted(self._due.items(), key=lambda entry: entry[1] is not None))

    def _catch_up(self, lane: Lane, before: int) -> None:
        """Send the rows held back from steps before `before`."""
        if before > lane.step:
            start, first_step = lane.position, lane.step
            stop = lane.position = start + before - first_step
            lane.step, lane.rejected = before, 0
            settled = self._settle and self._settle(lane.request, start, stop, first_step)
            if not (settled and self._only_attends):
                spans = [(lane, start, stop, stop, 0)]
                self._forward.run(spans, [] if settled else spans, first_step, before - 1)

    def _note_rows(self, rows: list[Row], now: int) -> None:
        due = self._due
        for row in rows:
            lane = self._lanes[row.request]
            start = self._start(row, lane, now) if lane.rejected else row.computed
            if start != lane.position + now - lane.step:
                self._fall_in_step()  # It jumps, perhaps back into pages that it shares.
                self.rewinds += start < lane.position + now - lane.step
            if lane in due:
                del due[lane]
            elif (
                row.tokens == 1
                and lane.steady
                and start % self._layout.stride
                and not self._lockstep
            ):
                continue
            else:
                self._catch_up(lane, now)
            due[lane] = row

    def _start(self, row: Row, lane: Lane, now: int) -> int:
        # With steps in flight, the scheduler has not yet heard of the last step's rejections.
        unheard = lane.rejected if self._overlapping and lane.step == now else 0
        return max(0, row.computed - unheard)

    def _run_due(self, step: Step) -> None:
        now, due, settle = step.index, self._due, self._settle
        spans: list[Span] = []
        attending: list[Span] = []
        for lane in self._lanes.values() if self._lockstep else due:
            if lane.step > now:
                continue
            start, tokens, drafts, accepted = lane.position, 1, 0, 0
            if row := due[lane]:
                start = self._start(row, lane, now) if lane.rejected else row.computed
                tokens, drafts, accepted = row.tokens, row.drafts, row.accepted
            lane.rejected, lane.steady = drafts - accepted, not drafts
            lane.position, lane.step = start + tokens - lane.rejected, now + 1
            plain = tokens == 1 and not drafts
            settled = plain and settle and settle(lane.request, start, start + 1, now)
            if not (settled and self._only_attends):
                spans.append((lane, start, start + tokens, lane.position, drafts))
                attending += () if settled else spans[-1:]
        due.clear()
        if spans:
            self._forward.common_blocks = step.common_blocks
            self._forward.run(spans, attending, now, now)

    def _store(self, checkpoint: Checkpoint, now: int) -> None:
        """A block outside the request's table is held for this one write."""
        request, group, length, block = checkpoint
        table = self._lanes[request].tables[group]
        detached = block not in table
        if detached:
            request, table = replace(request), [block]
            self._edit(Take(now, request, group, 0, table, False))
        state = length - 1, length, length, now, ()
        self._send(StateWrite(now, request, group, table, *state, table.index(block), 0))
        if detached:
            self._edit(Release(now, request, group, 0, table, "checkpoint"))

    def _grant_all(self, step: Step) -> None:
        """New blocks first: a prefix hit may be on one of them, whatever the order of the rows."""
        now, usage = step.index, self._usage
        hits: list[Take] = []
        unexplained = set(step.zero)
        for grant in step.grants:
            request, group, column, new = grant.request, grant.group, grant.column, grant.blocks
            lane = self._lanes[request]
            if lane not in self._due:
                self._rouse(lane, now)
            table = lane.tables[group]
            if column == len(table) and table is lane.views[group]:
                table += new
            else:
                self._enter(lane, grant, now)
            # A hit lies wholly below the next row.
            if (found := lane.position // self._widths[group] - column) > 0 and new:
                hits.append(Take(now, request, group, column, new[:found], True))
                column, new = column + found, new[found:]
            if new:
                if unexplained:
                    unexplained.difference_update(new)
                self._edit(Take(now, request, group, column, new, False))
        for hit in hits:
            self._rouse_writers(usage.in_use(hit.blocks), now)
            self._edit(hit)
        if usage.clashed or (unexplained and usage.in_use(unexplained)):
            self._fall_in_step()  # A page in use is taken or zeroed.

    def _enter(self, lane: Lane, grant: Grant, now: int) -> None:
        table, view = lane.tables[grant.group], lane.views[grant.group]
        stop = grant.column + len(grant.blocks)
        if grant.column > len(table):
            table += [NULL_BLOCK] * (grant.column - len(table))
        elif any(table[grant.column : stop]):
            self._drop(lane, grant.group, grant.column, stop, now)
        table[grant.column : stop] = grant.blocks
        if view is not table:
            view += table[len(view) :]

    def _rouse_writers(self, shared: set[int], now: int) -> None:
        """Whoever is still filling one of these blocks must write before the newcomer reads."""
        for lane in self._lanes.values() if shared else ():
            for index, table in enumerate(lane.tables):
                column = lane.position // self._widths[index]
                if column < len(table) and table[column] in shared:
                    self._rouse(lane, now)

    def _drop(self, lane: Lane, group: int, start: int, stop: int, now: int) -> None:
        self._rouse(lane, now)
        table = lane.tables[group]
        blocks = table[start:stop]
        table[start:stop] = [NULL_BLOCK] * len(blocks)
        self._edit(Release(now, lane.request, group, start, blocks, "window"))

    def _retire(self, requests: list[Request], cause: str, now: int, rows_before: int) -> None:
        for request in requests:
            if lane := self._lanes.pop(request, None):
                self._catch_up(lane, rows_before)
                for group, table in enumerate(lane.tables):
                    self._edit(Release(now, request, group, 0, table, cause))
