"""This module writes a run as Chrome trace events, for ui.perfetto.dev.

Each node is a process, and each stream a track. Only steps have times, so the events of a step
share its time equally.

A step lasts until the next begins, or 1 ms if the workload has no clock. One after which no block
is held lasts no longer than the one before. Beyond 2,000 steps, rows and table edits are left out.
"""

import json
from itertools import count
from pathlib import Path
from typing import NamedTuple, TextIO

from sim.atomic import atomic_text
from sim.findings import Finding
from sim.report.page.narration import Sentence, narrate
from sim.report.page.touches import is_transfer
from sim.report.page.watching import Action, Side, StepWatcher
from sim.trace.events import (
    SCHEDULER,
    Access,
    DecodeRun,
    EndStep,
    Input,
    Load,
    Preempt,
    TableEdit,
    Work,
)
from sim.trace.names import stream_kind

UNTIMED_STEP_US = 1000
"""Listed requests and recordings count in steps, and have no clock."""
DETAILED_STEPS = 2000
"""In a longer run, a step's rows and table edits get no slices of their own."""
_LANDINGS = "landings"
"""A Load is no work on its stream, so it has this track."""


class _Point(NamedTuple):
    """This is a time, in microseconds, on one track. The format gives the fields their names."""

    pid: int
    tid: int
    ts: float


class _Flight(NamedTuple):
    """This is a transfer. Its slice is written once the scheduler has heard it end."""

    copy: Work
    start: _Point
    sentence: Sentence


class _Step(NamedTuple):
    end: EndStep
    start_us: int
    actions: list[Action]
    in_use: int
    """So many blocks are still held after it. Without any, the engine may idle before the next."""


def write_trace(path: Path, side: Side) -> None:
    with atomic_text(path) as file:
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')
        _Tracer(_TraceFile(file), side).write()
        file.write("\n]}\n")


