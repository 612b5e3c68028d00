"""The engine `sglang`, as kvsan's own process sees it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar

from sim.caches.groups import Group, Kind
from sim.config.load import parse
from sim.config.schema import Scenario
from sim.engines.real.process import EngineProcess, EngineRun
from sim.engines.real.releases import numbers_of
from sim.engines.sglang.job import Job
from sim.engines.sglang.plan import FOLLOWED, TRACK_INTERVAL, beyond_the_pools, plan_engine
from sim.engines.sglang.project import PROJECT, releases
from sim.engines.vllm.install import SKIP_SELF_TEST
from sim.result import GroupLayout, Result
from sim.search.choices import Choices
from sim.search.runner import SGLANG, Options, Watcher
from sim.search.runner.engine import Code, RealEngine
from sim.search.runner.inspection import describe
from sim.search.runner.streamed import Run, names_sources
from sim.search.sglang_cases import generate_for_sglang, has_room
from sim.search.space import Document, Space
from sim.status import Status, Unchecked
from sim.workload.feed import Feed

_FULL = {"kind": "full", "block_size": 8}
_SELF_TEST: Document = {
    "config": {"prefix_caching": True, "async_scheduling": True, "max_num_seqs": 2},
    "transfer": {"source": "host"},
    "requests": [
        {"prompt": [[first, 140]], "max_tokens": 4, "arrival": 12 * index}
        for index, first in enumerate((1000, 1000, 2000, 3000, 1000))
    ],
}
"""On each standard model, these requests must run clean, and reach the paths below."""
_SELF_TEST_PATHS = "prefix-hit", "eviction", "offload", "load"


class Sglang(RealEngine):
    follows = FOLLOWED
    project = PROJECT
    standard_models: ClassVar[Mapping[str, dict[str, Any]]] = {
        "full attention": {"groups": [_FULL], "num_blocks": 28},
        "a window": {
            "groups": [_FULL, {"kind": "sliding", "block_size": 8, "window": 24}],
            "num_blocks": 32,
        },
        "Mamba hybrid": {"groups": [_FULL, {"kind": "mamba", "block_size": 16}], "num_blocks": 28},
    }

    def code(self) -> Code:
        version, folder = EngineProcess.shared(PROJECT).ready
        return Code(version, checkout.origin if (checkout := releases.checkout()) else folder)

    def out_of_reach(self, scenario: Scenario) -> list[str]:
        return super().out_of_reach(scenario) or list(beyond_the_pools(scenario.config))

    def self_test(self) -> list[Unchecked]:
        """On code that kvsan was not tested with, it might see too little of the tree or a copy."""
        version, folder = EngineProcess.shared(PROJECT).ready
        is_known = (numbers_of(version) or ()) <= (numbers_of(releases.tested[-1]) or ())
        is_skipped = (is_known and not releases.checkout()) or os.environ.get(SKIP_SELF_TEST) == "1"
        if is_skipped or not (failure := _self_test(folder)):
            return []
        what = f"this SGLang, which differs from the tested releases: {failure}"
        advice = "mend what a change has broken, or else use a newer kvsan"
        return [Unchecked(what, f"{advice}; {SKIP_SELF_TEST}=1 skips this self-test")]

    def start(self, scenario: Scenario, feed: Feed, options: Options) -> Run:
        about = feed.total, feed.step_us, names_sources(feed, options)
        job = Job(scenario, plan_engine(scenario), *about)
        return EngineRun(EngineProcess.shared(PROJECT), job, feed.requests())

    def run(self, scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
        """Each group has a pool of its own, and a result describes only the first pool."""
        result = super().run(scenario, watcher, options)
        others = EngineProcess.shared(PROJECT).notes.traits if result.groups else ()
        return replace(result, groups=(*result.groups, *(_layout(one, scenario) for one in others)))

    def generate(self, choose: Choices, space: Space) -> Document:
        return generate_for_sglang(choose, space)

    def has_room(self, document: Document) -> bool:
        return has_room(document)

    def lacks_room(self, document: Document, place: str) -> bool:
        """A stall names a line if SGLang gave the request up. To keep it waiting is a fault."""
        return bool(place) and not has_room(document)


def _layout(group: Group, scenario: Scenario) -> GroupLayout:
    """A request has one Mamba state, so the size to tell is the interval at which one is kept."""
    if group.kind != Kind.MAMBA:
        return describe(group)
    interval = plan_engine(scenario).groups[Kind.MAMBA].block_size or TRACK_INTERVAL
    return replace(describe(group), block_size=interval, kernel_block_size=interval)


@cache
def _self_test(folder: str) -> str | None:
    engine = Sglang(SGLANG)
    for name, config in engine.standard_models.items():
        scenario = parse(_SELF_TEST | {"config": _SELF_TEST["config"] | config})
        result = engine.run(scenario, None, Options(SGLANG, is_search=True))
        if result.status != Status.CLEAN:
            return f"a sound scenario with {name} gives {result.outcome}"
        if missed := [path for path in _SELF_TEST_PATHS if not result.paths.get(path)]:
            return f"with {name}, kvsan sees no {missed[0]}"
    return None
