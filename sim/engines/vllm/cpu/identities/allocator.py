"""Stand in for the CuMem allocator, through which a sleeping worker gives up its memory."""

import ctypes
import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

from sim.engines.device.gpu import Gpu
from sim.engines.device.patching import override, returning
from sim.engines.device.sources import Sources


class Allocator:
    """Only the KV cache is lost. It comes back as zeros here, which vLLM ensures only on ROCm."""

    def use_memory_pool(self, tag: str | None = None) -> AbstractContextManager[None]:
        return nullcontext()

    def get_current_usage(self) -> int:
        return 0

    def sleep(self, offload_tags: tuple[str, ...] = (), *_: Any) -> None:
        if "kv_cache" not in offload_tags:
            gpu = Gpu.current
            for address, size in gpu.pages.ranges:
                ctypes.memset(address, 0, size)
            gpu.pages.changed(gpu.compute, (), gpu.pages.ranges, Sources.caller())

    def wake_up(self, tags: list[str] | None = None) -> None:
        """The memory has stayed where it was."""


def install() -> None:
    """vLLM's own module cannot be imported without the driver."""
    name, allocator = "vllm.device_allocator.cumem", Allocator()
    sys.modules[name] = module = ModuleType(name)
    singleton = SimpleNamespace(get_instance=returning(allocator), instance=allocator)
    override(module, cumem_available=True, CuMemAllocator=singleton)
