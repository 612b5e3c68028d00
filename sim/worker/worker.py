"""The worker: it turns Steps into Ops."""

from collections.abc import Callable, Iterable

from sim.core.groups import NULL_BLOCK
from sim.core.ops import Copy, Op, Release, Take, Zero
from sim.core.request import Request
from sim.core.step import Grant, Row, Step, Traffic
from sim.core.tokens import ENDLESS
from sim.layout import Layout
from sim.worker import chores
from sim.worker.calibration import Calibration
from sim.worker.channels import Channels
from sim.worker.forward import Forward
from sim.worker.lane import Lane, Span


class Worker:
    """Plain decode rows are held back, and sent as one Op when something happens to the request.

    That changes no result while each request keeps to its own pages. From the first step in which
    one does not, every row is sent in its own step.
    """

    def __init__(self, layout: Layout, overlapping: bool, send: Callable[[Op], None]) -> None:
        self._layout = layout
        self._overlapping = overlapping
        self._send = send
        self._lanes: dict[Request, Lane] = {}
        self._users = [0] * layout.num_blocks
        self._lockstep = not layout.quiet
        self.calibration = Calibration(layout)
        self._forward = Forward(layout, self.calibration, send)
        self._channels = Channels(layout, overlapping, send) if layout.transfers else None
        self._mirrored = [layout.policies.worker_table(group.kind) for group in layout.groups]
        self._last_busy: int | None = None
        self.rewinds = 0
        self._due: dict[Lane, Row | None] = {}
        """Lanes that may not hold back this step's row, with the row if it is explicit."""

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
        for reservation in step.traffic.reserved if step.traffic else ():
            lanes[reservation.request].position = reservation.upto
        for row in step.rows:
            self._note_row(row, now)
        if self._layout.calibrate and step.tokens:
            self._calibrate(now)
        if self._lockstep or step.copies:
            for lane in lanes.values():
                self._rouse(lane, now)
        if step.zero:
            self._send(Zero(now, step.zero, self._layout.zero_reach))
        for source, destination in step.copies:
            self._send(Copy(now, source, destination))
        if channels and step.traffic and step.traffic.issued:
            channels.issue(step.traffic.issued, now)
        if self._due:
            self._forward.common_blocks = step.common_blocks
            self._forward.run(self._spans_due(step), now, now)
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
            for lane in self._lanes.values():
                self._rouse(lane, now)  # Its earlier rows had the old scales.
            self.calibration.apply(changes)

    def _pause(self, lane: Lane, now: int) -> None:
        self._catch_up(lane, now)
        lane.step, lane.rejected, lane.steady = now + 1, 0, False

    def _rouse(self, lane: Lane, now: int) -> None:
        self._catch_up(lane, now)
        self._due.setdefault(lane)

    def _catch_up(self, lane: Lane, before: int) -> None:
        """Send the rows held back from steps before `before`."""
        if before > lane.step:
            start, first_step = lane.position, lane.step
            stop = lane.position = start + before - first_step
            lane.step, lane.rejected = before, 0
            self._forward.run([(lane, start, stop, stop, 0)], first_step, before - 1)

    def _note_row(self, row: Row, now: int) -> None:
        lane = self._lanes[row.request]
        start = self._start(row, lane, now)
        if start != lane.position + now - lane.step:
            self._lockstep = True  # It jumps, perhaps back into pages that it shares.
            self.rewinds += start < lane.position + now - lane.step
        plain = row.tokens == 1 and lane.steady and start % self._layout.stride
        if not plain or self._lockstep or lane in self._due:
            self._catch_up(lane, now)
            self._due[lane] = row

    def _start(self, row: Row, lane: Lane, now: int) -> int:
        # With steps in flight, the scheduler has not yet heard of the last step's rejections.
        unheard = lane.rejected if self._overlapping and lane.step == now else 0
        return max(0, row.computed - unheard)

    def _spans_due(self, step: Step) -> list[Span]:
        now, due = step.index, self._due
        order: Iterable[Lane] = due
        if self._lockstep:
            order = self._lanes.values()
        elif len(due) > 1:
            order = [lane for lane in due if not due[lane]]
            order += [self._lanes[row.request] for row in step.rows]
        spans = []
        for lane in order:
            if lane not in due or lane.step > now:
                continue
            start, tokens, drafts, accepted = lane.position, 1, 0, 0
            if row := due[lane]:
                start = self._start(row, lane, now)
                tokens, drafts, accepted = row.tokens, row.drafts, row.accepted
            lane.rejected, lane.steady = drafts - accepted, not drafts
            lane.position, lane.step = start + tokens - lane.rejected, now + 1
            spans.append((lane, start, start + tokens, lane.position, drafts))
        due.clear()
        return spans

    def _grant_all(self, step: Step) -> None:
        """New blocks first: a prefix hit may be on one of them, whatever the order of the rows."""
        now, users = step.index, self._users
        hits: list[Take] = []
        unexplained = set(step.zero)
        for grant in step.grants:
            found = self._enter(grant, now)
            request, group, column = grant.request, grant.group, grant.column
            if found:
                hits.append(Take(now, request, group, column, grant.blocks[:found], hit=True))
            if new := grant.blocks[found:]:
                for block in filter(None, new):
                    if users[block]:
                        self._lockstep = True
                    users[block] += 1
                if unexplained:
                    unexplained.difference_update(new)
                self._send(Take(now, request, group, column + found, new, hit=False))
        for hit in hits:
            self._rouse_writers(set(filter(users.__getitem__, hit.blocks)), now)
            for block in filter(None, hit.blocks):
                users[block] += 1
            self._send(hit)
        if unexplained and any(users[block] for block in unexplained):
            self._lockstep = True  # A page in use is zeroed.

    def _enter(self, grant: Grant, now: int) -> int:
        """Edit the table. Returns how many of the blocks are a hit: wholly below the next row."""
        lane, group = self._lanes[grant.request], self._layout.groups[grant.group]
        table, stop = lane.tables[grant.group], grant.column + len(grant.blocks)
        self._rouse(lane, now)
        if grant.column > len(table):
            table += [NULL_BLOCK] * (grant.column - len(table))
        elif any(table[grant.column : stop]):
            self._drop(lane, grant.group, grant.column, stop, now)
        table[grant.column : stop] = grant.blocks
        if (view := lane.views[grant.group]) is not table:
            view += table[len(view) :]
        if group.kind == "ring":
            return 0
        return max(0, min(stop, lane.position // group.block_size) - grant.column)

    def _rouse_writers(self, shared: set[int], now: int) -> None:
        """Whoever is still filling one of these blocks must write before the newcomer reads."""
        for lane in self._lanes.values() if shared else ():
            for group, table in zip(self._layout.groups, lane.tables, strict=True):
                column = 0 if group.kind == "ring" else lane.position // group.block_size
                if column < len(table) and table[column] in shared:
                    self._rouse(lane, now)

    def _drop(self, lane: Lane, group: int, start: int, stop: int, now: int) -> None:
        self._rouse(lane, now)
        table = lane.tables[group]
        blocks = table[start:stop]
        table[start:stop] = [NULL_BLOCK] * len(blocks)
        self._release(Release(now, lane.request, group, start, blocks, "window"))

    def _retire(self, requests: list[Request], cause: str, now: int, rows_before: int) -> None:
        for request in requests:
            if lane := self._lanes.pop(request, None):
                self._catch_up(lane, rows_before)
                for group, table in enumerate(lane.tables):
                    self._release(Release(now, request, group, 0, table, cause))

    def _release(self, release: Release) -> None:
        users = self._users
        for block in filter(None, release.blocks):
            users[block] -= 1
        self._send(release)
