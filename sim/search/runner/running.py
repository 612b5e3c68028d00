"""Run a scenario on an engine."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sim.atomic import protect_inputs
from sim.config.load import load
from sim.config.schema import Expect, Scenario
from sim.engines.builtin.assembly import assemble
from sim.engines.core import Core
from sim.engines.layout import Layout, resolve
from sim.engines.loop import Engine
from sim.engines.recording.compare import first_difference
from sim.engines.recording.frames import Frame, Speller
from sim.engines.recording.reader import Recording
from sim.engines.recording.writer import Writer
from sim.engines.step import Step
from sim.engines.timeline import Timeline
from sim.engines.vllm.install import (
    require_drivable,
    vllm_folder,
)
from sim.errors import EngineCrash, Refusal
from sim.faults.decisions import DECISIONS, OF_THE_SCHEDULER
from sim.faults.plugins import loaded_plugins
from sim.result import Diff, Result
from sim.search.inspection import Inspection, Progress, Watcher
from sim.search.runner.ahead import in_bursts
from sim.search.runner.auditing import observed_audit
from sim.search.runner.options import Options
from sim.search.runner.shared import (
    as_vllm_runs_it,
    blank_result,
    layout_for,
    pause_collector,
    refused,
    require_recordable,
)
from sim.search.runner.trust import trusted_vllm
from sim.status import Status
from sim.trace.ops import DEVICE
from sim.workload.feed import Feed


def run(
    scenario: Scenario | str | os.PathLike[str],
    *,
    engine: str = "builtin",
    record: str | os.PathLike[str] | None = None,
    diff: str | None = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Run a scenario under the sanitizer, up to its first faulty step unless `keep_going`.

    A name or a path is loaded first. `engine` is builtin, or vllm for the scheduler of the
    installed vLLM. `record` names a file for the steps. `diff="vllm"` also compares the two
    engines, step by step. `cross_check` replays the run on Triton kernels, on `device`: auto, cuda
    or interpreter. `kernels="vllm"` does so on the installed vLLM's own.
    `progress` is called with a stage's name, how much of it is done, and its total.
    Raises `InputError` for a bad trace, or a run that cannot be made on this machine.
    """
    options = Options(engine, record, diff, cross_check, device, kernels, keep_going, progress)
    if isinstance(scenario, Scenario):
        return observed_run(scenario, None, options)
    scenario = load(scenario)
    result = observed_run(scenario, None, options)
    return audit_in_its_place(scenario, result, options) or result


def audit_in_its_place(scenario: Scenario, result: Result, options: Options) -> Result | None:
    """Return the audit of a faulty recording that ran clean only because it was scheduled afresh.

    Call it only if nothing of the file was overridden. With another engine or a plugin, the
    question is whether that mends the fault.
    """
    is_plain = options.engine == "builtin" and not loaded_plugins()
    if not (scenario.recorded and is_plain and result.status == Status.CLEAN):
        return None
    audited = observed_audit(Recording(Path(scenario.path or ""), None), None, options)
    return None if audited.status == Status.CLEAN else audited


