"""This module says where vLLM's releases, KV code and kernels are."""

from pathlib import Path

from sim.engines.real.project import Project
from sim.engines.real.releases import Releases

releases = Releases("vllm", "vLLM", Path(__file__).with_name("releases.toml"))

PROJECT = Project(
    releases,
    server="sim.engines.vllm.cpu",
    variables=("VLLM_", "PYTORCH_CUDA_"),
    log_advice="set VLLM_LOGGING_LEVEL=INFO to see vLLM's log",
    parts={
        "scheduler": ("v1/core/*",),
        "worker's tables, inputs and states": (
            *("v1/worker/block_table.py", "v1/worker/gpu_input_batch.py"),
            *("v1/worker/mamba_utils.py", "v1/worker/gpu/block_table.py"),
            *("v1/worker/gpu/input_batch.py", "v1/worker/gpu/states.py"),
            *("v1/worker/gpu/buffer_utils.py", "v1/worker/gpu/model_states/*"),
        ),
        "rest of the worker": ("v1/worker/*", "v1/spec_decode/*"),
        "attention backends": (
            *("v1/attention/*", "model_executor/layers/attention/*", "*/qsa_*"),
            "model_executor/layers/mamba/*",
        ),
        "connectors": ("distributed/kv_transfer/*", "v1/kv_offload/*", "v1/simple_kv_offload/*"),
        "engine core and its settings": (
            *("v1/engine/core.py", "v1/request.py", "v1/kv_cache_*", "v1/token_buffer.py"),
            *("config/cache.py", "config/scheduler.py", "config/kv_transfer.py"),
        ),
    },
    package_in_checkout="vllm",
    generated=("_version.py", "third_party/*", "vllm_flash_attn/*/*", "grpc/*_pb2*"),
    kernels=("csrc/*cache*", "csrc/*attention/*", "csrc/*mamba/*", "csrc/*cumem*"),
)
