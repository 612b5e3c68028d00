"""The built-in engine and vLLM's two. They share kvsan's layouts, Steps and recordings."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from sim.config.schema import Scenario
from sim.engines.step import Step
from sim.engines.vllm.project import PROJECT
from sim.result import Result
from sim.search.runner import Options, Watcher, trusted_vllm
from sim.search.runner.engine import Code, Engine, RealEngine
from sim.search.runner.real_worker import out_of_reach
from sim.search.runner.running import judge_in_vllms_manner, show_steps_in_vllms_manner
from sim.search.runner.trust import doubts_about_vllm
from sim.status import Unchecked

if TYPE_CHECKING:  # A plain run starts sooner without the generators.
    from sim.search.choices import Choices
    from sim.search.space import Document, Space

_FULL = {"kind": "full", "block_size": 8}
_WINDOW = {"kind": "sliding", "block_size": 8, "window": 24}
_STATES = {"kind": "mamba", "block_size": 8}


class Builtin(Engine):
    def judge(self, scenario: Scenario, watcher: Watcher | None, options: Options) -> Result:
        return judge_in_vllms_manner(scenario, watcher, options)

    def show_steps(self, scenario: Scenario, watch: Callable[[Step], None]) -> Result:
        return show_steps_in_vllms_manner(scenario, self.name, watch)

    def generate(self, choose: "Choices", space: "Space") -> "Document":
        from sim.search.generate import generate

        return generate(choose, space)


class VllmScheduler(Builtin):
    project = PROJECT

    def code(self) -> Code:
        return Code(*trusted_vllm(self.name))

    def self_test(self) -> list[Unchecked]:
        return doubts_about_vllm(self.name)


class Vllm(VllmScheduler, RealEngine):
    standard_models: ClassVar[Mapping[str, dict[str, Any]]] = {
        "full attention": {"groups": [_FULL], "num_blocks": 28},
        "fp8 and a window": {"groups": [_FULL | {"dtype": "fp8"}, _WINDOW], "num_blocks": 32},
        "Mamba hybrid": {"groups": [_FULL, _STATES], "num_blocks": 36},
    }

    def out_of_reach(self, scenario: Scenario) -> list[str]:
        return out_of_reach(scenario, self.name)

    def generate(self, choose: "Choices", space: "Space") -> "Document":
        from sim.search.vllm_cases import generate_for_vllm

        return generate_for_vllm(choose, space)

    def keeps_its_engine(self, document: "Document") -> bool:
        from sim.search.vllm_cases import keeps_its_engine

        return keeps_its_engine(document)

    def lacks_room(self, document: "Document", place: str) -> bool:
        """A stall names a line only if that would have refused so small a pool."""
        return bool(place)
