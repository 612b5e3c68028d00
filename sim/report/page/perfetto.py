"""A run as Chrome trace events, for ui.perfetto.dev: a process a node, and a track a channel.

The simulator times steps and transfers, not Ops. So the Ops of a step share its time equally.
"""

import json
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import NamedTuple, TextIO

from sim.atomic import atomic_text
from sim.engines.model import step_cost_us
from sim.engines.step import Step
from sim.findings import Finding
from sim.report.page.document import Side
from sim.report.page.framing import pool_of
from sim.report.page.lanes import lane_of
from sim.report.page.narration import Sentence, narrate
from sim.report.page.takes import Cut, Json, retake
from sim.search.runner import PoolView
from sim.trace.ops import COMPUTE, DEVICE, SCHEDULER, Access, Mark, Op, TableEdit, Transfer

UNTIMED_STEP_US = 1000
"""Listed requests and recordings count in steps, and have no clock."""
DETAILED_STEPS = 2000
"""In a longer run, a step's rows and table edits get no slices of their own."""


class _Track(NamedTuple):
    pid: int
    tid: int


class _Point(NamedTuple):
    track: _Track
    time_us: float


class _Flight(NamedTuple):
    """A transfer. It is written once the scheduler has heard it end."""

    start: _Point
    sentence: Sentence


def write_trace(path: Path, side: Side) -> None:
    with atomic_text(path) as file:
        tracer = _Tracer(_Events(file), side)
        if side.survey.steps:
            retake(side.replay, tracer)
        tracer.close()