def observed_run(scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
    """`run`, with someone who watches."""
    record, keep_going = options.record, options.keep_going
    if record is not None:
        protect_inputs(record, scenario.input_files)
        require_recordable(scenario)
    chosen = options.target()
    if options.needs_vllm:
        require_drivable(scenario)
    version = trusted_vllm() if options.needs_vllm else None
    vllm = version if options.engine == "vllm" else None
    if vllm:
        scenario = replace(as_vllm_runs_it(scenario), expect=Expect())
    result = Result(
        scenario=scenario.name,
        status=Status.CLEAN,
        expected=scenario.expect.outcome,
        also_expected=scenario.expect.also,
        engine=f"vllm {vllm}" if vllm else "builtin",
        vllm_path=vllm_folder() if version else None,
    )
    failure = None
    try:
        with ExitStack() as cleanup:
            if not version:
                pause_collector(cleanup)
            feed = Feed(scenario, cleanup)
            layout = layout_for(scenario, watcher)
            node = _engine(scenario, layout, feed, vllm, doze=record is None)
            core, steps = node.core, node.steps(feed.requests())
            if watcher and watcher.lockstep:
                watcher = _WithFreeQueue(watcher, core)
            inspection = Inspection(
                scenario, layout, feed, chosen, options.progress, watcher=watcher
            )
            if record is None:
                alone = not (watcher or vllm or scenario.transfer)
                inspection.replay(in_bursts(steps, feed) if alone else steps, keep_going)
            else:
                with Writer(Path(record), scenario, layout, core) as writer:
                    writer.finish(inspection.replay(tapped(steps, writer.write), keep_going))
                failure = writer.failure
            inspection.unchecked += feed.unchecked()
            inspection.not_checked += [*feed.passed_over(), *_not_followed(scenario, core)]
            if options.diff and version:
                try:
                    result = replace(result, diff=_compare(scenario, layout, feed, version))
                except EngineCrash as crash:
                    inspection.add(crash.finding)
    except Refusal as refusal:
        return refused(result, refusal, chosen)
    result = inspection.conclude(result)
    if failure:
        failure.result = result
        raise failure
    return result


def watched_run(scenario: Scenario, engine: str, watch: Callable[[Step], None]) -> Result:
    """A plain run that shows each Step to `watch`. Raises `Refusal`."""
    vllm = None
    if engine == "vllm":
        require_drivable(scenario)
        vllm, scenario = trusted_vllm(), as_vllm_runs_it(scenario)
    with ExitStack() as cleanup:
        feed, layout = Feed(scenario, cleanup), resolve(scenario)
        inspection = Inspection(scenario, layout, feed, None, None)
        steps = _engine(scenario, layout, feed, vllm, doze=True).steps(feed.requests())
        inspection.replay(_with_crashed_step(steps, watch), keep_going=False)
        inspection.unchecked += feed.unchecked()
    return inspection.conclude(blank_result(scenario, engine))


def tapped(steps: Iterable[Step], watch: Callable[[Step], None]) -> Iterator[Step]:
    for step in steps:
        watch(step)
        yield step


def _with_crashed_step(steps: Iterator[Step], watch: Callable[[Step], None]) -> Iterator[Step]:
    """An engine never hands over the Step in which it crashes, but its arrivals matter."""
    try:
        yield from tapped(steps, watch)
    except EngineCrash as crash:
        if isinstance(crash.step, Step):
            watch(crash.step)
        raise


class _WithFreeQueue:
    """Adds the free queue only once a Step is judged, since it means little while blocks move."""

    lockstep = True

    def __init__(self, watcher: Watcher, core: Core) -> None:
        self.start, self.op = watcher.start, watcher.op
        self._watcher, self._core = watcher, core

    def step(self, step: Step) -> None:
        if step.pool == DEVICE and self._watcher.lockstep:  # It may have lost interest for now.
            step.free_queue = self._core.free_queue()
        self._watcher.step(step)


def _engine(scenario: Scenario, layout: Layout, feed: Feed, vllm: str | None, doze: bool) -> Engine:
    if vllm is None:
        return assemble(scenario, layout, feed.step_us, doze)
    from sim.engines.vllm.driver import VllmCore  # It imports vLLM.

    return Engine(scenario, VllmCore(scenario, layout, vllm), Timeline(feed.step_us))


def _not_followed(scenario: Scenario, core: Core) -> Iterator[str]:
    """What the scenario says, and the run did not go by."""
    if scenario.recorded:
        yield "the file's recorded steps: run schedules afresh, and audit checks them"
    if core.vllm_version:
        yield "design.zeroing: vLLM's scheduler follows its own policy"
        for key in OF_THE_SCHEDULER:
            if getattr(scenario.design, key) != DECISIONS[key].default:
                yield f"design.{key}: vLLM's scheduler follows its own policy"
        if core.derived.hash_lookahead != scenario.config.hash_lookahead:
            yield f"lookahead_hashes: vLLM {core.vllm_version} has none, and drops a block instead"


def _compare(scenario: Scenario, layout: Layout, feed: Feed, version: str) -> Diff:
    def frames(vllm: str | None) -> Iterator[Frame]:
        node = _engine(scenario, layout, feed, vllm, doze=False)
        speller = Speller(scenario, node.core.free_queue, streamed=False)
        # A feed counts the rows that it skips, and those of the run are already counted.
        steps = node.steps(copy(feed).requests())
        return chain.from_iterable(map(speller.frames, steps))

    return first_difference(frames(None), frames(version), version)
