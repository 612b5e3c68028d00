"""Put the options that vLLM has settled on into the words of a scenario."""

import os
from dataclasses import fields
from typing import Any

from sim.engines.planning.plan import Features
from sim.engines.vllm.planning.meta.arguments import parsers

_OF_THE_SCHEDULER = {
    "max_num_batched_tokens": "max_num_batched_tokens",
    "max_num_seqs": "max_num_seqs",
    "chunked_prefill": "enable_chunked_prefill",
    "long_prefill_token_threshold": "long_prefill_token_threshold",
    "reserve_full_isl": "scheduler_reserve_full_isl",
    "watermark": "watermark",
    "policy": "policy",
    "async_scheduling": "async_scheduling",
}
_IN_THE_PLAN = {
    *_OF_THE_SCHEDULER.values(),
    *("max_model_len", "enable_prefix_caching", "prefix_match_unit", "encoder_cache_size"),
    *("prefix_cache_retention_interval", "block_size", "mamba_block_size", "mamba_cache_mode"),
    *("gpu_memory_utilization", "num_gpu_blocks_override", "kv_cache_memory_bytes"),
    *("enable_extensible_kv_cache", "kv_offloading_size", "kv_offloading_backend"),
    *("kv_cache_dtype_skip_layers", "mamba_cache_dtype", "mamba_ssm_cache_dtype"),
    *("calculate_kv_scales", "scheduler_cls"),
}
"""The plan, the traits or a key of the scenario already have what these options do."""
_WITHOUT_A_CACHE = "ngram_gpu", "suffix", "medusa", "mlp_speculator"
_RETENTION = "VLLM_PREFIX_CACHE_RETENTION_INTERVAL"


def scenario_config(config: Any, options: Any) -> dict[str, Any]:
    scheduler, cache, parallel = (
        config.scheduler_config,
        config.cache_config,
        config.parallel_config,
    )
    keys = {key: getattr(scheduler, name) for key, name in _OF_THE_SCHEDULER.items()}
    interval = getattr(cache, "prefix_cache_retention_interval", os.environ.get(_RETENTION))
    keys |= {
        "async_scheduling": bool(scheduler.async_scheduling),
        "max_model_len": config.model_config.max_model_len,
        "prefix_caching": bool(cache.enable_prefix_caching),
        "retention_interval": "dense" if interval is None else int(interval),
    }
    ranks = {
        name: getattr(parallel, name)
        for name in ("decode_context_parallel_size", "pipeline_parallel_size")
    }
    optional = {
        **{name: size for name, size in ranks.items() if size > 1},
        "prefix_match_unit": cache.prefix_match_unit,
        "speculative": _speculative(config),
        "engine_args": _further_options(config, options),
    }
    return keys | {name: value for name, value in optional.items() if value}


def features(config: Any, takes_media: bool) -> Features:
    model, transfer = config.model_config, config.kv_transfer_config
    given = ("kv_connector", "kv_connector_extra_config", "kv_load_failure_policy")
    return Features(
        cuda_graphs=config.compilation_config.cudagraph_mode.has_full_cudagraphs(),
        max_loras=config.lora_config.max_loras if config.lora_config else 0,
        media=takes_media,
        prompt_embeds=model.enable_prompt_embeds,
        sleep_mode=model.enable_sleep_mode,
        kv_transfer_config={name: getattr(transfer, name) for name in given} if transfer else {},
        is_generative=model.runner_type == "generate" and not model.is_encoder_decoder,
    )


def _speculative(config: Any) -> dict[str, Any] | None:
    """A drafter with no cache of its own is to the cache as the n-gram drafter is."""
    if not (drafting := config.speculative_config):
        return None
    keys = {"k": drafting.num_speculative_tokens, "method": drafting.method}
    if drafting.method in ("eagle", "eagle3", "mtp"):
        keys["method"] = "eagle"
    elif drafting.method in _WITHOUT_A_CACHE:
        keys["method"] = "ngram"
    if drafting.parallel_drafting and drafting.method != "dflash":
        keys["method"] = f"{drafting.method} with parallel_drafting"
    is_off = getattr(drafting, "disable_lookahead_block_hashes", False)
    return keys | ({"lookahead_hashes": False} if is_off else {})


def _further_options(config: Any, options: Any) -> dict[str, Any]:
    """Return the other options of the scheduler and the cache that the user has set."""
    names = {
        one.name for part in (config.scheduler_config, config.cache_config) for one in fields(part)
    }
    given = {
        name: value
        for name, value in vars(options).items()
        if name in names - _IN_THE_PLAN and value != parsers()[1].get_default(name)
    }
    if config.scheduler_config.disable_hybrid_kv_cache_manager:
        given["disable_hybrid_kv_cache_manager"] = True
    if config.kv_events_config and config.kv_events_config.enable_kv_cache_events:
        given["enable_kv_cache_events"] = True
    return given
