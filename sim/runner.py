"""One run: Steps from the engine, Ops from the worker, and the judges' verdicts on them."""

import gc
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from sim.core.errors import InputError, Refusal, suggest
from sim.core.findings import Finding
from sim.core.ops import Op
from sim.core.result import GroupLayout, Result
from sim.core.step import Step
from sim.crosscheck.device import DEVICES, choose_device, nothing_to_check
from sim.engine.loop import Engine
from sim.layout import Layout, resolve
from sim.sanitizer.sanitizer import Sanitizer, check_geometry
from sim.sanitizer.story import tell
from sim.scenario.schema import Scenario
from sim.tally import Tally
from sim.worker import Worker
from sim.workload.feed import Feed

if TYPE_CHECKING:
    from sim.crosscheck.recorder import Recorder

MAX_FINDINGS = 1000

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and its total."""


def run(
    scenario: Scenario,
    *,
    cross_check: bool = False,
    device: str = "auto",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Run a scenario under the sanitizer, up to its first faulty step unless `keep_going`.

    `cross_check` also replays it on Triton kernels, on `device`: auto, cuda or interpreter.
    Raises `InputError` for a bad trace, or a cross-check that cannot be made on this machine.
    """
    if device not in DEVICES:
        raise InputError(f"unknown device {device!r}; {suggest(device, DEVICES)}")
    chosen = choose_device(device) if cross_check else None
    result = Result(scenario=scenario.name, status="clean", expected=scenario.expect.outcome)
    with ExitStack() as cleanup:
        if gc.isenabled():
            # A replay makes no cyclic garbage, and looking for some would double its time.
            gc.disable()
            cleanup.callback(gc.enable)
        feed = Feed(scenario, cleanup)
        try:
            layout = resolve(scenario)
            result = replace(result, groups=_describe(layout))
            session = Session(scenario, layout, feed, chosen)
            session.replay(keep_going, progress or _silent)
        except Refusal as refusal:
            verdict = nothing_to_check(chosen, "the run was refused") if chosen else None
            return replace(result, status="refused", refusal=str(refusal), cross_check=verdict)
    return session.conclude(result, progress or _silent)


class Session:
    """The parts of a run, wired together."""

    def __init__(self, scenario: Scenario, layout: Layout, feed: Feed, device: str | None) -> None:
        self._scenario = scenario
        self._layout = layout
        self._feed = feed
        self._sanitizer = Sanitizer(layout.groups, layout.num_blocks)
        self._worker = Worker(layout, scenario.config.async_scheduling, self._observe)
        self._tally = Tally(scenario.config, feed)
        self._recorder: Recorder | None = None
        if device:
            from sim.crosscheck import recorder  # It imports numpy, which a plain run can spare.

            self._recorder = recorder.Recorder(layout.groups, device, scenario.seed)
        self.findings = check_geometry(layout.groups)
        self._reported: set[tuple[str, int, int]] = set()
        self._omitted = 0
        self._unchecked: list[str] = []

    def replay(self, keep_going: bool, progress: Progress) -> None:
        if self.findings:
            self._unchecked.append("every request: the run stopped at start-up")
            return
        if not self._feed.total:
            self._unchecked.append("everything but start-up: the scenario has no requests")
        done = 0
        engine = Engine(self._scenario, self._layout, self._feed.step_us)
        for step in engine.steps(self._feed.requests):
            self.execute(step)
            if self.findings and not keep_going:
                if self._tally.requests_done < self._feed.total:
                    self._unchecked.append(f"steps after {step.index}: --keep-going runs them")
                return
            if (step.finished or step.aborted) and self._tally.requests_done > done:
                done = self._tally.requests_done
                progress("requests", done, self._feed.total)

    def execute(self, step: Step) -> None:
        self._worker.execute(step)
        self._tally.count(step)
        if step.stalled and self._has_room():
            request, reason = step.stalled
            message = f"{request.id} can never finish: {reason}"
            stall = Finding(kind="stall", step=step.index, request=request.id, message=message)
            self.findings.append(stall)

    def conclude(self, result: Result, progress: Progress) -> Result:
        verdict = None
        if self._recorder:
            from sim.crosscheck.verdict import judge

            verdict = judge(self._recorder, self._layout.granules, self.findings, progress)
        return replace(
            result,
            status="findings" if self.findings else "clean",
            findings=tuple(self.findings),
            stats=self._tally.stats(self._sanitizer, self._omitted),
            paths=self._tally.paths(self._sanitizer),
            not_checked=(*self._unchecked, *self._blind_spots()),
            cross_check=verdict,
        )

    def _observe(self, op: Op) -> None:
        fault = self._sanitizer.apply(op)
        is_new = False
        if fault:
            # A damaged request reads wrongly in step after step; once is enough to say so.
            subject = fault.kind, fault.op.request.index, fault.op.group
            is_new = subject not in self._reported
            self._reported.add(subject)
            if is_new and self._has_room():
                self.findings.append(tell(fault, self._sanitizer))
        if self._recorder:
            self._recorder.record(op, fault.kind if fault else None, is_new)

    def _has_room(self) -> bool:
        self._omitted += len(self.findings) >= MAX_FINDINGS
        return len(self.findings) < MAX_FINDINGS

    def _blind_spots(self) -> list[str]:
        config, groups = self._scenario.config, self._layout.groups
        spots = [
            (self._feed.too_long, f"{self._feed.too_long:,} prompts too long for max_model_len"),
            (self._feed.empty, f"{self._feed.empty:,} trace rows with no prompt or no output"),
            (any(group.dtype == "fp8" for group in groups), "fp8 scales: all are taken to be 1.0"),
            (config.lookahead_slots, "the EAGLE drafter's own KV writes"),
        ]
        return [what for applies, what in spots if applies]


def _describe(layout: Layout) -> tuple[GroupLayout, ...]:
    return tuple(
        GroupLayout(
            kind=group.kind,
            block_size=group.block_size,
            dtype=group.dtype,
            layers=group.layers,
            kernel_block_size=group.kernel_block_size,
        )
        for group in layout.groups
    )


def _silent(stage: str, done: int, total: int) -> None:
    pass
