"""What the worker asks of every layer of the stand-in model."""

import sys
from typing import Any, ClassVar

import torch

from sim.engines.device.gpu import Gpu, Stream
from sim.engines.device.kernels import Kernels
from sim.engines.device.layer import Layer
from sim.engines.vllm.cpu.versions import with_spec
from sim.engines.vllm.plan import LayerPlan
from sim.errors import Lacking

STORAGE = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp8": torch.uint8,
    "fp8_e5m2": torch.float8_e5m2,
    "fp8_e4m3fnuz": torch.float8_e4m3fnuz,
    "int8": torch.int8,
    "nvfp4": torch.float8_e8m0fnu,
}
"""vLLM only asks how wide a format is, and whether two differ."""


class StandInLayer:
    """Put it before vLLM's class. The layer then has the block size of its plan."""

    running: ClassVar[Any] = None
    """vLLM's code is calling this layer's kernels."""
    has_cache: ClassVar[bool] = True
    plan: LayerPlan
    cache: Layer
    """The worker sets it once vLLM has allocated the caches, and then calls `watch`."""

    def watch(self) -> None:
        """Give the cache's tensors to the current GPU's pages."""
        raise NotImplementedError

    def run(self, hidden: torch.Tensor) -> None:
        raise NotImplementedError

    def spec_changes(self) -> dict[str, Any]:
        return {"block_size": self.plan.group.block_size}

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        parent: Any = super()
        return with_spec(parent.get_kv_cache_spec(vllm_config), **self.spec_changes())

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        parent: Any = super()
        return with_spec(parent.get_kv_cache_config(vllm_config), **self.spec_changes())


def kernels() -> Kernels | None:
    """Return the kernels of the batch that is running, once all that came before is told of."""
    gpu = Gpu.current
    if gpu.kernels and gpu.pages.is_watched_closely:
        gpu.pages.compare(Stream.current.name)
    return gpu.kernels


def lacks(feature: str) -> Lacking:
    what = f"{feature}, which vLLM {sys.modules['vllm'].__version__} does not have"
    return Lacking(what, "leave that out of the scenario, or use a later release")
