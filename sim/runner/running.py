"""The two ways to a Result: run a scenario on an engine, or audit a recording."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from sim.adapter.install import import_vllm, require_drivable, vllm_folder
from sim.core.atomic import atomic_text, protect_inputs
from sim.core.errors import InputError, Refusal, suggest
from sim.core.ops import DEVICE
from sim.core.result import Diff, Result
from sim.core.step import Step
from sim.crosscheck.device import DEVICES, KERNELS, Target, choose_target, nothing_to_check
from sim.design.decisions import DECISIONS, OF_THE_SCHEDULER
from sim.engine.assembly import assemble
from sim.engine.core import Core
from sim.engine.loop import Engine
from sim.engine.timeline import Timeline
from sim.inspection import Inspection, Progress, Watcher
from sim.layout import Layout, resolve
from sim.recording.compare import first_difference
from sim.recording.frames import Frame, Speller
from sim.recording.playback import Playback
from sim.recording.reader import Recording
from sim.recording.writer import Writer
from sim.scenario.load import load
from sim.scenario.schema import Expect, Scenario
from sim.workload.feed import Feed

ENGINES = ("builtin", "vllm")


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
    if not isinstance(scenario, Scenario):
        scenario = load(scenario)
    kernel_options: dict[str, Any] = {
        "cross_check": cross_check,
        "device": device,
        "kernels": kernels,
    }
    return observed_run(
        scenario,
        None,
        engine=engine,
        record=record,
        diff=diff,
        keep_going=keep_going,
        progress=progress,
        **kernel_options,
    )


def observed_run(
    scenario: Scenario,
    watcher: Watcher | None,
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
    """`run`, with someone who watches."""
    _require_choice("engine", engine, ENGINES)
    if diff is not None:
        _require_choice("diff", diff, ENGINES[1:])
    if record is not None:
        protect_inputs(record, scenario.input_files)
        _require_recordable(scenario)
    chosen = _target(cross_check, device, kernels)
    if diff or engine == "vllm":
        require_drivable(scenario)
    version = import_vllm() if diff or engine == "vllm" else None
    vllm = version if engine == "vllm" else None
    if vllm:
        scenario = replace(scenario, expect=Expect())
    result = Result(
        scenario=scenario.name,
        status="clean",
        expected=scenario.expect.outcome,
        engine=f"vllm {vllm}" if vllm else "builtin",
        vllm_path=vllm_folder() if version else None,
    )
    try:
        with ExitStack() as cleanup:
            if not version:
                _pause_collector(cleanup)
            feed = Feed(scenario, cleanup)
            layout = _layout(scenario, watcher)
            node = _engine(scenario, layout, feed, vllm, doze=record is None)
            core, steps = node.core, node.steps(feed.requests())
            if watcher and watcher.lockstep:
                watcher = _WithFreeQueue(watcher, core)
            inspection = Inspection(scenario, layout, feed, chosen, progress, watcher=watcher)
            if record is None:
                inspection.replay(steps, keep_going)
            else:
                with atomic_text(Path(record)) as file:
                    writer = Writer(Path(record), file, scenario, layout, core)
                    writer.close(inspection.replay(tapped(steps, writer.write), keep_going))
            inspection.not_checked += [*feed.passed_over(), *_not_followed(scenario, core)]
            if diff and version:
                result = replace(result, diff=_compare(scenario, layout, feed, version))
    except Refusal as refusal:
        return _refused(result, refusal, chosen)
    return inspection.conclude(result)


def watched_run(scenario: Scenario, engine: str, watch: Callable[[Step], None]) -> Result:
    """A plain run that shows each Step to `watch`. Raises `Refusal`."""
    vllm = import_vllm() if engine == "vllm" else None
    with ExitStack() as cleanup:
        feed, layout = Feed(scenario, cleanup), resolve(scenario)
        inspection = Inspection(scenario, layout, feed, None, None)
        steps = _engine(scenario, layout, feed, vllm, doze=True).steps(feed.requests())
        inspection.replay(tapped(steps, watch), keep_going=False)
    blank = Result(scenario=scenario.name, status="clean", expected="clean", engine=engine)
    return inspection.conclude(blank)


def audit(
    recording: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Check a recording's steps as they stand, scheduling nothing. It is expected to be clean.

    `settings` overrides its scenario's keys, such as `kernel.loads`; the rest is as in `run`.
    Raises `InputError`, naming the step, if the file is cut off or at odds with itself.
    """
    options: dict[str, Any] = {"cross_check": cross_check, "device": device, "kernels": kernels}
    return observed_audit(
        recording, None, settings=settings, keep_going=keep_going, progress=progress, **options
    )


