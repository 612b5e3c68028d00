"""Run a scenario on vLLM's own engine core and worker."""

import os
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from sim.config.design import Design
from sim.config.schema import Scenario
from sim.engines.layout import Layout, resolve
from sim.engines.vllm.plan import beyond_the_worker, plan_engine
from sim.engines.vllm.project import PROJECT
from sim.engines.vllm.self_test import Plant
from sim.engines.vllm.traits import Traits
from sim.result import Result
from sim.search.runner.inspection import Watcher
from sim.search.runner.options import Options, connector_of
from sim.search.runner.streamed import judged, names_sources
from sim.workload.feed import Feed

if TYPE_CHECKING:
    from sim.engines.real.process import EngineProcess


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

    plan = plan_engine(scenario, _layout(scenario), connector_of(options.engine))

    def start(feed: Feed) -> EngineRun:
        traces = names_sources(feed, options)
        job = Job(scenario, plan, feed.total, feed.step_us, options.is_search, traces, plant)
        if plan.kv_transfer_config:
            job = job._replace(working_folder=os.getcwd())
        return EngineRun(vllm_process(), job, feed.requests())

    return judged(result, scenario, watcher, options, PROJECT.title, start)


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
