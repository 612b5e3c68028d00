"""Run a scenario on an engine."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sim.atomic import protect_inputs
from sim.config.load import load
from sim.config.schema import Expect, Scenario
from sim.engines.builtin.assembly import assemble
from sim.engines.core import Core
from sim.engines.layout import Layout, resolve
from sim.engines.loop import Engine
from sim.engines.step import Step
from sim.engines.timeline import Timeline
from sim.engines.vllm.install import beyond_the_scheduler, of_the_real_worker
from sim.engines.worker import Server
from sim.errors import CannotCheck, EngineCrash, InputError, Refusal
from sim.faults.decisions import DECISIONS, OF_THE_SCHEDULER
from sim.faults.plugins import loaded_plugins
from sim.result import Diff, Result
from sim.search.designs import require_followed
from sim.search.runner.auditing import observed_audit
from sim.search.runner.inspection import Inspection, Progress, Watcher
from sim.search.runner.options import Options, connector_of, with_connector
from sim.search.runner.outputs import Item, Output
from sim.search.runner.real_worker import on_the_real_worker, out_of_reach
from sim.search.runner.registry import BUILTIN, VLLM, VLLM_SCHEDULER, engine_named
from sim.search.runner.shared import (
    as_vllm_runs_it,
    blank_result,
    collector_paused,
    refused,
    require_recordable,
)
from sim.search.runner.steps_of_events import StepsOfEvents
from sim.search.runner.summary import of_own_worker, summarize
from sim.search.runner.trust import doubts_about_vllm, trusted_vllm
from sim.status import Status, Unchecked
from sim.trace.events import DEVICE, Event
from sim.workload.feed import Feed

UNBUFFERED_STEPS, BUFFERED_STEPS = 512, 64
QUEUE_HEAD, QUEUE_TAIL = 40, 8
"""A watcher is shown so many blocks from each end of the free queue."""


def run(
    scenario: Scenario | str | os.PathLike[str],
    *,
    engine: str = "builtin",
    record: str | os.PathLike[str] | None = None,
    events: str | os.PathLike[str] | None = None,
    diff: str | None = None,
    cross_check: bool = False,
    device: str = "auto",
    kernels: str = "kvsan",
    keep_going: bool = False,
    progress: Progress | None = None,
    kv_transfer_config: str | Mapping[str, Any] | None = None,
    version: str | None = None,
    checkout: str | os.PathLike[str] | None = None,
) -> Result:
    """Run a scenario under the sanitizer, up to its first faulty step unless `keep_going`.

    A name or a path is loaded first. `engine` is builtin, vllm for the installed vLLM's engine
    core and worker, vllm-scheduler for its scheduler alone, sglang, or one that another package
    has registered. `kv_transfer_config` is vLLM's option of that name. `version` is a release
    of the engine and `checkout` a source tree, to judge instead of the installed one.
    `record` names a file for the steps, and `events` one for the event stream.
    `diff="vllm"` also compares the two engines, step by step. `cross_check` replays the run on
    Triton kernels, on `device`: auto, cuda or interpreter. `kernels="vllm"` does so on the
    installed vLLM's own.
    `progress` is called with a stage's name, how much of it is done, and its total.
    It raises `InputError` for a bad trace, or a run that cannot be made on this machine.
    """
    engine = with_connector(engine, kv_transfer_config)
    options = Options(
        engine, record, events, diff, cross_check, device, kernels, keep_going, progress
    )
    with _code_of(version, checkout, options):
        return _loaded_and_run(scenario, options)


def _code_of(
    version: str | None, checkout: str | os.PathLike[str] | None, options: Options
) -> AbstractContextManager[None]:
    if version is None and checkout is None:
        return nullcontext()
    from sim.engines.real.checkouts import in_force  # Other runs start sooner without it.

    if not (project := engine_named(options.engine).project):
        raise InputError(f"a version or a checkout has no use with the engine {options.engine}")
    folder = None if checkout is None else os.fspath(checkout)
    return in_force(project, folder, version or project.releases.chosen(), options.progress)


def _loaded_and_run(scenario: Scenario | str | os.PathLike[str], options: Options) -> Result:
    if isinstance(scenario, Scenario):
        return observed_run(scenario, None, options)
    scenario = load(scenario)
    result = observed_run(scenario, None, options)
    return audit_in_its_place(scenario, result, options) or result


def audit_in_its_place(scenario: Scenario, result: Result, options: Options) -> Result | None:
    """Return the audit of a faulty recording that ran clean only because it was scheduled afresh.

    Call it only if no override changes the engine. With another engine or a plugin, the
    question is whether that fixes the fault.
    """
    is_plain = options.engine == "builtin" and not loaded_plugins()
    if not (scenario.recorded and is_plain and result.status == Status.CLEAN):
        return None
    audited = observed_audit(Path(scenario.path or ""), None, None, options)
    return None if audited.status == Status.CLEAN else audited


def observed_run(scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
    """Do what `run` does, with someone who watches."""
    for path in filter(None, (options.record, options.events)):
        protect_inputs(path, scenario.input_files)
    if options.record is not None:
        require_recordable(scenario)
    require_followed(scenario.settings, options.engine)
    return engine_named(options.engine).judge(scenario, watcher, options)


def judge_in_vllms_manner(scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
    """The built-in engine and vLLM's two share their Steps, and so --record and --diff."""
    if (
        options.diff
        or options.engine == VLLM_SCHEDULER
        or (options.record and options.engine == VLLM)
    ):
        _require_followed_keys(scenario, beyond_the_scheduler(scenario), "vLLM's scheduler alone")
    elif options.engine == BUILTIN:
        _require_followed_keys(scenario, of_the_real_worker(scenario), "the built-in engine")
    result = (_on_vllm if options.engine == VLLM else _with_own_worker)(scenario, watcher, options)
    if options.engine != BUILTIN and result.status == Status.CLEAN:
        return result.with_unchecked(*doubts_about_vllm(options.engine))
    return result


