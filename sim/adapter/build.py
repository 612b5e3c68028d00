"""From a scenario to vLLM's configuration objects, and its scheduler."""

import json
from functools import cache
from math import lcm
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from vllm import config as vllm_configs
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1 import kv_cache_interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.structured_output import StructuredOutputManager

from sim.adapter.versions import Dialect
from sim.core.errors import InputError
from sim.core.formats import FORMATS
from sim.core.groups import Group
from sim.engine.core import Derived
from sim.layout import Layout
from sim.scenario.limits import MAX_TOKENS
from sim.scenario.schema import Config

_TINY_LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": 128,
    "max_position_embeddings": MAX_TOKENS,
}

# The scheduler only asks whether two formats differ.
_STORAGE = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.uint8,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
    "int8": torch.int8,
    "nvfp4": torch.float4_e2m1fn_x2,
}


class Built(NamedTuple):
    scheduler: Any
    block_hasher: Any
    derived: Derived


def build(config: Config, layout: Layout, dialect: Dialect) -> Built:
    groups = [
        dialect.cache_group(f"layer.{index}", group, _shape(group, layout))
        for index, group in enumerate(layout.groups)
    ]
    try:
        vllm_config = _vllm_config(config, layout, dialect)
    except ValueError as error:
        # pydantic wraps vLLM's own message in a report on every field.
        cause = error.errors()[0]["msg"] if hasattr(error, "errors") else str(error)
        cause = " ".join(cause.removeprefix("Value error, ").split())
        raise InputError(f"vLLM {dialect.version} will not start: {cause}") from None
    cache = kv_cache_interface.KVCacheConfig(config.num_blocks, [], groups)
    block_size, hash_size = kv_cache_utils.resolve_kv_cache_block_sizes(cache, vllm_config)
    # vLLM refuses an interval that no group has a use for.
    retains = config.prefix_caching and any(g.kind in ("sliding", "mamba") for g in layout.groups)
    with dialect.retention(cache, config.retention_interval if retains else None):
        scheduler = (AsyncScheduler if config.async_scheduling else Scheduler)(
            vllm_config=vllm_config,
            kv_cache_config=cache,
            structured_output_manager=StructuredOutputManager(vllm_config),
            block_size=block_size,
            hash_block_size=hash_size,
        )
    # vLLM itself sets this only for a KV connector, and none is simulated.
    scheduler.defer_block_free = config.defer_block_free
    lookahead = dialect.hash_lookahead(vllm_config, config.hash_lookahead)
    hasher = None
    if config.prefix_caching:
        hash_function = get_hash_fn_by_name(vllm_config.cache_config.prefix_caching_hash_algo)
        kv_cache_utils.init_none_hash(hash_function)
        hasher = kv_cache_utils.get_request_block_hasher(hash_size, hash_function, *lookahead)
    derived = Derived(
        scheduler_block_size=block_size,
        hash_block_size=hash_size,
        lookahead_slots=scheduler.num_lookahead_tokens,
        hash_lookahead=sum(lookahead),
        eagle_block_drop=config.lookahead_slots > 0 and not sum(lookahead),
        needs_zeroing=bool(cache.needs_kv_cache_zeroing),
    )
    return Built(scheduler, hasher, derived)


def _shape(group: Group, layout: Layout) -> dict[str, Any]:
    """Head counts that give every group the same page size."""
    page = lcm(*(other.page_slots * FORMATS[other.dtype].bytes_of(16) for other in layout.groups))
    width = page // (group.page_slots * FORMATS[group.dtype].bytes_of(16))
    dtype = _STORAGE[group.dtype]
    if group.kind == "mamba":
        return {"block_size": group.block_size, "shapes": ((width, 2, 8),), "dtypes": (dtype,)}
    mode = kv_cache_interface.get_kv_quant_mode("fp8" if group.dtype == "fp8" else "auto")
    heads = {"num_kv_heads": width, "head_size": 8}
    return {"block_size": group.block_size, **heads, "dtype": dtype, "kv_quant_mode": mode}


def _vllm_config(config: Config, layout: Layout, dialect: Dialect) -> Any:
    model = _model_config(config.max_model_len)
    sizes = [group.block_size for group in layout.groups if group.kind != "ring"]
    aligned = any(group.aligned for group in layout.groups)
    vllm_config = vllm_configs.VllmConfig(
        model_config=model,
        scheduler_config=vllm_configs.SchedulerConfig(
            max_model_len=config.max_model_len,
            is_encoder_decoder=False,
            max_num_batched_tokens=config.max_num_batched_tokens,
            max_num_seqs=min(config.max_num_seqs, config.max_num_batched_tokens),
            enable_chunked_prefill=config.chunked_prefill,
            long_prefill_token_threshold=config.long_prefill_token_threshold,
            scheduler_reserve_full_isl=config.reserve_full_isl,
            watermark=config.watermark,
            policy=config.policy,
            async_scheduling=config.async_scheduling,
        ),
        cache_config=vllm_configs.CacheConfig(
            block_size=min(sizes, default=layout.groups[0].block_size),
            enable_prefix_caching=config.prefix_caching,
            **dialect.cache_options(vllm_configs.CacheConfig, aligned),
        ),
        speculative_config=_speculative_config(config, model, dialect),
        device_config=vllm_configs.DeviceConfig("cpu"),
    )
    vllm_config.cache_config.num_gpu_blocks = config.num_blocks
    # vLLM wants no more sequences than batched tokens, which a small scenario's default breaks.
    vllm_config.scheduler_config.max_num_seqs = config.max_num_seqs
    return vllm_config


def _speculative_config(config: Config, model: Any, dialect: Dialect) -> Any:
    speculative, cls = config.speculative, vllm_configs.SpeculativeConfig
    if not (speculative and speculative.k):
        return None
    options = {"prompt_lookup_min": 1, "prompt_lookup_max": 2}
    if speculative.method == "eagle":
        options = {"model": model.model, **dialect.eagle_options(cls, speculative.lookahead_hashes)}
    return cls(
        method=speculative.method,
        num_speculative_tokens=speculative.k,
        target_model_config=model,
        target_parallel_config=vllm_configs.ParallelConfig(),
        **options,
    )


@cache
def _model_config(max_model_len: int) -> Any:
    return vllm_configs.ModelConfig(
        model=_model_folder().name,
        skip_tokenizer_init=True,
        max_model_len=max_model_len,
        dtype="bfloat16",
    )


@cache
def _model_folder() -> TemporaryDirectory[str]:
    """A model that is only a config.json. The folder goes when the process ends."""
    folder = TemporaryDirectory(prefix="kvsan-model-")
    Path(folder.name, "config.json").write_text(json.dumps(_TINY_LLAMA))
    return folder
