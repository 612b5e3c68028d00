"""Import vLLM on its own CUDA platform, with tensors on the CPU and without its binaries."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from importlib import import_module, metadata
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock, Mock

import torch

from sim.engines.device import cuda
from sim.engines.device.gpu import Gpu, Stream
from sim.engines.device.patching import override, returning
from sim.engines.device.sources import Sources
from sim.engines.device.triton_c import note_addresses

_BINARIES = "_C", "_C_stable_libtorch", "_moe_C", "_moe_C_stable_libtorch"
_HELPERS = (
    *("utils/torch_utils.py", "v1/utils.py", "gpu/buffer_utils.py", "_custom_ops.py"),
    *("compilation/cuda_graph.py", "triton_utils/__init__.py"),
)


def stand_in_for_the_gpu() -> None:
    """Call this before any of vLLM is imported."""
    cuda.install()
    note_addresses()
    override(torch, manual_seed=torch.default_generator.manual_seed)  # The GPU has no generator.
    # vLLM looks for plugins each time that an engine starts, and that reads every package's files.
    override(metadata, entry_points=cache(metadata.entry_points))
    for name in (*_BINARIES, "vllm_flash_attn._vllm_fa2_C"):
        sys.modules[f"vllm.{name}"] = ModuleType(name)
    sys.modules["vllm.compilation.passes.pass_manager"] = Mock()  # Nothing is ever compiled.
    for name in ("fp8", "block_fp8", "fp4"):
        setattr(torch.ops._C, f"cutlass_scaled_mm_supports_{name}", returning(False))
    override(torch.ops._C, get_cuda_view_from_cpu_tensor=_same, weak_ref_tensor=_same)
    override(torch.ops._C_cache_ops, swap_blocks_batch=_swap_blocks_batch)


def install() -> None:
    """Call this before vLLM's engine is imported."""
    base: Any = import_module("vllm.platforms.cuda").NonNvmlCudaPlatform

    class Platform(base):  # type: ignore[misc]
        device_type, dispatch_key, dist_backend = "cpu", "CPU", "gloo"
        opaque_attention_op = staticmethod(returning(False))
        device_count = staticmethod(returning(1))

        def __getattr__(self, name: str) -> Any:
            """`current_platform.Stream` would come from `torch.cpu`."""
            return getattr(torch.cuda, name, None)

    override(import_module("vllm.platforms"), _current_platform=Platform())
    folder = os.path.dirname(sys.modules["vllm"].__file__ or "")
    Sources.roots, Sources.helpers = [os.path.join(folder, "")], _HELPERS
    import_module("vllm.v1.engine.core")
    import_module("vllm.v1.worker.gpu_worker")
    import_module("vllm.utils.torch_utils").current_stream()  # vLLM makes a stream of its own.
    Stream.current.is_compute = True


def stand_in_for_package(names: Sequence[str]) -> None:
    """Let vLLM import a package that is not installed, where none of its code is to run."""
    if names[0] in sys.modules or find_spec(names[0]):
        return
    for name in names:
        sys.modules[name] = MagicMock(__spec__=ModuleSpec(name, None), __version__="0")


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _swap_blocks_batch(
    sources: torch.Tensor, targets: torch.Tensor, sizes: torch.Tensor, *rest: Any
) -> None:
    Gpu.current.copy(sources.tolist(), targets.tolist(), sizes.tolist())