def _require_followed_keys(scenario: Scenario, keys: list[str], engine: str) -> None:
    if keys:
        what = f"{scenario.name}: {keys[0]}: {engine} does not follow this key"
        raise CannotCheck(what, "leave the key out, or choose another --engine")


def _on_vllm(scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
    """What the worker cannot be given still goes to the scheduler, which may show a fault."""
    alone = replace(options, engine=VLLM_SCHEDULER)
    try:
        beyond = out_of_reach(scenario, options.engine)
    except Refusal as refusal:
        return refused(blank_result(scenario.name, VLLM), refusal, options.target())
    if beyond:
        what = f"vLLM's worker, which kvsan cannot run with {beyond[0]}"
        if beyond_the_scheduler(scenario) or connector_of(options.engine):
            raise CannotCheck(what, "leave that out of the scenario")
        advice = f"leave that out, or ask for the scheduler alone with --engine {VLLM_SCHEDULER}"
        return _with_own_worker(scenario, watcher, alone).with_unchecked(Unchecked(what, advice))
    version, folder = trusted_vllm(VLLM)
    result = replace(blank_result(scenario.name, f"{VLLM} {version}"), vllm_path=folder)
    if options.record is not None or options.diff:  # Both are about the scheduler's steps.
        steps = Options(
            VLLM_SCHEDULER, options.record, diff=options.diff, keep_going=options.keep_going
        )
        result = replace(result, diff=_with_own_worker(scenario, None, steps).diff)
    try:
        return on_the_real_worker(result, scenario, watcher, options)
    except Refusal as refusal:
        return refused(result, refusal, options.target())


def _with_own_worker(scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
    chosen, is_builtin = options.target(), options.engine == BUILTIN
    version, folder = (
        trusted_vllm(VLLM_SCHEDULER) if options.diff or not is_builtin else (None, None)
    )
    vllm = None if is_builtin else version
    if vllm:
        scenario = replace(as_vllm_runs_it(scenario), expect=Expect())
    result = replace(
        blank_result(scenario.name, f"{VLLM_SCHEDULER} {vllm}" if vllm else BUILTIN),
        expected=scenario.expect.outcome,
        also_expected=scenario.expect.also,
        vllm_path=folder,
    )
    try:
        with ExitStack() as cleanup:
            if not version:
                cleanup.enter_context(collector_paused())
            feed, layout = Feed(scenario, cleanup), resolve(scenario)
            engine = _engine(scenario, layout, feed, vllm, row_by_row=options.record is not None)
            server = Server(scenario, layout, tells_of_cache=not vllm)
            inspection = Inspection(
                server.start,
                feed,
                target=chosen,
                seed=scenario.seed,
                progress=options.progress,
                watcher=watcher,
            )
            steps = engine.steps(feed.requests())
            # A watcher or a recording may look at the engine as it stands after a step.
            if watcher:
                steps = _shown(steps, engine.core, watcher)
            is_watched = options.record or options.events or (watcher and watcher.may_ask_later)
            buffers = not (vllm or is_watched)
            steps = _buffered(steps, watcher) if buffers else steps
            events, outputs = _written(scenario, engine.core, server, steps, options, cleanup)
            events = _buffered(events, watcher) if buffers else events
            complete = inspection.replay(events, options.keep_going)
            for output in outputs:
                output.finish(complete)
            unchecked = list(feed.unchecked())
            unseen = *feed.passed_over(), *_not_followed(scenario, engine.core)
            result = replace(result, not_checked=unseen)
            if options.diff and version:
                try:
                    result = replace(result, diff=_compare(scenario, layout, feed, version))
                except EngineCrash as crash:
                    if crash.finding not in inspection.sanitizer.findings:
                        inspection.sanitizer.findings.append(crash.finding)
    except Refusal as refusal:
        return refused(result, refusal, chosen)
    result, paths = of_own_worker(inspection.conclude(result), scenario, server)
    result = summarize(result, scenario, inspection, paths, *unchecked)
    for failure in filter(None, (output.failure for output in outputs)):
        failure.result = result
        raise failure
    return result


def watched_run(scenario: Scenario, engine: str, watch: Callable[[Step], None]) -> Result:
    """Make a run that shows each Step, with every row that has drafts. It may raise `Refusal`."""
    require_followed(scenario.settings, engine)
    return engine_named(engine).show_steps(scenario, watch)


def show_steps_in_vllms_manner(
    scenario: Scenario, engine: str, watch: Callable[[Step], None]
) -> Result:
    vllm = None
    if engine == VLLM and not out_of_reach(scenario, engine):
        blank = blank_result(scenario.name, engine)
        return on_the_real_worker(
            blank, scenario, StepsOfEvents(watch), Options(engine, is_search=True)
        )
    if engine != BUILTIN:
        _require_followed_keys(scenario, beyond_the_scheduler(scenario), "vLLM's scheduler alone")
        vllm, scenario = trusted_vllm(VLLM_SCHEDULER).version, as_vllm_runs_it(scenario)
    with ExitStack() as cleanup:
        feed, layout = Feed(scenario, cleanup), resolve(scenario)
        server = Server(scenario, layout, tells_of_cache=not vllm)
        inspection = Inspection(server.start, feed)
        node = _engine(scenario, layout, feed, vllm, row_by_row=scenario.config.max_drafts > 0)
        steps = _with_crashed_step(node.steps(feed.requests()), watch)
        inspection.replay(server.events(steps), keep_going=False)
        result = inspection.conclude(blank_result(scenario.name, engine))
        result, paths = of_own_worker(result, scenario, server)
        return summarize(result, scenario, inspection, paths, *feed.unchecked())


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


def _shown(steps: Iterator[Step], core: Core, watcher: Watcher) -> Iterator[Step]:
    """Give a watcher what it asks for, which may change from step to step."""
    always = core.row_by_row
    core.row_by_row = always or watcher.row_by_row
    for step in steps:
        if watcher.row_by_row and step.pool == DEVICE:
            step.free_queue_ends = core.free_queue_ends(QUEUE_HEAD, QUEUE_TAIL)
        yield step
        core.row_by_row = always or watcher.row_by_row


def _buffered(steps: Iterator[Item], watcher: Watcher | None) -> Iterator[Item]:
    """Pass on many steps at a time, which keeps each stage's code in the CPU's caches.

    That saves a quarter of a long run's time. A watcher that asks for rows is not kept waiting.
    """
    yield from islice(steps, UNBUFFERED_STEPS)
    while True:
        buffer: list[Item] = []
        try:
            buffer += islice(steps, 1 if watcher and watcher.row_by_row else BUFFERED_STEPS)
        finally:  # The steps before an error come first.
            yield from buffer
        if not buffer:
            return


def _written(
    scenario: Scenario,
    core: Core,
    server: Server,
    steps: Iterator[Step],
    options: Options,
    cleanup: ExitStack,
) -> tuple[Iterator[list[Event]], list[Output[Any]]]:
    """Return the run's events, and the files to which they and the steps go as they pass."""
    outputs: list[Output[Any]] = []
    if options.record is not None:
        from sim.engines.recording.writer import Writer

        path, layout = Path(options.record), server.workers[DEVICE].layout
        outputs.append(Output(path, partial(Writer, path, scenario, layout, core), cleanup))
        steps = outputs[-1].tap(steps)
    events = server.events(steps)
    if options.events is not None:
        from sim.trace.writer import EventWriter

        outputs.append(Output(Path(options.events), partial(EventWriter, server.start), cleanup))
        events = outputs[-1].tap(events)
    return events, outputs


def _engine(
    scenario: Scenario, layout: Layout, feed: Feed, vllm: str | None, row_by_row: bool
) -> Engine[Core]:
    if vllm is None:
        return assemble(scenario, layout, feed.step_us, row_by_row)
    from sim.engines.vllm.scheduler_only.driver import VllmCore  # It imports vLLM.

    return Engine(scenario, VllmCore(scenario, layout, vllm), Timeline(feed.step_us))


def _not_followed(scenario: Scenario, core: Core) -> Iterator[str]:
    """Yield what the scenario says, and the run did not go by."""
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
    from sim.engines.recording.compare import first_difference
    from sim.engines.recording.frames import Frame, Speller

    def frames(vllm: str | None) -> Iterator[Frame]:
        node = _engine(scenario, layout, feed, vllm, row_by_row=True)
        speller = Speller(scenario, node.core.free_queue, streamed=False)
        # A feed counts the rows that it skips, and those of the run are already counted.
        steps = node.steps(copy(feed).requests())
        return chain.from_iterable(map(speller.frames, steps))

    return first_difference(frames(None), frames(version), version)
