"""The real flags and variables that change the KV cache and are not modelled.

Any other flag that a release has and `options` does not read leaves the cache alone.
"""

import re
from dataclasses import dataclass
from typing import Any

from sim.status import Unchecked


@dataclass(frozen=True)
class Gap:
    """This is a part of the command that kvsan cannot follow."""

    entry: Unchecked
    reshapes: bool = True
    """It may change the layout or the pool, so a plan made without it would say nothing."""


_OFF = (None, False)
_OF_SCHEDULING = "a way of scheduling"

# Each flag has what it asks for, and the values at which it does nothing.
_ON_TOP: dict[str, tuple[str, tuple[Any, ...]]] = {
    "--kv-transfer-config": ("KV transfer", _OFF),
    "--kv-offloading-size": ("KV offloading", _OFF),
    "--ec-transfer-config": ("transfer of the encoder's cache", _OFF),
    "--enable-lora": ("LoRA, whose adapters enter the cache's keys", _OFF),
    "--enable-prompt-embeds": ("prompt embeddings, which enter the cache's keys", _OFF),
    "--enable-sleep-mode": ("sleep mode, which discards the cache", _OFF),
    "--weight-transfer-config": ("new weights under a live cache", _OFF),
    "--enable-elastic-ep": ("ranks that come and go", _OFF),
    "--prefix-match-unit": ("prefix hits inside a block", _OFF),
    "--enable-mamba-shared-prefix-checkpoint": ("further Mamba checkpoints", _OFF),
    "--kv-sharing-fast-prefill": ("a prefill that skips the layers which share a cache", _OFF),
    "--disable-chunked-mm-input": (_OF_SCHEDULING, _OFF),
    "--long-prefill-token-threshold-adaptive": (_OF_SCHEDULING, _OFF),
    "--max-num-partial-prefills": (_OF_SCHEDULING, (1,)),
    "--max-long-partial-prefills": (_OF_SCHEDULING, (1,)),
    "--max-num-scheduled-tokens": (_OF_SCHEDULING, _OFF),
    "--max-num-active-seqs": (_OF_SCHEDULING, _OFF),
    "--prefill-schedule-interval": (_OF_SCHEDULING, (1,)),
    "--async-scheduling-depth": (_OF_SCHEDULING, ()),
    "--cache-aware-admission-window": (_OF_SCHEDULING, _OFF),
    "--pp-microbatch-min-tokens": (_OF_SCHEDULING, _OFF),
    "--enable-dbo": ("micro-batches", _OFF),
    "--ubatch-size": ("micro-batches", (0, 1)),
    "--scheduler-cls": ("another scheduler", _OFF),
}
_RESHAPING: dict[str, tuple[str, tuple[Any, ...]]] = {
    "--decode-context-parallel-size": ("context parallelism", (1,)),
    "--prefill-context-parallel-size": ("context parallelism", (1,)),
    "--disable-sliding-window": ("a model without its windows", _OFF),
    "--swa-bounded-replay": ("replay of a window", _OFF),
    "--use-replayssm": ("replay of Mamba's inputs", _OFF),
    "--mamba-prefill-backend": ("another Mamba prefill", ("auto",)),
    "--cpu-offload-gb": ("weights in host memory", _OFF),
    "--offload-group-size": ("weights in host memory", _OFF),
    "--engram-config": ("the place of the n-gram table", _OFF),
    "--quantization-config": ("quantisation as the weights load", _OFF),
    "--override-attention-dtype": ("another format for attention", _OFF),
    "--hf-config-path": ("another config than the model's", _OFF),
    "--config-format": ("another config than config.json", ("auto", "hf")),
    "--model-impl": ("other code for the model", ("auto", "vllm")),
    "--model-class-overrides": ("other code for the model", ({},)),
    "--worker-cls": ("another worker", ("auto",)),
    "--runner": ("a server that does not generate", ("auto", "generate")),
    "--convert": ("a server that does not generate", ("auto", "none")),
    "--mm-encoder-only": ("a server that does not generate", _OFF),
    "--diffusion-config": ("diffusion decoding", _OFF),
    "--additional-config": ("a plug-in's settings", ("{}",)),
}
_HARMLESS_KEYS = re.compile(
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


def gap_of_flag(flag: str, value: Any) -> Gap | None:
    """A flag may also be a key of the speculative or the attention config, after a dot."""
    if "." in flag:
        harmless = value is None or _HARMLESS_KEYS.fullmatch(flag)
        return None if harmless else gap(f"{flag}, which is not modelled")
    feature, neutral = _ON_TOP.get(flag) or _RESHAPING.get(flag) or ("", ())
    if not feature or value in neutral:
        return None
    return gap(f"{flag}, which is not modelled: it asks for {feature}", flag in _RESHAPING)


def gap_of_variable(name: str, value: str) -> Gap | None:
    if not _VARIABLES.fullmatch(name) or (name in _OFF_BY_DEFAULT and value in ("0", "false")):
        return None
    return gap(f"the variable {name}, which is not modelled")


def matters(flag: str) -> bool:
    return flag in _ON_TOP or flag in _RESHAPING