def observed_audit(
    recording: str | os.PathLike[str],
    watcher: Watcher | None,
    *,
    settings: Mapping[str, Any] | None = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
) -> Result:
    """`audit`, with someone who watches."""
    opened = Recording(Path(recording), settings)
    _require_recordable(opened.scenario)
    scenario, chosen = opened.scenario, _target(cross_check, device, kernels)
    result = Result(scenario=scenario.name, status="clean", expected="clean", engine="recording")
    try:
        layout = _layout(scenario, watcher)
    except Refusal as refusal:
        return _refused(result, refusal, chosen)
    playback = Playback(opened)
    # A recording need not state max_model_len, from which a table's width follows.
    layout = replace(layout, groups=tuple(replace(one, table_width=0) for one in layout.groups))
    inspection = Inspection(scenario, layout, playback, chosen, progress, False, watcher)
    with ExitStack() as cleanup:
        _pause_collector(cleanup)
        complete = inspection.replay(playback.steps(lambda: inspection.faults), keep_going)
    if complete and opened.stopped_early:
        inspection.not_checked.append("the rest of the run: the recording was stopped early")
    if playback.copies_outside_tables:
        inspection.not_checked.append(
            f"who owns the pages of {playback.copies_outside_tables:,} copies: they go to blocks "
            "that are in no table (what is read from them later is checked)"
        )
    if playback.lacks_free_queue:
        inspection.not_checked.append("leaks and double frees: the steps have no free_queue")
    return inspection.conclude(result)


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


def _layout(scenario: Scenario, watcher: Watcher | None) -> Layout:
    layout = resolve(scenario)
    return replace(layout, quiet=False) if watcher and watcher.lockstep else layout


def _engine(scenario: Scenario, layout: Layout, feed: Feed, vllm: str | None, doze: bool) -> Engine:
    if vllm is None:
        return assemble(scenario, layout, feed.step_us, doze)
    from sim.adapter.driver import VllmCore  # It imports vLLM.

    return Engine(scenario, VllmCore(scenario, layout, vllm), Timeline(feed.step_us))


def _require_recordable(scenario: Scenario) -> None:
    if key := "transfer" if scenario.transfer else scenario.worker.cascade and "worker.cascade":
        raise InputError(f"{scenario.name}: {key}: a recording has no place for what this decides")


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


def tapped(steps: Iterable[Step], watch: Callable[[Step], None]) -> Iterator[Step]:
    for step in steps:
        watch(step)
        yield step


def _compare(scenario: Scenario, layout: Layout, feed: Feed, version: str) -> Diff:
    def frames(vllm: str | None) -> Iterator[Frame]:
        node = _engine(scenario, layout, feed, vllm, doze=False)
        speller = Speller(scenario, node.core.free_queue, streamed=False)
        # A feed counts the rows that it skips, and those of the run are already counted.
        steps = node.steps(copy(feed).requests())
        return chain.from_iterable(map(speller.frames, steps))

    return first_difference(frames(None), frames(version), version)


def _target(cross_check: bool, device: str, kernels: str) -> Target | None:
    _require_choice("device", device, DEVICES)
    _require_choice("kernels", kernels, KERNELS)
    return choose_target(device, kernels) if cross_check or kernels != "kvsan" else None


def _require_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"unknown {name} {value!r}; {suggest(str(value), choices)}")


def _pause_collector(cleanup: ExitStack) -> None:
    """A replay makes no cyclic garbage, and looking for some would double its time."""
    if gc.isenabled():
        gc.disable()
        cleanup.callback(gc.enable)


def _refused(result: Result, refusal: Refusal, target: Target | None) -> Result:
    verdict = nothing_to_check(target, "the run was refused") if target else None
    return replace(result, status="refused", refusal=str(refusal), cross_check=verdict)
