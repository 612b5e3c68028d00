"""Read a plan from the pools that SGLang's start-up has made."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from sim.caches.groups import Kind
from sim.engines.planning.plan import Features, Footprint, Overhead, PlannedGroup, PoolSource
from sim.engines.sglang.launch import srt
from sim.engines.sglang.plan import ARGUMENTS, MAMBA_CHUNK
from sim.engines.sglang.planning.flags import is_accounted_for
from sim.engines.sglang.planning.meta.machine import Card
from sim.engines.sglang.planning.plan import SglangPlan
from sim.errors import CannotCheck

_FORMATS = {
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
    torch.float32: "fp32",
    torch.float8_e4m3fn: "fp8",
    torch.float8_e5m2: "fp8_e5m2",
}
_KNOWN_CLASSES = {
    *("MHATokenToKVPool", "MLATokenToKVPool", "DSATokenToKVPool"),
    *("SWAKVPool", "HybridLinearKVPool"),
    *("TokenToKVPoolAllocator", "PagedTokenToKVPoolAllocator", "SWATokenToKVPoolAllocator"),
    *("ReqToTokenPool", "HybridReqToTokenPool"),
}
"""The stand-in model has these, or a pool that is addressed in the same way."""
_METHODS = {"NGRAM": "ngram", "EAGLE": "eagle", "EAGLE3": "eagle"}


class _Settings:
    """These are the options as SGLang has resolved them. Later releases keep them by subject."""

    def __init__(self, arguments: Any) -> None:
        context = srt("runtime_context")
        self._places = [arguments]
        if hasattr(context, "get_exec"):
            subjects = context.get_schedule(), context.get_memory(), context.get_spec()
            self._places[:0] = *subjects, context.get_exec().mamba, context.get_exec().kernel

    def __getitem__(self, name: str) -> Any:
        return next((getattr(one, name) for one in self._places if hasattr(one, name)), None)


def read_plan(
    scheduler: Any, card: Card, overhead: Overhead, given: Mapping[str, str], is_logged: bool
) -> SglangPlan:
    """`given` has the flag of each option that the user has set."""
    runner, settings = scheduler.tp_worker.model_runner, _Settings(scheduler.server_args)
    pool, page = runner.token_to_kv_pool, runner.page_size
    full, window = getattr(pool, "full_kv_pool", pool), getattr(pool, "swa_kv_pool", None)
    if not hasattr(full, "get_kv_size_bytes"):
        tokens = f"{runner.max_total_num_tokens:,} tokens"
        what = f"SGLang's {type(pool).__name__}, in which it would start with about {tokens}"
        raise CannotCheck(what, "test this model on a GPU")
    states = getattr(runner.req_to_token_pool, "mamba_pool", None)
    backend = settings["decode_attention_backend"] or settings["attention_backend"]
    groups = [_paged(Kind.FULL, full, runner, backend)]
    groups += [_paged(Kind.SLIDING, window, runner, backend)] if window else []
    groups += [_recurrent(states, settings, _chunk(runner))] if states else []
    tokens, length = runner.max_total_num_tokens, runner.model_config.context_len
    pool_bytes, limit = (
        _bytes_of(full) + (_bytes_of(window) if window else 0),
        settings["max_total_tokens"],
    )
    blocks, per_token = (
        tokens // page + 1,
        {one.kind: one.bytes_per_block // page for one in groups},
    )
    measured = PoolSource.LOG if is_logged else PoolSource.ESTIMATE
    return SglangPlan(
        architecture=runner.model_config.hf_config.architectures[0],
        version=card.version,
        device=card.device.name,
        dtype=_format(runner.model_config.dtype),
        groups=tuple(groups),
        backends=tuple(dict.fromkeys(one.backend for one in groups if one.backend)),
        num_blocks=blocks,
        pool_source=PoolSource.FLAG if limit and tokens > limit - page else measured,
        block_bytes=pool_bytes // blocks,
        token_capacity=tokens,
        concurrency=tokens / length,
        weight_bytes=card.weight_bytes,
        room_bytes=pool_bytes + card.taken_bytes,
        overhead=overhead,
        footprint=Footprint(
            unbounded_per_token=per_token[Kind.FULL],
            windowed_per_token=per_token.get(Kind.SLIDING, 0),
            state_per_request=groups[-1].bytes_per_block if states else 0,
        ),
        config=_config(runner, settings, given, bool(states)),
        features=Features(is_generative=runner.is_generation, media=bool(runner.is_multimodal)),
        window_tokens=window.size if window else 0,
        states=states.size if states else 0,
        has_host_cache=bool(settings["enable_hierarchical_cache"]),
        unfollowed=tuple(_unfollowed(runner, settings, given, bool(states))),
    )


def _format(dtype: Any) -> str:
    return _FORMATS.get(dtype, str(dtype).removeprefix("torch."))


def _bytes_of(pool: Any) -> int:
    return int(np.sum(pool.get_kv_size_bytes()))


def _paged(kind: Kind, pool: Any, runner: Any, backend: str) -> PlannedGroup:
    page, dtype = runner.page_size, _format(runner.kv_cache_dtype)
    token_bytes = _bytes_of(pool) // (pool.size + page)
    return PlannedGroup(
        kind=kind,
        block_size=page,
        kernel_block_size=page,
        layers=max(1, pool.layer_num),
        caches=pool.layer_num,
        bytes_per_block=token_bytes * page,
        dtype=dtype,
        formats=(dtype,),
        backend=backend,
        mla=runner.use_mla_backend,
        # SGLang's models do not count the query itself.
        window=runner.sliding_window_size + 1 if kind == Kind.SLIDING else None,
        kv_heads=getattr(pool, "head_num", None),
        head_size=getattr(pool, "head_dim", None),
        token_bytes=token_bytes // max(1, pool.layer_num),
    )


def _recurrent(pool: Any, settings: _Settings, chunk: int) -> PlannedGroup:
    """Its block size is the interval at which states are kept while decoding."""
    cache, interval = pool.mamba_cache, settings["mamba_track_interval"]
    layers, dtype = len(cache.temporal), _format(cache.temporal.dtype)
    state_bytes = sum(one[0, 0].nbytes for one in (*cache.conv, cache.temporal))
    return PlannedGroup(
        kind=Kind.MAMBA,
        block_size=interval,
        kernel_block_size=interval,
        layers=layers,
        caches=layers,
        bytes_per_block=state_bytes * layers,
        dtype=dtype,
        formats=(dtype,),
        backend=settings["linear_attn_backend"],
        state_bytes=state_bytes,
        checkpoint_alignment=chunk if chunk > 1 else None,
    )


def _config(
    runner: Any, settings: _Settings, given: Mapping[str, str], has_states: bool
) -> dict[str, Any]:
    chunk, method = (
        settings["chunked_prefill_size"] or -1,
        _METHODS.get(settings["speculative_algorithm"]),
    )
    config = {
        "max_model_len": runner.model_config.context_len,
        "max_num_seqs": runner.max_running_requests,
        "max_num_batched_tokens": chunk if chunk > 0 else settings["max_prefill_tokens"],
        "chunked_prefill": chunk > 0,
        "prefix_caching": not settings["disable_radix_cache"],
        "async_scheduling": not settings["disable_overlap_schedule"],
        "policy": "priority" if settings["enable_priority_scheduling"] else "fcfs",
    }
    names = [name for name in ARGUMENTS if name in given]
    names += ["max_prefill_tokens", "schedule_conservativeness"]
    names += ["mamba_radix_cache_strategy"] * has_states
    if method:
        nodes, is_eagle = settings["speculative_num_draft_tokens"], method == "eagle"
        drafts = settings["speculative_num_steps"] if is_eagle else nodes - 1
        config["speculative"] = {"k": drafts, "method": method}
        breadth = "speculative_eagle_topk" if is_eagle else "speculative_ngram_max_bfs_breadth"
        names += ["speculative_num_draft_tokens", breadth]
    return config | {
        "engine_args": {name: settings[name] for name in names if settings[name] is not None}
    }


def _unfollowed(
    runner: Any, settings: _Settings, given: Mapping[str, str], has_states: bool
) -> Iterator[str]:
    yield from (flag for name, flag in given.items() if not is_accounted_for(name))
    if (algorithm := settings["speculative_algorithm"]) and algorithm not in _METHODS:
        yield f"the drafts of {algorithm}"
    parts = runner.token_to_kv_pool, runner.token_to_kv_pool_allocator, runner.req_to_token_pool
    names = (type(part).__name__ for part in parts)
    yield from (f"SGLang's {name}" for name in names if name not in _KNOWN_CLASSES)
    if getattr(runner.token_to_kv_pool, "post_capture_active", False):
        yield "the size of a pool that is settled after CUDA graphs are captured"
    tracks = has_states and settings["mamba_radix_cache_strategy"] != "no_buffer"
    if tracks and not settings["disable_radix_cache"] and _chunk(runner) == 1:
        yield "Mamba checkpoints after every token"


def _chunk(runner: Any) -> int:
    return int(getattr(runner.model_config.hf_text_config, "mamba_chunk_size", MAMBA_CHUNK))
