"""This is a model under the flags of `vllm serve`."""

import re
from collections.abc import Callable
from dataclasses import replace

from sim.config.devices import ASCEND, DEVICES
from sim.engines.planning.command_line import (
    by_flag,
)
from sim.engines.planning.plan import Flag, Query
from sim.engines.vllm.planning import ascend
from sim.engines.vllm.planning.asking import PLANNER
from sim.search.check.deployment import Deployment, Planned
from sim.search.runner import VLLM

FRONT_END = "Frontend"
_ONLY_NAMES = "--served-model-name", "--download-dir", "--hf-token", "--master-addr", "--seed"
_FOLLOWED = re.compile(r"VLLM_\w+|PYTORCH_CUDA_ALLOC_CONF")
_OF_THE_MACHINE = re.compile(
    r"VLLM_(LOGGING_\w+|HOST_IP|PORT|API_KEY|USE_MODELSCOPE|\w+_(ROOT|DIR|PATH))"
)


class VllmDeployment(Deployment):
    engine, planner, set_aside = VLLM, PLANNER, "activations"
    advice_on_memory = (
        "give the start-up's --log, or the --kv-cache-memory-bytes that vLLM measures"
    )

    def _follows(self, variable: str) -> bool:
        return bool(_FOLLOWED.fullmatch(variable)) and not _OF_THE_MACHINE.fullmatch(variable)

    def _shapes_nothing(self, name: str, flag: Flag) -> bool:
        return flag.section == FRONT_END or name in _ONLY_NAMES

    def _ask(self, query: Query, meanwhile: Callable[[], object]) -> Planned:
        if DEVICES[query.gpu].platform != ASCEND:
            return super()._ask(query, meanwhile)
        flags = by_flag(query.words)
        planned = super()._ask(replace(query, words=tuple(ascend.words_for_vllm(flags))), meanwhile)
        if planned.models:
            planned.answer = ascend.as_on_ascend(planned.answer, flags, planned.models[0])
            planned.notes.append(ascend.NOTE)
        return planned
