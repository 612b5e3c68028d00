"""Start vLLM's engine core from its own `EngineArgs`, as `vllm serve` does."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from math import gcd
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from vllm.config import SchedulerConfig, SpeculativeConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.engine import core as engine_core
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from sim.caches.groups import Mamba, SlidingWindow
from sim.config.limits import MAX_TOKENS
from sim.engines.device.patching import returning
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu import model
from sim.engines.vllm.cpu.connectors import connector_options
from sim.engines.vllm.cpu.drafters.options import draft_model_options, require_the_v2_runner
from sim.engines.vllm.cpu.engine_args import METRICS, further_options
from sim.engines.vllm.cpu.executor import parallel_options
from sim.engines.vllm.cpu.identities.options import architecture, feature_options
from sim.engines.vllm.cpu.layers.attention import serve_block_sizes
from sim.engines.vllm.cpu.platform import stand_in_for_package
from sim.engines.vllm.cpu.versions import planner
from sim.engines.vllm.cpu.worker import StandInWorker
from sim.engines.vllm.options import known_to
from sim.engines.vllm.plan import HEAD_SIZE, EnginePlan
from sim.trace.events import DEVICE

_RETENTION, _V2 = "VLLM_PREFIX_CACHE_RETENTION_INTERVAL", "VLLM_USE_V2_MODEL_RUNNER"


@dataclass
class Started:
    plan: EnginePlan
    vocabulary_size: int
    core: Any
    workers: list[StandInWorker]
    new_scheduler: Any
    """It makes another scheduler with the arguments that the core gave to the first."""
    refused_at: str | None
    """vLLM would not start, since this line finds the pool too small for `max_model_len`."""


def start(
    plan: EnginePlan,
    vocabulary_size: int,
    node: str = DEVICE,
    connector: dict[str, Any] | None = None,
) -> Started:
    """`connector` has the `EngineArgs` of a node that works with another."""
    sizes = (
        layer.group.block_size
        for layer in (*plan.layers, plan.drafter)
        if layer and layer.group.is_attention
    )
    serve_block_sizes(plan.kernel_block_size, gcd(16, *sizes))
    StandInWorker.node, StandInWorker.started = node, []
    options = _options(plan, _model_folder(plan, vocabulary_size))
    options |= further_options(plan.config.engine_args or {}, options)
    options |= connector or connector_options(plan, node)
    executor = options.get("distributed_executor_backend", UniProcExecutor)
    get_class, makers = SchedulerConfig.get_scheduler_cls, []

    def remembering(config: Any) -> Any:
        def make(**arguments: Any) -> Any:
            makers.append(lambda: get_class(config)(**arguments))
            return makers[-1]()

        return make

    interval = _retention_interval(plan)
    options |= (known := known_to(EngineArgs, {"prefix_cache_retention_interval": interval}))
    variables = {_V2: str(int(plan.model_runner == "v2"))} if plan.model_runner else {}
    with patch.dict(os.environ, variables), _one_of_many_engines(), _on_any_pool() as refusals:
        vllm_config = EngineArgs(**options).create_engine_config()
        require_the_v2_runner(plan, vllm_config)
        # Early releases take the interval from the environment, and refuse it for joined groups.
        is_joined = vllm_config.scheduler_config.disable_hybrid_kv_cache_manager
        if not (known or is_joined or interval is None):
            os.environ[_RETENTION] = variables[_RETENTION] = str(interval)
        with patch.object(SchedulerConfig, "get_scheduler_cls", remembering):
            core = engine_core.EngineCore(vllm_config, executor, options.get(METRICS, False))

    def new_scheduler() -> Any:
        with patch.dict(os.environ, variables):
            return makers[0]()

    return Started(
        plan,
        vocabulary_size,
        core,
        StandInWorker.started,
        new_scheduler,
        next(iter(refusals), None),
    )


def _options(plan: EnginePlan, folder: str) -> dict[str, Any]:
    config = plan.config
    options = {
        "model": folder,
        "skip_tokenizer_init": True,
        "load_format": "dummy",
        "dtype": "bfloat16",
        "worker_cls": f"{StandInWorker.__module__}.{StandInWorker.__name__}",
        "max_model_len": config.max_model_len,
        "max_num_batched_tokens": config.max_num_batched_tokens,
        "max_num_seqs": min(config.max_num_seqs, config.max_num_batched_tokens),
        "block_size": plan.block_size,
        "num_gpu_blocks_override": config.num_blocks,
        "enable_prefix_caching": config.prefix_caching,
        "prefix_match_unit": config.prefix_match_unit,
        "enable_chunked_prefill": config.chunked_prefill,
        "long_prefill_token_threshold": config.long_prefill_token_threshold,
        "scheduler_reserve_full_isl": config.reserve_full_isl,
        "watermark": config.watermark,
        "scheduling_policy": config.policy,
        "async_scheduling": config.async_scheduling,
        "attention_backend": plan.backend,
        "use_tqdm_on_load": False,
        "enforce_eager": not plan.cuda_graphs,
    }
    if plan.cuda_graphs:
        options["compilation_config"] = {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}
    if (speculative := config.speculative) and speculative.k:
        method: dict[str, Any] = {"method": "ngram", "prompt_lookup_max": 1}
        if speculative.method == "eagle":
            hashes = {"disable_lookahead_block_hashes": not speculative.lookahead_hashes}
            method = {"method": "eagle", "model": folder, **known_to(SpeculativeConfig, hashes)}
        elif config.other_draft_model:
            method = draft_model_options(plan, folder)
        else:
            stand_in_for_package(["numba"])  # It would search for the n-grams.
        options["speculative_config"] = method | {"num_speculative_tokens": speculative.k}
    return options | feature_options(plan) | parallel_options(config)


def _retention_interval(plan: EnginePlan) -> int | None:
    """vLLM refuses one that has no use."""
    config, groups = plan.config, (layer.group for layer in plan.layers)
    has_a_use = any(isinstance(one, SlidingWindow | Mamba) for one in groups)
    return config.retention_interval if has_a_use and config.prefix_caching else None


@contextmanager
def _on_any_pool() -> Iterator[list[str]]:
    """A scenario's pool need not hold a request of max_model_len. Yield where vLLM objects."""
    check, refusals = planner()._check_enough_kv_cache_memory, []

    def lenient(*arguments: Any, **options: Any) -> None:
        try:
            check(*arguments, **options)
        except ValueError:
            code = check.__code__
            refusals.append(Sources.name(code.co_filename, code.co_firstlineno, code.co_name))

    with patch.object(planner(), "_check_enough_kv_cache_memory", lenient):
        yield refusals


