"""This module sorts the flags and variables that the planner does not model.

Such a flag leaves a verdict clean only if unmodelled.toml lists it, with its value, as harmless.
"""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sim.status import Unchecked


@dataclass(frozen=True)
class Gap:
    """This is a part of the command that kvsan cannot follow."""

    entry: Unchecked
    reshapes: bool = True
    """It may change the layout or the pool, so a plan made without it would say nothing."""


_FLAGS = tomllib.loads(Path(__file__).with_name("unmodelled.toml").read_text("utf-8"))
_ON_TOP, _RESHAPING = _FLAGS["on_top"], _FLAGS["reshaping"]
_HARMLESS = dict.fromkeys(_FLAGS["harmless"], ".*") | _FLAGS["harmless_values"]
_KEYS_APART_FROM_THE_CACHE = re.compile(
    r"--speculative-config\.(prompt_lookup_m..|suffix_decoding_.*|draft_tensor_parallel_size"
    r"|enforce_eager|(code_)?revision|quantization|moe_backend|draft_load_config|fly_.*|synthetic_.*"
    r"|(rejection|draft)_sample_method|use_local_argmax_reduction|draft_lm_head_quantization)"
    r"|--attention-config\.(.*_splits_for_cuda_graph|disable_flashinfer_q_quantization"
    r"|use_prefill_query_quantization|mla_prefill_backend)"
)
_VARIABLES = re.compile(
    r"VLLM_(KV_CACHE_LAYOUT|SSM_CONV_STATE_LAYOUT|PREFIX_CACHE_RETENTION_INTERVAL|MLA_DISABLE"
    r"|ALLOW_CHUNKED_LOCAL_ATTN_WITH_HYBRID_KV_CACHE|PP_LAYER_PARTITION|BATCH_INVARIANT|DP_SIZE"
    r"|USE_V2_MODEL_RUNNER|ATTENTION_BACKEND|MODEL_REDIRECT_PATH|ASCEND_.*"
    r"|ROCM_(USE_AITER(_MHA|_MLA|_UNIFIED_ATTENTION)?|SHUFFLE_KV_CACHE_LAYOUT))"
)
_OFF_BY_DEFAULT = ("VLLM_MLA_DISABLE", "VLLM_BATCH_INVARIANT", "VLLM_ROCM_USE_AITER")


def gap(what: str, reshapes: bool = True) -> Gap:
    advice = "leave it out to check the rest, and test that part on a GPU"
    return Gap(Unchecked(what, advice), reshapes)


def doubt_about_start(what: str) -> Gap:
    advice = "leave it out to check the rest, and start vLLM once to test it"
    return Gap(Unchecked(f"whether vLLM starts with {what}", advice), reshapes=False)


def gap_of_flag(flag: str, value: Any) -> Gap | None:
    """A flag may also be a key of the speculative or the attention config, after a dot."""
    if "." in flag and value is not None and not _KEYS_APART_FROM_THE_CACHE.fullmatch(flag):
        return gap(f"{flag}, which is not modelled")
    row = _ON_TOP.get(flag) or _RESHAPING.get(flag)
    if not row:
        is_off = value is None or value is False
        return None if is_off or _is_harmless(flag, value) else doubt_about_start(flag)
    if value in row.get("neutral", (None, False)):
        return None
    return gap(f"{flag}, which is not modelled: it asks for {row['feature']}", flag in _RESHAPING)


def gap_of_variable(name: str, value: str) -> Gap | None:
    if not _VARIABLES.fullmatch(name) or (name in _OFF_BY_DEFAULT and value in ("0", "false")):
        return None
    return gap(f"the variable {name}, which is not modelled")


def matters(flag: str) -> bool:
    return flag in _ON_TOP or flag in _RESHAPING


def _is_harmless(flag: str, value: Any) -> bool:
    if flag in _HARMLESS:
        return bool(re.fullmatch(_HARMLESS[flag], str(value), re.DOTALL))
    return isinstance(value, dict) and all(
        _is_harmless(f"{flag}.{key}", each) for key, each in value.items()
    )
