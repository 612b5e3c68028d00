"""Run a scenario on vLLM's own engine core and worker."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace as replace_fields

from sim.config.design import Design
from sim.config.schema import Scenario
from sim.engines.layout import Layout, resolve
from sim.engines.step import Row, Step
from sim.engines.vllm.plan import beyond_the_worker, plan_engine
from sim.engines.vllm.project import PROJECT
from sim.engines.vllm.self_test import Plant
from sim.engines.vllm.traits import Traits
from sim.faults.decisions import DECISIONS
from sim.result import Result
from sim.sanitizer import Sanitizer
from sim.search.runner.inspection import Inspection, Watcher
from sim.search.runner.options import Options, connector_of
from sim.search.runner.outputs import Output
from sim.search.runner.summary import reachable_paths, summarize
from sim.status import NO_LOAD
from sim.trace import events
from sim.trace.request import Request
from sim.workload.feed import Feed

if TYPE_CHECKING:
    from sim.engines.real.process import EngineProcess

FEW_REQUESTS = 64
"""In a run of no more than this, every address is traced to the line that made it."""


def vllm_process() -> "EngineProcess":
    from sim.engines.real.process import EngineProcess  # Other runs start sooner without it.

    return EngineProcess.shared(PROJECT)


def out_of_reach(scenario: Scenario, engine: str) -> list[str]:
    """List what a scenario asks for that vLLM's worker cannot be given. It may raise `Refusal`."""
    plan = plan_engine(scenario, _layout(scenario), connector_of(engine))
    return list(beyond_the_worker(scenario, plan))


def on_the_real_worker(
    result: Result,
    scenario: Scenario,
    watcher: Watcher | None,
    options: Options,
    plant: Plant | None = None,
) -> Result:
    """Fill in a blank result. It may raise `Refusal`."""
    from sim.engines.real.process import EngineRun
    from sim.engines.vllm.job import Job
    from sim.trace.writer import EventWriter

    plan = plan_engine(scenario, _layout(scenario), connector_of(options.engine))
    outputs: list[Output[Any]] = []
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        traces = not options.is_search and feed.total <= FEW_REQUESTS
        job = Job(scenario, plan, feed.total, feed.step_us, options.is_search, traces, plant)
        if plan.kv_transfer_config:
            job = job._replace(working_folder=os.getcwd())
        run = cleanup.enter_context(closing(EngineRun(vllm_process(), job, feed.requests())))
        inspection = Inspection(
            run.start,
            feed,
            target=options.target(),
            seed=scenario.seed,
            progress=options.progress,
            watcher=watcher,
        )
        steps = run.events()
        if options.events is not None:
            outputs.append(Output(Path(options.events), partial(EventWriter, run.start), cleanup))
            steps = outputs[-1].tap(steps)
        is_complete = inspection.replay(steps, options.keep_going)
        for output in outputs:
            output.finish(is_complete)
        unchecked, notes = list(feed.unchecked()), run.notes
        unseen = *feed.passed_over(), *_not_followed(scenario), *dict.fromkeys(notes.not_checked)
    result = inspection.conclude(replace(result, not_checked=unseen))
    unchecked += [one for one in notes.unchecked if not (result.findings and one == NO_LOAD)]
    groups = [group for pool in run.start.pools for group in pool.groups]
    paths = dict.fromkeys(reachable_paths(scenario, groups, sees_evictions=False), 0)
    if plan.kv_transfer_config:
        paths["load"] = 0
    result = summarize(result, scenario, inspection, paths | notes.paths, *unchecked)
    for failure in filter(None, (output.failure for output in outputs)):
        failure.result = result
        raise failure
    return result


def block_bytes(scenario: Scenario) -> int:
    """One block of the stand-in model takes so much memory here."""
    return plan_engine(scenario, _layout(scenario)).block_bytes


def traits_of_engine(scenario: Scenario, engine: str) -> Traits | None:
    """Start the engine of a scenario, and run nothing on it. It may raise `Refusal`."""
    from sim.engines.real.process import EngineRun
    from sim.engines.vllm.job import Job

    plan = plan_engine(scenario, _layout(scenario), connector_of(engine))
    with closing(EngineRun(vllm_process(), Job(scenario, plan, 1, None), ())) as run:
        traits: Traits | None = run.notes.traits
    return traits


def _layout(scenario: Scenario) -> Layout:
    """No policy of the scenario's design has a say in what vLLM is asked for."""
    # vLLM sizes its rings itself, and this policy leaves every refusal to it.
    return resolve(replace(scenario, design=Design(ring_sizing="one-group")))


def _not_followed(scenario: Scenario) -> list[str]:
    unseen = [
        f"design.{key}: vLLM follows its own policy"
        for key, decision in DECISIONS.items()
        if decision.policy_in(scenario.design) != decision.policy_in(Design())
    ]
    if scenario.recorded:
        unseen.append("the file's recorded steps: run schedules afresh, and audit checks them")
    return unseen


class StepsOfEvents:
    """This watcher shows the arrivals and the rows of each step, as a Step has them."""

    row_by_row = may_ask_later = False

    def __init__(self, watch: Callable[[Step], None]) -> None:
        self._watch = watch
        self._steps: defaultdict[str, Step] = defaultdict(lambda: Step(0))
        self._admitted: set[Request] = set()

    def start(self, start: events.Start, sanitizer: Sanitizer) -> None:
        pass

    def see(self, event: events.Event) -> None:
        if isinstance(event, events.Arrive):
            self._steps[event.pool].arrived.append(event.request)
        elif isinstance(event, events.Admit):
            self._admitted.add(event.request)
        elif isinstance(event, events.Row):
            admitted = event.request in self._admitted
            self._admitted.discard(event.request)
            about = event.drafts, admitted, event.samples, event.accepted
            self._steps[event.pool].rows.append(
                Row(event.request, event.start, event.stop - event.start, *about)
            )
        elif isinstance(event, events.EndStep | events.Crash):
            step = self._steps.pop(event.pool, None) or Step(0)
            in_use = event.blocks_in_use if isinstance(event, events.EndStep) else 0
            self._watch(
                replace_fields(step, index=event.step, pool=event.pool, blocks_in_use=in_use)
            )
