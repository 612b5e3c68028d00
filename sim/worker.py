"""The worker: it turns Steps into Ops."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sim.calibration import Calibration
from sim.core.groups import NULL_BLOCK, Group
from sim.core.ops import Copy, Op, Read, Release, StateRead, StateWrite, Take, Write, Zero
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
    steady: bool = False
    """It had a row without drafts in that step, so a plain row can meet nothing new."""
    state_columns: dict[int, int] = field(default_factory=dict)
    """For each Mamba group, where its last accepted state lies."""


_Span = tuple[_Lane, int, int, int, int]
"""A lane's row: start, stop, where its rejected drafts begin, and how many drafts it has."""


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
        self.calibration = Calibration(layout)
        self.rewinds = 0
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
        if step.grants or step.zero:
            self._grant_all(step)
        for row in step.rows:
            self._note_row(row, now)
        if self._layout.calibrate and step.tokens:
            self._calibrate(now)
        if self._lockstep or step.copies:
            for lane in lanes.values():
                self._rouse(lane, now)
        if step.zero:
            self._send(Zero(now, step.zero))
        for source, destination in step.copies:
            self._send(Copy(now, source, destination))
        if self._due:
            self._send_rows(self._spans_due(step), now, now)
        if step.finished:
            self._retire(step.finished, "finished", now, rows_before=now + 1)
        if step.stalled:
            self._retire([step.stalled[0]], "aborted", now, rows_before=now + 1)

    def _calibrate(self, now: int) -> None:
        if changes := self.calibration.changes():
            for lane in self._lanes.values():
                self._rouse(lane, now)  # Its earlier rows had the old scales.
            self.calibration.apply(changes)

    def _pause(self, lane: _Lane, now: int) -> None:
        self._catch_up(lane, now)
        lane.step, lane.rejected, lane.steady = now + 1, 0, False

    def _rouse(self, lane: _Lane, now: int) -> None:
        self._catch_up(lane, now)
        self._due.setdefault(lane)

    def _catch_up(self, lane: _Lane, before: int) -> None:
        """Send the rows held back from steps before `before`."""
        if before > lane.step:
            start, first_step = lane.position, lane.step
            stop = lane.position = start + before - first_step
            lane.step, lane.rejected = before, 0
            self._send_rows([(lane, start, stop, stop, 0)], first_step, before - 1)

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

    def _start(self, row: Row, lane: _Lane, now: int) -> int:
        # With steps in flight, the scheduler has not yet heard of the last step's rejections.
        unheard = lane.rejected if self._overlapping and lane.step == now else 0
        return max(0, row.computed - unheard)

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
            start, tokens, drafts, accepted = lane.position, 1, 0, 0
            if row := due[lane]:
                start = self._start(row, lane, now)
                tokens, drafts, accepted = row.tokens, row.drafts, row.accepted
            lane.rejected, lane.steady = drafts - accepted, not drafts
            lane.position, lane.step = start + tokens - lane.rejected, now + 1
            spans.append((lane, start, start + tokens, lane.position, drafts))
        due.clear()
        return spans

    def _send_rows(self, spans: list[_Span], first: int, last: int) -> None:
        send = self._send
        for index, (group, granule) in self._groups:
            if group.kind == "mamba":
                if index not in self._layout.unsettled:
                    self._send_states(index, group, spans, first, last)
                continue
            reads_first = group.kind == "ring"
            for reading in (reads_first, not reads_first):
                codecs = (self.calibration.read if reading else self.calibration.written)[index]
                for lane, start, stop, kept, _ in spans:
                    who, table = lane.request, lane.tables[index]
                    if reading:
                        send(
                            Read(first, who, index, table, start, stop, kept, last, codecs, granule)
                        )
                    else:
                        send(Write(first, who, index, table, start, stop, kept, last, codecs))

    def _send_states(
        self, index: int, group: Group, spans: list[_Span], first: int, last: int
    ) -> None:
        size = group.block_size
        for lane, start, stop, kept, _ in spans:
            if start:
                column = lane.state_columns.get(index, (start - 1) // size)
                row = first, lane.request, index, lane.tables[index], start
                self._send(StateRead(*row, stop, kept, last, (), column))
        for lane, start, stop, kept, drafts in spans:
            column, boundary = (stop - 1) // size, kept - kept % size
            row = first, lane.request, index, lane.tables[index], start
            self._send(StateWrite(*row, stop, kept, last, (), column, drafts))
            lane.state_columns[index] = column + kept - (stop - drafts)
            if group.aligned and drafts and boundary >= stop - drafts:
                # An accepted state on a boundary also goes to the block that ends there.
                self._send(StateWrite(*row, boundary, boundary, last, (), boundary // size - 1, 0))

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

    def _drop(self, lane: _Lane, group: int, start: int, stop: int, now: int) -> None:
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
