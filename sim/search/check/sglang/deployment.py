"""This is a model under the flags of `sglang serve`."""

import re
from collections.abc import Callable

from sim.config.devices import CUDA, DEVICES
from sim.engines.planning.plan import Answer, Flag, Query
from sim.engines.sglang.planning.asking import PLANNER
from sim.engines.sglang.planning.flags import only_serves
from sim.errors import CannotCheck
from sim.search.check.deployment import Deployment, Planned, known_as
from sim.search.runner import SGLANG

_OF_THE_MACHINE = re.compile(r"\w+_(IP|PORT|KEY|ROOT|DIR|PATH|FILE|PACKAGE|PLUGINS|MODELSCOPE)")
_SETS_THE_GPUS = "model_path", "config", "tp_size", "enable_dp_attention", "nnodes"


class SglangDeployment(Deployment):
    engine, planner, set_aside = SGLANG, PLANNER, "CUDA and NCCL"
    advice_on_memory = "give the start-up's --log, or raise --mem-fraction-static"

    def may_lose(self, name: str, answer: Answer) -> bool:
        known = known_as(name, answer)
        return not known or answer.flags[known].option not in _SETS_THE_GPUS

    def _follows(self, variable: str) -> bool:
        return variable.startswith("SGLANG_") and not _OF_THE_MACHINE.fullmatch(variable)

    def _shapes_nothing(self, name: str, flag: Flag) -> bool:
        return only_serves(flag.option)

    def _ask(self, query: Query, meanwhile: Callable[[], object]) -> Planned:
        if DEVICES[query.gpu].platform != CUDA:
            raise CannotCheck(f"SGLang on {query.gpu}", "kvsan plans it only for NVIDIA's cards")
        return super()._ask(query, meanwhile)
