"""The worker: it turns Steps into Ops."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from sim.core.groups import NULL_BLOCK
from sim.core.ops import Op, Read, Release, Take, Write, Zero
from sim.core.request import Request
from sim.core.step import Grant, Row, Step
from sim.layout import Layout


@dataclass(slots=True, eq=False)
class _Lane:
    """A running request, as far as its Ops have been sent."""

    request: Request
    tables: list[list[int]]
    position: int
    """Where its next row starts."""
    step: int
    """The earliest step of its next row."""
    rejected: int = 0
    """Drafts of its row in the step before `step`."""
    paused: bool = False


_Span = tuple[_Lane, int, int, int]
"""A lane's row: start, stop, and where its rejected drafts begin."""


class Worker:
    """Plain decode rows are held back, and sent as one Op when something happens to the request.

    That changes no result while each request keeps to its own pages. From the first step in which
    one does not, every row is sent in its own step.
    """

    def __init__(self, layout: Layout, overlapping: bool, send: Callable[[Op], None]) -> None:
        self._layout = layout
        self._groups = list(enumerate(zip(layout.groups, layout.granules, strict=True)))
        self._overlapping = overlapping
        self._send = send
        self._lanes: dict[Request, _Lane] = {}
        self._users = [0] * layout.num_blocks
        self._lockstep = False
        self._due: dict[_Lane, Row | None] = {}
        """Lanes that may not hold back this step's row, with the row if it is explicit."""

    def execute(self, step: Step) -> None:
        now, lanes = step.index, self._lanes
        if step.aborted or step.preempted or step.paused:
            self._retire(step.aborted, "aborted", now, rows_before=now)
            self._retire(step.preempted, "preempted", now, rows_before=now)
            for request in step.paused:
                self._pause(lanes[request], now)
        for row in step.rows:
            if row.admitted:
                tables: list[list[int]] = [[] for _ in self._groups]
                lanes[row.request] = _Lane(row.request, tables, row.computed, now)
        for drop in step.drops:
            self._drop(lanes[drop.request], drop.group, drop.start, drop.stop, now)
        for grant in step.grants:
            self._grant(grant, step)
        if step.zero:
            self._check_zeroed_are_new(step)
        for row in step.rows:
            self._note_row(row, now)
        if self._lockstep:
            for lane in lanes.values():
                self._rouse(lane, now)
        if step.zero:
            self._send(Zero(now, step.zero))
        if self._due:
            self._send_rows(self._spans_due(step), now, now)
        if step.finished:
            self._retire(step.finished, "finished", now, rows_before=now + 1)

    def _pause(self, lane: _Lane, now: int) -> None:
        self._catch_up(lane, now)
        lane.step, lane.rejected, lane.paused = now + 1, 0, True

    def _rouse(self, lane: _Lane, now: int) -> None:
        self._catch_up(lane, now)
        self._due.setdefault(lane)

    def _catch_up(self, lane: _Lane, before: int) -> None:
        """Send the rows held back from steps before `before`."""
        if before > lane.step:
            start, first_step = lane.position, lane.step
            stop = lane.position = start + before - first_step
            lane.step, lane.rejected = before, 0
            self._send_rows([(lane, start, stop, stop)], first_step, before - 1)

    def _note_row(self, row: Row, now: int) -> None:
        lane = self._lanes[row.request]
        start = self._start(row, lane, now)
        if start != lane.position + now - lane.step:
            self._lockstep = True  # It jumps, perhaps back into pages that it shares.
        plain = (
            row.tokens == 1 and not (row.admitted or lane.paused) and start % self._layout.stride
        )
        if not plain or self._lockstep or lane in self._due:
            self._catch_up(lane, now)
            self._due[lane], lane.paused = row, False

    def _start(self, row: Row, lane: _Lane, now: int) -> int:
        # With steps in flight, the scheduler has not yet heard of the last step's rejections.
        unheard = lane.rejected if self._overlapping and lane.step == now else 0
        return row.computed - unheard

    def _spans_due(self, step: Step) -> list[_Span]:
        now, due = step.index, self._due
        order: Iterable[_Lane] = due
        if self._lockstep:
            order = self._lanes.values()
        elif len(due) > 1:
            order = [lane for lane in due if not due[lane]]
            order += [self._lanes[row.request] for row in step.rows]
        spans = []
        for lane in order:
            if lane not in due or lane.step > now:
                continue
            if row := due[lane]:
                start = self._start(row, lane, now)
                stop, lane.rejected = start + row.tokens, row.drafts - row.accepted
            else:
                start, stop, lane.rejected = lane.position, lane.position + 1, 0
            lane.position, lane.step = stop - lane.rejected, now + 1
            spans.append((lane, start, stop, lane.position))
        due.clear()
        return spans

    def _send_rows(self, spans: list[_Span], first: int, last: int) -> None:
        send = self._send
        for index, (group, granule) in self._groups:
            reads_first = group.kind == "ring"
            for reading in (reads_first, not reads_first):
                for lane, start, stop, kept in spans:
                    request, table = lane.request, lane.tables[index]
                    if reading:
                        send(Read(first, request, index, table, start, stop, kept, last, granule))
                    else:
                        send(Write(first, request, index, table, start, stop, kept, last))

    def _grant(self, grant: Grant, step: Step) -> None:
        now, lane, users = step.index, self._lanes[grant.request], self._users
        group, table = self._layout.groups[grant.group], lane.tables[grant.group]
        self._rouse(lane, now)
        if grant.column < len(table):
            self._drop(lane, grant.group, grant.column, grant.column + len(grant.blocks), now)
        table += [NULL_BLOCK] * (grant.column - len(table))
        table[grant.column : grant.column + len(grant.blocks)] = grant.blocks
        # Columns that lie wholly below the next row are never written: they are a prefix hit.
        hits = 0 if group.kind == "ring" else lane.position // group.block_size - grant.column
        new = grant.blocks
        if hits > 0:
            found, new = new[:hits], new[hits:]
            self._rouse_writers(set(filter(users.__getitem__, found)), now)
            for block in filter(None, found):
                users[block] += 1
            self._send(Take(now, grant.request, grant.group, grant.column, found, hit=True))
        if new:
            for block in filter(None, new):
                if users[block]:
                    self._lockstep = True
                users[block] += 1
            column = grant.column + max(0, hits)
            self._send(Take(now, grant.request, grant.group, column, new, hit=False))

    def _rouse_writers(self, shared: set[int], now: int) -> None:
        """Whoever is still filling one of these blocks must write before the newcomer reads."""
        for lane in self._lanes.values() if shared else ():
            for group, table in zip(self._layout.groups, lane.tables, strict=True):
                column = 0 if group.kind == "ring" else lane.position // group.block_size
                if column < len(table) and table[column] in shared:
                    self._rouse(lane, now)

    def _check_zeroed_are_new(self, step: Step) -> None:
        others = set(step.zero)
        for grant in step.grants:
            size = self._layout.groups[grant.group].block_size
            hits = self._lanes[grant.request].position // size - grant.column
            others.difference_update(grant.blocks[max(0, hits) :])
        self._lockstep |= any(self._users[block] for block in others)

    def _drop(self, lane: _Lane, group: int, start: int, stop: int, now: int) -> None:
        self._rouse(lane, now)
        blocks = lane.tables[group][start:stop]
        lane.tables[group][start:stop] = [NULL_BLOCK] * len(blocks)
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
