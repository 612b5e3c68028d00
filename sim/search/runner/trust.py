"""Decide whether kvsan's verdicts on the installed vLLM can be trusted."""

from contextlib import ExitStack
from functools import cache
from typing import NamedTuple

from sim.config.schema import Scenario
from sim.engines.layout import resolve
from sim.engines.loop import Engine
from sim.engines.timeline import Timeline
from sim.engines.vllm import install
from sim.engines.vllm.project import releases
from sim.engines.vllm.self_test import Plant, first_failure
from sim.engines.worker import Server
from sim.errors import CannotCheck, Lacking
from sim.result import Result
from sim.search.runner.inspection import Inspection
from sim.search.runner.options import Options
from sim.search.runner.real_worker import on_the_real_worker, out_of_reach, vllm_process
from sim.search.runner.registry import VLLM
from sim.search.runner.shared import as_vllm_runs_it, blank_result
from sim.search.runner.summary import of_own_worker, summarize
from sim.status import Unchecked
from sim.workload.feed import Feed


class Vllm(NamedTuple):
    version: str
    folder: str


def trusted_vllm(engine: str) -> Vllm:
    """Import vLLM for this engine. One newer than any tested must pass a self-test.

    A checkout's own change may be what fails that test, so its findings are shown in any case.
    """
    vllm = _imported(engine)
    if checkout := releases.checkout():
        return vllm._replace(folder=checkout.origin)
    if doubts := doubts_about_vllm(engine):
        raise CannotCheck(doubts[0].what, doubts[0].advice)
    return vllm


def doubts_about_vllm(engine: str) -> list[Unchecked]:
    """Say why a run without a finding would prove nothing on this code."""
    vllm = _imported(engine)
    if not (install.needs_self_test(vllm.version) and (failure := _self_test(vllm, str(engine)))):
        return []
    what = f"vLLM {vllm.version} is newer than {releases.tested[-1]}, and kvsan fails its "
    advice = "use a tested release or a newer kvsan; if your own change to vLLM may be the cause, "
    advice += f"set {install.SKIP_SELF_TEST}=1 to see the findings"
    return [Unchecked(f"{what}self-test on it: {failure}", advice)]


def _imported(engine: str) -> Vllm:
    if engine == VLLM:
        return Vllm(*vllm_process().ready)
    return Vllm(install.import_vllm(), install.vllm_folder())


@cache
def _self_test(vllm: Vllm, engine: str) -> str | None:
    blank = blank_result("self-test", engine)

    def with_its_worker(scenario: Scenario, plant: Plant | None) -> Result | None:
        if out_of_reach(scenario, VLLM):
            return None
        try:
            return on_the_real_worker(blank, scenario, None, Options(VLLM), plant)
        except Lacking:
            return None

    def scheduler_alone(scenario: Scenario, plant: Plant | None) -> Result:
        from sim.engines.vllm.scheduler_only.driver import VllmCore  # It imports vLLM.

        scenario = as_vllm_runs_it(scenario)
        with ExitStack() as cleanup:
            feed, layout = Feed(scenario, cleanup), resolve(scenario)
            core, server = VllmCore(scenario, layout, vllm.version), Server(scenario, layout)
            if plant:
                plant(core.scheduler)
            steps = Engine(scenario, core, Timeline(feed.step_us)).steps(feed.requests())
            inspection = Inspection(server.start, feed)
            inspection.replay(server.events(steps), keep_going=False)
        result, paths = of_own_worker(inspection.conclude(blank), scenario, server)
        return summarize(result, scenario, inspection, paths)

    return first_failure(with_its_worker if engine == VLLM else scheduler_alone)