class _Events:
    """The file format."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._tracks: dict[tuple[str, str], _Track] = {}
        self._pids: dict[str, int] = {}
        self._counters: dict[tuple[int, str], int] = {}
        self._flows = count(1)
        self._separator = ""
        file.write('{"displayTimeUnit": "ms", "traceEvents": [')

    def close(self) -> None:
        self._file.write("\n]}\n")

    def track(self, node: str, name: str) -> _Track:
        if (node, name) not in self._tracks:
            is_new = node not in self._pids
            pid = self._pids.setdefault(node, len(self._pids) + 1)
            track = self._tracks[node, name] = _Track(pid, 100 + len(self._tracks))
            if is_new:
                self._write("M", _Point(track, 0), "process_name", args={"name": node})
            self._write("M", _Point(track, 0), "thread_name", args={"name": name})
        return self._tracks[node, name]

    def slice(self, start: _Point, length_us: float, sentence: Sentence, args: Json) -> None:
        self._write("X", start, sentence[1], cat=sentence[0], dur=round(length_us, 3), args=args)

    def instant(self, at: _Point, name: str, args: Json) -> None:
        self._write("i", at, name, s="t", args=args)

    def counter(self, at: _Point, name: str, value: int) -> None:
        if self._counters.get((at.track.pid, name)) != value:
            self._counters[at.track.pid, name] = value
            self._write("C", at, name, args={"count": value})

    def arrow(self, source: _Point, target: _Point) -> None:
        """Each end binds to the slice around it."""
        flow = {"id": next(self._flows), "cat": "wait"}
        self._write("s", source, "waits for", **flow)
        self._write("f", target, "waits for", bp="e", **flow)

    def _write(self, phase: str, at: _Point, name: str, **more: object) -> None:
        event = {
            "ph": phase,
            **at.track._asdict(),
            "name": name,
            "ts": round(at.time_us, 3),
            **more,
        }
        self._file.write(f"{self._separator}\n{json.dumps(event, separators=(',', ':'))}")
        self._separator = ","


class _Tracer:
    def __init__(self, events: _Events, side: Side) -> None:
        self._events = events
        self._survey = side.survey
        self._step_us = side.step_us
        self._findings = list(side.result.findings)
        self._pools: Mapping[str, PoolView] = {}
        self._ops: list[tuple[Op, Sentence | None]] = []
        self._flights: dict[Op, _Flight] = {}
        self._last_work: dict[str, _Point] = {}
        self._steps_seen = 0
        self.lockstep = side.survey.steps <= DETAILED_STEPS

    def start(self, pools: Mapping[str, PoolView]) -> None:
        self._pools = pools

    def op(self, pool: str, op: Op) -> None:
        if self.lockstep or not isinstance(op, Access | TableEdit):
            self._ops.append((op, narrate(op, pool, self._pools)))

    def step(self, step: Step) -> None:
        now = step.index * UNTIMED_STEP_US if self._step_us == 1 else step.time_us
        self._write_step(step, now, self._length_us(step))
        self._ops.clear()
        self._steps_seen += 1
        if self._steps_seen == self._survey.steps:
            raise Cut

    def close(self) -> None:
        for op, (start, sentence) in self._flights.items():
            assert isinstance(op, Transfer)
            length_us = max(1, op.last_step - op.step) * self._length_us(Step(op.step))
            self._events.slice(start, length_us, sentence, {"step": op.step, "ended": False})
        for finding in self._findings:
            self._write_finding(finding, 0)
        self._events.close()

    def _length_us(self, step: Step) -> int:
        if self._step_us == 1:
            return UNTIMED_STEP_US
        return self._step_us or step_cost_us(step.tokens)

    def _write_step(self, step: Step, start_us: int, length_us: int) -> None:
        events = self._events
        start = _Point(events.track(step.pool, COMPUTE), start_us)
        events.slice(start, length_us, ("step", f"step {step.index}"), {"tokens": step.tokens})
        events.counter(start, "blocks in use", step.blocks_in_use)
        events.counter(start, "batch tokens", step.tokens)
        for request in step.preempted:
            at = start._replace(track=events.track(step.pool, SCHEDULER))
            events.instant(at, f"{request.id} is preempted", {"step": step.index})
        shares = sum(bool(told) and not isinstance(op, Transfer) for op, told in self._ops)
        share, time_us = length_us / max(1, shares), float(start_us)
        marks: dict[Op, _Point | None] = {}
        for op, sentence in self._ops:
            if sentence and isinstance(op, Transfer):
                awaited = next(filter(None, map(marks.get, op.waits_for)), None)
                self._take_off(step.pool, op, sentence, start_us, awaited)
            elif sentence:
                self._write_op(step.pool, op, sentence, time_us + 0.05 * share, 0.9 * share)
                if op.channel == SCHEDULER:
                    heard = _Point(events.track(step.pool, SCHEDULER), time_us + share / 2)
                    self._land(op, start_us, heard)
                time_us += share
            elif isinstance(op, Mark):
                marks[op] = self._last_work.get(step.pool)
        for finding in [one for one in self._findings if one.step == step.index]:
            if step.pool in (pool_of(finding), DEVICE):
                self._findings.remove(finding)
                self._write_finding(finding, start_us + length_us)

    def _write_op(
        self, node: str, op: Op, sentence: Sentence, start_us: float, length_us: float
    ) -> None:
        lane = SCHEDULER if isinstance(op, TableEdit) else lane_of(op)
        track = self._events.track(node, lane)
        self._events.slice(_Point(track, start_us), length_us, sentence, {"step": op.step})
        if lane == COMPUTE:
            self._last_work[node] = _Point(track, start_us + 0.99 * length_us)

    def _take_off(
        self, node: str, op: Transfer, sentence: Sentence, step_us: int, awaited: _Point | None
    ) -> None:
        """A transfer that waits for nothing starts with its step, beside compute's work."""
        start_us = max(step_us, awaited.time_us if awaited else 0)
        start = _Point(self._free_track(node, lane_of(op)), start_us)
        self._flights[op] = _Flight(start, sentence)
        if awaited:
            self._events.arrow(awaited, start._replace(time_us=start_us + 0.002))

    def _land(self, hearing: Op, step_us: int, heard: _Point) -> None:
        for op in hearing.waits_for:
            if flight := self._flights.pop(op, None):
                length_us = step_us - flight.start.time_us
                self._events.slice(flight.start, length_us, flight.sentence, {"step": op.step})
                self._events.arrow(flight.start._replace(time_us=step_us - length_us / 100), heard)

    def _free_track(self, node: str, lane: str) -> _Track:
        """Slices on one track cannot overlap, but transfers can."""
        taken = {flight.start.track for flight in self._flights.values()}
        tracks = (self._events.track(node, f"{lane} {number}") for number in count(1))
        return next(track for track in tracks if track not in taken)

    def _write_finding(self, finding: Finding, time_us: float) -> None:
        story = [f"step {event.step}: {event.message}" for event in finding.history]
        at = _Point(self._events.track(DEVICE, "findings"), time_us)
        name = f"error[{finding.kind}]: {finding.message}"
        self._events.instant(at, name, {"step": finding.step, "history": story})