class _TraceFile:
    """It knows the file format, and nothing of a run."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._separator, self._flows = file, "", count(1)
        self._pids: dict[str, int] = {}
        self._tids: dict[tuple[str, str], int] = {}
        self._counters: dict[tuple[int, str], int] = {}

    def point(self, node: str, track: str, time_us: float) -> _Point:
        """A process and a track are named when they are first used."""
        is_new_node, is_new_track = node not in self._pids, (node, track) not in self._tids
        pid = self._pids.setdefault(node, len(self._pids) + 1)
        tid = self._tids.setdefault((node, track), 100 + len(self._tids))
        if is_new_node:
            self._write("M", _Point(pid, tid, 0), "process_name", args={"name": node})
        if is_new_track:
            self._write("M", _Point(pid, tid, 0), "thread_name", args={"name": track})
        return _Point(pid, tid, time_us)

    def slice(self, start: _Point, length_us: float, what: Sentence, **args: object) -> None:
        self._write("X", start, what.text, cat=what.verb, dur=round(length_us, 3), args=args)

    def instant(self, at: _Point, name: str, **args: object) -> None:
        self._write("i", at, name, s="t", args=args)

    def counter(self, at: _Point, name: str, value: int) -> None:
        if self._counters.get((at.pid, name)) != value:
            self._counters[at.pid, name] = value
            self._write("C", at, name, args={"count": value})

    def arrow(self, source: _Point, target: _Point) -> None:
        """Each end binds to the slice around it."""
        flow = {"id": next(self._flows), "cat": "wait"}
        self._write("s", source, "waits for", **flow)
        self._write("f", target, "waits for", bp="e", **flow)

    def _write(self, phase: str, at: _Point, name: str, **more: object) -> None:
        event = {"ph": phase, "pid": at.pid, "tid": at.tid, "name": name, "ts": round(at.ts, 3)}
        self._file.write(f"{self._separator}\n{json.dumps(event | more, separators=(',', ':'))}")
        self._separator = ","


class _Tracer(StepWatcher):
    """A step is written once its pool's next one has ended, which tells how long it took."""

    def __init__(self, file: _TraceFile, side: Side) -> None:
        super().__init__(side, side.outline.last)
        self._file, self._findings = file, side.findings
        self.row_by_row = side.outline.steps <= DETAILED_STEPS
        self._unwritten: dict[str, _Step] = {}
        self._length_us, self._end_us = UNTIMED_STEP_US, 0
        """These are the length of the last step that was written, and the latest end of any."""
        self._flights: dict[int, _Flight] = {}
        self._ends: dict[int, _Point] = {}
        """Both hold work that the scheduler has not heard end, by the `id` of its event."""

    def end_step(self, end: EndStep, actions: list[Action]) -> None:
        start_us = end.time_us if self.outline.has_clock else end.step * UNTIMED_STEP_US
        if last := self._unwritten.get(end.pool):
            length_us = max(1, (start_us - last.start_us) // max(1, end.step - last.end.step))
            may_idle = not last.in_use and self._end_us
            self._write_step(last, min(length_us, self._length_us) if may_idle else length_us)
        self._unwritten[end.pool] = _Step(end, start_us, actions, self.in_use[end.pool])

    def write(self) -> None:
        self.watch()
        for step in self._unwritten.values():
            self._write_step(step, self._length_us)
        for copy, start, sentence in self._flights.values():
            length_us = self._end_us + self._length_us - start.ts
            self._file.slice(start, length_us, sentence, step=copy.step, ended=False)
        for finding in self._findings:
            self._write_finding(finding, 0)

    def _write_step(self, step: _Step, length_us: int) -> None:
        file, end = self._file, step.end
        self._length_us, self._end_us = length_us, max(self._end_us, step.start_us + length_us)
        start = file.point(end.pool, stream_kind(self.pools[end.pool].stream), step.start_us)
        file.slice(start, length_us, Sentence("step", f"step {end.step}"), tokens=end.tokens)
        file.counter(start, "blocks in use", end.blocks_in_use or step.in_use)
        file.counter(start, "batch tokens", end.tokens)
        for event, *_ in step.actions:
            if isinstance(event, Preempt) and not event.load_failed:
                at = file.point(end.pool, SCHEDULER, step.start_us)
                file.instant(at, f"{event.request.id} is preempted", step=end.step)
        self._write_actions(step, length_us)
        for finding in [one for one in self._findings if one.step == end.step]:
            if end.pool in (finding.pool, self.own_pool):
                self._findings.remove(finding)
                self._write_finding(finding, step.start_us + length_us)

    def _write_actions(self, step: _Step, length_us: int) -> None:
        told = [(action, self._sentence(action)) for action in step.actions]
        shares = sum(bool(sentence) and not is_transfer(action.event) for action, sentence in told)
        share, time_us = length_us / max(1, shares), float(step.start_us)
        last_ends: dict[str, _Point] = {}
        for action, sentence in told:
            event = action.event
            stream = event.stream if isinstance(event, Work) else SCHEDULER
            stream = _LANDINGS if isinstance(event, Load) else stream
            if sentence and is_transfer(event):
                self._begin_transfer(step, event, action, sentence)
            elif sentence:
                start = self._file.point(event.pool, stream_kind(stream), time_us + 0.05 * share)
                self._file.slice(start, 0.9 * share, sentence, step=event.step)
                last_ends[stream] = start._replace(ts=time_us + 0.94 * share)
                self._end_transfers(action, step.start_us, start._replace(ts=time_us + share / 2))
                time_us += share
            if (
                self.outline.concurrent
                and stream not in (SCHEDULER, _LANDINGS)
                and stream in last_ends
            ):
                self._ends[id(event)] = last_ends[stream]
            for work in action.ended:
                self._ends.pop(id(work), None)

    def _sentence(self, action: Action) -> Sentence | None:
        is_detail = isinstance(action.event, Access | TableEdit | DecodeRun | Input)
        return narrate(action, self.pools) if self.row_by_row or not is_detail else None

    def _begin_transfer(self, step: _Step, copy: Work, action: Action, sentence: Sentence) -> None:
        """A transfer that waits for nothing starts with its step, beside compute's work."""
        awaited = action.awaited and self._ends.get(id(action.awaited.work))
        start_us = max(step.start_us, awaited.ts if awaited else 0)
        # Slices on one track cannot overlap, but transfers can.
        busy = {flight.start.tid for flight in self._flights.values()}
        tracks = (f"{stream_kind(copy.stream)} {number}" for number in count(1))
        points = (self._file.point(step.end.pool, track, start_us) for track in tracks)
        start = next(point for point in points if point.tid not in busy)
        self._flights[id(copy)] = _Flight(copy, start, sentence)
        if awaited:
            self._file.arrow(awaited, start._replace(ts=start_us + 0.002))

    def _end_transfers(self, action: Action, step_us: int, heard: _Point) -> None:
        for work in action.ended:
            if flight := self._flights.pop(id(work), None):
                start = flight.start
                end_us = step_us if step_us > start.ts else heard.ts
                length_us = end_us - start.ts
                self._file.slice(start, length_us, flight.sentence, step=work.step)
                self._file.arrow(start._replace(ts=end_us - length_us / 100), heard)

    def _write_finding(self, finding: Finding, time_us: float) -> None:
        story = [f"step {event.step}: {event.message}" for event in finding.history]
        at = self._file.point(self.own_pool, "findings", time_us)
        name = f"error[{finding.kind}]: {finding.message}"
        blame = {"source": finding.source} if finding.source else {}
        self._file.instant(at, name, step=finding.step, history=story, **blame)
