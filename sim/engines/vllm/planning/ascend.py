"""This is kvsan's small model of vllm-ascend, whose own code needs Huawei's libraries.

vLLM's start-up plans as for a Hopper card, and these rules are laid over it.
"""

import re
from dataclasses import replace

from sim.config.devices import DEVICES
from sim.engines.planning.command_line import Given
from sim.engines.planning.plan import Answer, Plan, PlannedGroup
from sim.engines.planning.source import MODELSLIM, Model
from sim.errors import Refusal
from sim.faults import dtype_resolution

BLOCK_SIZE = 128
NOTE = (
    f"vllm-ascend cannot run here, so this is a model of it: vLLM's own code, with blocks of "
    f"{BLOCK_SIZE} tokens and Ascend's rule for quantised caches"
)
_INT8, _OWN_VALUE = re.compile(r"\bint8\b"), re.compile(r"(.*=)?ascend(_mla|_sfa)?", re.IGNORECASE)


def words_for_vllm(flags: list[Given]) -> list[str]:
    """int8 takes the room of fp8, which vLLM knows."""
    kept = (flag for flag in flags if not (flag.name and _OWN_VALUE.fullmatch(flag.words[-1])))
    words = [_INT8.sub("fp8", word) if flag.name else word for flag in kept for word in flag.words]
    is_sized = any(flag.name == "--block-size" for flag in flags)
    return words if is_sized else [*words, "--block-size", str(BLOCK_SIZE)]


def as_on_ascend(answer: Answer, flags: list[Given], model: Model) -> Answer:
    if not (plan := answer.plan) or answer.refusal:
        return answer
    is_int8 = any(_INT8.search(word) for flag in flags if flag.name for word in flag.words)
    groups = tuple(_on_ascend(group, is_int8) for group in plan.groups)
    backends = tuple(dict.fromkeys(group.backend for group in groups if group.backend))
    plan = replace(plan, groups=groups, backends=backends, layer_faults=())
    try:
        for group in (one for one in groups if one.head_size):
            _require_served(group, plan, model)
    except Refusal as refusal:
        return replace(answer, plan=plan, refusal=str(refusal))
    return replace(answer, plan=plan)


def _on_ascend(group: PlannedGroup, is_int8: bool) -> PlannedGroup:
    if not group.head_size:
        return group
    backend = "ASCEND_SFA" if group.indexer_dtype else "ASCEND_MLA" if group.mla else "ASCEND"
    dtype = "int8" if is_int8 and group.dtype == "fp8" else group.dtype
    return replace(group, backend=backend, dtype=dtype, kernel_block_size=BLOCK_SIZE)


def _require_served(group: PlannedGroup, plan: Plan, model: Model) -> None:
    if group.block_size % BLOCK_SIZE:
        raise Refusal(f"Ascend needs blocks of a multiple of {BLOCK_SIZE}, not {group.block_size}")
    described = model.files.get(MODELSLIM, {})
    stated = str(described.get("kv_cache_type") or described.get("fa_quant_type") or "")
    cache = dtype_resolution.Cache(
        asked=group.dtype,
        model_dtype=plan.dtype,
        device=DEVICES["ascend"],
        checkpoint=("fp8" if "FP8" in stated.upper() else "int8") if stated else None,
        indexer=False,
        sparse=group.indexer_dtype is not None,
        sparse_8bit=False,
    )
    dtype_resolution.option(cache)
