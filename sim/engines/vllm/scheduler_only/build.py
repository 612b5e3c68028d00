"""This module builds vLLM's configuration objects and its scheduler from a scenario."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from math import lcm
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from vllm import config as vllm_configs
from vllm.v1 import kv_cache_interface
from vllm.v1.core import kv_cache_utils
from vllm.v1.engine import core as engine_core

from sim.caches.groups import Group, Mamba, Ring, SlidingWindow
from sim.config.limits import MAX_TOKENS
from sim.config.schema import Config
from sim.engines.core import Derived
from sim.engines.layout import Layout
from sim.engines.vllm.options import known_to
from sim.engines.vllm.scheduler_only.versions import Dialect, retention_in_the_environment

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
    specs: list[Any]
    """It has each group's `KVCacheSpec`."""


def _nothing_to_do(*arguments: Any, **options: Any) -> None:
    pass


class StandInExecutor:
    """It answers what `EngineCore` asks of its workers at start-up, and owns no device."""

    def __init__(self, layers: dict[str, Any], vllm_config: Any) -> None:
        self._layers, self._cache_config = layers, vllm_config.cache_config

    def get_kv_cache_specs(self) -> list[dict[str, Any]]:
        return [dict(self._layers)]

    get_kv_cache_layer_configs = get_kv_cache_specs

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        return [[layout.name for layout in kv_cache_interface.KVCacheLayout]]

    def determine_available_memory(self) -> list[int]:
        """The pool's size comes from `num_gpu_blocks_override`, so any amount will do."""
        return [1 << 60]

    def initialize_from_config(self, plans: list[Any]) -> None:
        """A worker adopts these sizes from its plan, and its metadata builders go by them."""
        for name in ("hash_block_size", "cache_hit_alignment_tokens"):
            if hasattr(self._cache_config, name) and hasattr(plans[0], name):
                setattr(self._cache_config, name, getattr(plans[0], name))

    def collective_rpc(self, *call: Any, **options: Any) -> list[None]:
        return [None]

    set_kv_cache_layout = set_mamba_block_size = _nothing_to_do
    compile_or_warm_up_model = get_simple_cpu_offload_num_blocks = shutdown = _nothing_to_do


def build(config: Config, layout: Layout, dialect: Dialect) -> Built:
    """Run vLLM's own start-up, so that all that it derives for its scheduler is its own."""
    layers = {
        f"layers.{index}": dialect.layer(group, _shape(group, layout))
        for index, group in enumerate(layout.groups)
    }
    # vLLM refuses an interval that no group has a use for.
    has_a_use = any(isinstance(group, SlidingWindow | Mamba) for group in layout.groups)
    interval = config.retention_interval if config.prefix_caching and has_a_use else None
    with retention_in_the_environment(interval):
        vllm_config = _vllm_config(config, layout, interval)
        with _with_the_scenarios_pool(dialect):
            core = engine_core.EngineCore(vllm_config, partial(StandInExecutor, layers), False)
    scheduler = core.scheduler
    # vLLM itself sets this only for a KV connector, and none is simulated.
    scheduler.defer_block_free = config.defer_block_free
    lookahead = dialect.hash_lookahead(vllm_config, config.hash_lookahead)
    sizes = kv_cache_utils.resolve_kv_cache_block_sizes(scheduler.kv_cache_config, vllm_config)
    derived = Derived(
        scheduler_block_size=sizes[0],
        hash_block_size=sizes[1],
        lookahead_slots=scheduler.num_lookahead_tokens,
        hash_lookahead=lookahead,
        eagle_block_drop=config.lookahead_slots > 0 and not lookahead,
        needs_zeroing=bool(scheduler.kv_cache_config.needs_kv_cache_zeroing),
    )
    specs = [getattr(layer, "spec", layer) for layer in layers.values()]
    return Built(scheduler, core.request_block_hasher, derived, specs)


@contextmanager
def _with_the_scenarios_pool(dialect: Dialect) -> Iterator[None]:
    """A scenario names its own groups, and its pool need not hold a request of max_model_len."""

    def one_group_each(vllm_config: Any, layers: dict[str, Any]) -> list[Any]:
        return [dialect.cache_group(name, layer) for name, layer in layers.items()]

    with (
        patch.object(dialect.planner, "get_kv_cache_groups", one_group_each),
        patch.object(dialect.planner, "_check_enough_kv_cache_memory", _nothing_to_do),
        # These two suit only a process that starts one engine in its life.
        patch.object(engine_core, "freeze_gc_heap", _nothing_to_do),
        patch.object(engine_core, "enable_envs_cache", _nothing_to_do),
    ):
        yield


def _shape(group: Group, layout: Layout) -> dict[str, Any]:
    """Return a layer's shape, with a head count that gives every group the same page size."""
    sizes = [other.page_slots * _STORAGE[other.dtype].itemsize for other in layout.groups]
    dtype = _STORAGE[group.dtype]
    width = lcm(*sizes) // (group.page_slots * dtype.itemsize)
    if isinstance(group, Mamba):
        return {"block_size": group.block_size, "shapes": ((width, 2, 8),), "dtypes": (dtype,)}
    mode = kv_cache_interface.get_kv_quant_mode("fp8" if group.dtype == "fp8" else "auto")
    heads = {"num_kv_heads": width, "head_size": 8}
    return {"block_size": group.block_size, **heads, "dtype": dtype, "kv_quant_mode": mode}


def _vllm_config(config: Config, layout: Layout, retention: int | None) -> Any:
    model = _model_config(config.max_model_len)
    sizes = [group.block_size for group in layout.groups if not isinstance(group, Ring)]
    mode = "align" if any(group.aligned for group in layout.groups) else "none"
    in_some_versions = {"mamba_cache_mode": mode, "prefix_cache_retention_interval": retention}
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
            num_gpu_blocks_override=config.num_blocks,
            **known_to(vllm_configs.CacheConfig, in_some_versions),
        ),
        speculative_config=_speculative_config(config, model),
        device_config=vllm_configs.DeviceConfig("cpu"),
    )
    # vLLM wants no more sequences than batched tokens, which a small scenario's default breaks.
    vllm_config.scheduler_config.max_num_seqs = config.max_num_seqs
    return vllm_config


def _speculative_config(config: Config, model: Any) -> Any:
    speculative, cls = config.speculative, vllm_configs.SpeculativeConfig
    if not (speculative and speculative.k):
        return None
    options = {"prompt_lookup_min": 1, "prompt_lookup_max": 2}
    if speculative.method == "eagle":
        hashes = {"disable_lookahead_block_hashes": not speculative.lookahead_hashes}
        options = {"model": model.model, **known_to(cls, hashes)}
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
    """Make a model that is only a config.json. Its folder goes when the process ends."""
    folder = TemporaryDirectory(prefix="kvsan-model-")
    Path(folder.name, "config.json").write_text(json.dumps(_TINY_LLAMA))
    return folder
