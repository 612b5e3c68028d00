"""Decide whether kvsan's verdicts on the installed vLLM can be trusted."""

from contextlib import ExitStack
from functools import cache

from sim.config.schema import Scenario
from sim.engines.layout import resolve
from sim.engines.loop import Engine
from sim.engines.timeline import Timeline
from sim.engines.vllm.install import SKIP_SELF_TEST, TESTED, import_vllm, needs_self_test
from sim.engines.worker import Server
from sim.errors import CannotCheck
from sim.result import Result
from sim.search.runner.inspection import Inspection
from sim.search.runner.shared import as_vllm_runs_it, blank_result
from sim.search.runner.summary import summarize
from sim.workload.feed import Feed


def trusted_vllm() -> str:
    """Import vLLM and return its version. One newer than any tested must pass a self-test."""
    version = import_vllm()
    if needs_self_test(version) and (failure := _self_test(version)):
        raise CannotCheck(
            f"vLLM {version} is newer than {TESTED[-1]}, and kvsan fails its self-test on it: "
            f"{failure}",
            f"use a tested release or a newer kvsan; if your own change to vLLM may be the cause, "
            f"set {SKIP_SELF_TEST}=1 to see the findings",
        )
    return version


@cache
def _self_test(version: str) -> str | None:
    from sim.engines.vllm.scheduler_only.driver import VllmCore  # These import vLLM.
    from sim.engines.vllm.scheduler_only.self_test import Plant, first_failure

    def judge(scenario: Scenario, plant: Plant) -> Result:
        scenario = as_vllm_runs_it(scenario)
        with ExitStack() as cleanup:
            feed, layout = Feed(scenario, cleanup), resolve(scenario)
            plant((core := VllmCore(scenario, layout, version)).scheduler)
            server, engine = (
                Server(scenario, layout),
                Engine(scenario, core, Timeline(feed.step_us)),
            )
            inspection = Inspection(server.start, feed)
            inspection.replay(server.events(engine.steps(feed.requests())), keep_going=False)
        return summarize(blank_result(scenario.name, "vllm"), scenario, server, inspection)

    return first_failure(judge)