@contextmanager
def _one_of_many_engines() -> Iterator[None]:
    with ExitStack() as patches:
        # These suit only a process that starts one engine in its life.
        for name in ("freeze_gc_heap", "enable_envs_cache"):
            patches.enter_context(patch.object(engine_core, name, returning(None)))
        for name in ("gc.collect", "gc.freeze"):
            patches.enter_context(patch(name, returning(0)))
        yield


def _model_folder(plan: EnginePlan, vocabulary_size: int) -> str:
    """Make a model that is only a config.json."""
    heads = plan.ranks * (plan.page_bytes // (plan.block_size * 4 * HEAD_SIZE) or 1)
    text = json.dumps(
        {
            "architectures": [architecture(plan)],
            "model_type": "llama",
            "num_hidden_layers": len(plan.layers) * plan.config.pipeline_parallel_size,
            "hidden_size": model.HIDDEN_SIZE,
            "vocab_size": vocabulary_size,
            "max_position_embeddings": MAX_TOKENS,
        }
        | model.config_keys(plan, heads)
    )
    folder = Path(_models().name, blake2b(text.encode(), digest_size=8).hexdigest())
    if not folder.exists():
        folder.mkdir()
        (folder / "config.json").write_text(text)
    return str(folder)


@cache
def _models() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="kvsan-models-")
