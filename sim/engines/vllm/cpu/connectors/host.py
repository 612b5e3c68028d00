"""vLLM's offloading connectors run on stand-ins for the CUDA driver's copies and shared memory.

`transfer.num_blocks` sets `cpu_bytes_to_use`. A copy lands `latency` steps after its issue, or when
something waits for it. A failed load raises a CUDA error, which needs OffloadingConnector and vLLM
0.34 or later. `remote_share` and `remote = false` are `unchecked`.

A store may read a page whose tail is still being filled. That is no race, and the copy lacks the
later slots.
"""

import ctypes
import os
import sys
import time
from functools import cache
from tempfile import gettempdir
from types import ModuleType, SimpleNamespace
from typing import Any

from vllm.distributed.device_communicators.cuda_wrapper import CudaRTLibrary
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.worker import OffloadingConnectorWorker
from vllm.utils.math_utils import round_up
from vllm.v1.kv_offload.cpu import shared_offload_region
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec
from vllm.v1.simple_kv_offload import cuda_mem_ops
from vllm.v1.worker.gpu import kv_connector

from sim.engines.device.gpu import Gpu, Stream
from sim.engines.device.patching import override, returning
from sim.engines.vllm.plan import EnginePlan

HOST_BLOCKS_FOR_EACH = 4
SHARED_MEMORY = "/dev/shm/"
_SUCCESS = 0


def host_bytes(plan: EnginePlan, planned: Any, is_aligned: bool) -> int:
    """Return the size that gives the host as many blocks as the scenario asks for."""
    blocks = plan.transfer and plan.transfer.num_blocks
    size = plan.page_bytes * max(len(group.layer_names) for group in planned.kv_cache_groups)
    size = round_up(size, CPUOffloadingSpec.BLOCK_SIZE_ALIGNMENT if is_aligned else 1)
    return int(size * (blocks or HOST_BLOCKS_FOR_EACH * plan.config.num_blocks))


def survives_failed_loads() -> bool:
    """Earlier releases assert that every copy succeeds."""
    return hasattr(OffloadingConnectorWorker, "take_failed_recving")


@cache
def install() -> None:
    succeeds = returning(_SUCCESS)
    override(
        CudaRTLibrary,
        __init__=returning(None),
        lib=SimpleNamespace(cudaThreadExchangeStreamCaptureMode=succeeds),
        **dict.fromkeys(("cudaHostRegister", "cudaHostUnregister", "cudaGetLastError"), succeeds),
    )
    # Later releases keep the number of the copy's attributes beside the function.
    found = (_copy_batch, 1) if hasattr(cuda_mem_ops, "_batch_memcpy") else _copy_batch
    override(cuda_mem_ops, _resolve_batch_memcpy=returning(found))
    if hasattr(kv_connector, "time"):  # It would poll less after a second on the real clock.
        override(kv_connector, time=SimpleNamespace(**vars(time) | {"monotonic": returning(0.0)}))
    override(shared_offload_region, os=_without_shared_memory())
    for module in (shared_offload_region, sys.modules[CPUOffloadingSpec.__module__]):
        override(module, check_shm_free_space=returning(None))


def _copy_batch(targets: int, sources: int, sizes: int, count: int, *rest: Any) -> int:
    """This stands in for `cuMemcpyBatchAsync`, whose last argument is the stream."""
    arrays = (
        list((ctypes.c_uint64 * count).from_address(one)) for one in (sources, targets, sizes)
    )
    Gpu.current.copy(next(arrays), next(arrays), next(arrays), Stream.every[rest[-1]])
    return _SUCCESS


def _without_shared_memory() -> ModuleType:
    """Return an `os` that keeps those files in the temporary folder, which kvsan takes away."""

    def moved(path: str) -> str:
        is_shared = path.startswith(SHARED_MEMORY)
        return os.path.join(gettempdir(), os.path.basename(path)) if is_shared else path

    module = ModuleType(os.__name__)
    vars(module).update(
        vars(os),
        open=lambda path, *rest: os.open(moved(path), *rest),
        unlink=lambda path: os.unlink(moved(path)),
    )
    return module
