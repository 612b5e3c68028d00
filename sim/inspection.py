"""An inspection: Steps from anywhere go through the worker, and its Ops to the judges."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from sim.core.codecs import DEFAULT_RANGE
from sim.core.findings import Finding
from sim.core.formats import FORMATS
from sim.core.groups import Group
from sim.core.ops import Op, Read
from sim.core.result import GroupLayout, Result
from sim.core.step import Step
from sim.crosscheck.device import Target
from sim.layout import Layout
from sim.layout.formats import Storage
from sim.sanitizer.census import take_census
from sim.sanitizer.sanitizer import Sanitizer, check_geometry
from sim.sanitizer.story import tell
from sim.scenario.schema import Scenario
from sim.tally import Source, Tally
from sim.worker import Worker

if TYPE_CHECKING:
    from sim.crosscheck.recorder import Recorder

MAX_FINDINGS = 1000

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and its total."""


class Inspection:
    def __init__(
        self,
        scenario: Scenario,
        layout: Layout,
        source: Source,
        target: Target | None,
        progress: Progress | None,
        knows_limits: bool = True,
    ) -> None:
        """A recording need not state the batch's limits, so an audit does not know them."""
        if progress is not None and not callable(progress):
            raise TypeError("progress must be a function of (stage, done, total), or None")
        self._scenario = scenario
        self._layout = layout
        self._source = source
        self._progress = progress or (lambda stage, done, total: None)
        self._sanitizer = Sanitizer(layout.groups, layout.num_blocks)
        self._worker = Worker(layout, scenario.config.async_scheduling, self._observe)
        self._tally = Tally(scenario.config, source)
        self._recorder: Recorder | None = None
        if target:
            from sim.crosscheck import recorder  # It imports torch, which a plain run spares.

            self._recorder = recorder.Recorder(
                layout.groups, layout.num_blocks, target, scenario.seed
            )
        self._findings = check_geometry(layout.groups)
        self._reported: set[tuple[str, int, int]] = set()
        self._omitted = 0
        self._books_are_wrong = False
        config = scenario.config
        self._surely_fits = min(config.max_num_seqs, config.max_num_batched_tokens)
        """A batch of no more tokens than this needs no look."""
        self._checks_limits = knows_limits
        self.faults = 0
        """Every faulty Op, reported or not."""
        self.not_checked: list[str] = []

    def replay(self, steps: Iterable[Step], keep_going: bool) -> bool:
        """Returns whether it went on to the end."""
        if self._findings:
            self.not_checked.append("every request: the run stopped at start-up")
            return False
        for step in steps:
            self._execute(step)
            if self._findings and not keep_going:
                if self._tally.requests_done < self._source.total:
                    self.not_checked.append(f"steps after {step.index}: --keep-going runs them")
                return False
            if step.finished or step.aborted:
                self._progress("requests", self._tally.requests_done, self._source.total)
        if not self._source.total:
            self.not_checked.append("everything but start-up: the scenario has no requests")
        return True

    def conclude(self, result: Result) -> Result:
        verdict = None
        if self._recorder:
            from sim.crosscheck.verdict import judge

            verdict = judge(self._recorder, self._layout.granules, self._findings, self._progress)
        return replace(
            result,
            status="findings" if self._findings else "clean",
            groups=tuple(map(_describe, self._layout.groups, self._layout.storage)),
            findings=tuple(self._findings),
            stats=self._tally.stats(self._sanitizer, self._omitted, self._worker.calibration.count),
            paths=self._tally.paths(self._sanitizer),
            not_checked=(*self.not_checked, *self._blind_spots()),
            cross_check=verdict,
        )

    def _execute(self, step: Step) -> None:
        self._worker.execute(step)
        self._tally.count(step)
        if step.tokens > self._surely_fits and self._checks_limits:
            self._check_limits(step)
        if step.free_queue is not None and not (step.stalled or self._books_are_wrong):
            self._check_books(step, step.free_queue)
        if step.stalled and self._has_room():
            request, reason = step.stalled
            message = f"{request.id} can never finish: {reason}"
            stall = Finding(kind="stall", step=step.index, request=request.id, message=message)
            self._findings.append(stall)

    def _check_limits(self, step: Step) -> None:
        """A worker sizes its arrays at start-up, by these two limits. This reports once."""
        config, rows = self._scenario.config, step.tokens
        for row in step.rows:
            rows -= row.tokens - 1  # An implicit row has one token.
        if rows > config.max_num_seqs:
            what, room = (
                f"{rows:,} requests",
                f"max_num_seqs = {config.max_num_seqs:,} block tables",
            )
        elif step.tokens > (budget := config.max_num_batched_tokens):
            what, room = f"{step.tokens:,} tokens", f"max_num_batched_tokens = {budget:,} slots"
        else:
            return
        self._checks_limits = False
        if self._has_room():
            message = f"the batch has {what}, but the worker has room for {room}"
            self._findings.append(Finding(kind="index-overflow", step=step.index, message=message))

    def _check_books(self, step: Step, free_queue: list[int]) -> None:
        """Books that are wrong stay wrong, so this reports once."""
        in_flight = self._scenario.config.async_scheduling and step.tokens > 0
        if finding := take_census(self._sanitizer.ownership, step.index, free_queue, in_flight):
            self._books_are_wrong = True
            if self._has_room():
                self._findings.append(finding)

    def _observe(self, op: Op) -> None:
        fault = self._sanitizer.apply(op)
        is_new = False
        if fault:
            self.faults += 1
            # A damaged request reads wrongly in step after step; once is enough to say so.
            # A bad codec is the same for every request.
            reader = -1 if fault.miscoding else fault.op.request.index
            subject = fault.kind, reader, fault.op.group
            is_new = subject not in self._reported
            self._reported.add(subject)
            if is_new and self._has_room():
                self._findings.append(tell(fault, self._sanitizer))
        if self._recorder:
            cache = fault.miscoding.cache if fault and fault.miscoding else None
            self._recorder.record(op, fault.kind if fault else None, is_new, cache)
            # A read has one fault at most, so a stale page can hide a bad codec.
            stale = fault and fault.kind == "stale-page"
            if stale and isinstance(op, Read) and self._sanitizer.codecs.check(op):
                self._recorder.miscoded.add(op.group)

    def _has_room(self) -> bool:
        self._omitted += len(self._findings) >= MAX_FINDINGS
        return len(self._findings) < MAX_FINDINGS

    def _blind_spots(self) -> list[str]:
        config, layout = self._scenario.config, self._layout
        unranged = any(
            FORMATS[group.dtype].quantised and not (spec.k_range or spec.v_range)
            for spec, group in zip(config.groups, layout.groups, strict=True)
        )
        spots = [
            (
                unranged,
                f"whether real values fit the scales: none is taken to exceed {DEFAULT_RANGE:g}",
            ),
            (self._worker.rewinds, f"why {self._worker.rewinds:,} rows compute tokens over again"),
            (config.lookahead_slots, "the drafter's own KV writes (EAGLE or MTP)"),
        ]
        unsettled = [
            f"group {index}'s Mamba states: {config.max_drafts} drafts can span a whole block of "
            f"{layout.groups[index].block_size} in align mode"
            for index in sorted(layout.unsettled)
        ]
        return unsettled + [what for applies, what in spots if applies]


def _describe(group: Group, storage: Storage) -> GroupLayout:
    has_indexer = len(storage.caches) > group.layers
    return GroupLayout(
        kind=group.kind,
        block_size=group.block_size,
        dtype=group.dtype,
        layers=group.layers,
        kernel_block_size=group.kernel_block_size,
        window=group.window or None,
        chunk=group.chunk or None,
        mla=group.mla,
        indexer_dtype=storage.written[-1].dtype if has_indexer else None,
        page_bytes=group.page_bytes or None,
    )
