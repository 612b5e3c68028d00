"""Make this process's torch look as if it had a GPU. That cannot be undone."""

import ctypes
import gc
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
import triton

from sim.engines.device import gpu, operations
from sim.engines.device.gpu import CPU, Event, Gpu, Stream, here
from sim.engines.device.graphs import Graph, launch
from sim.engines.device.patching import override, returning
from sim.engines.device.triton_c import bind
from sim.engines.device.zeros import lazily

CAPABILITY = 8, 0
MEMORY = 1 << 36
_ALWAYS_ZERO = (
    *("current_device", "current_device_index", "set_device", "set_device_index", "empty_cache"),
    *("memory_reserved", "memory_allocated", "max_memory_allocated", "reset_peak_memory_stats"),
)
_FACTORIES = "zeros", "ones", "empty", "full", "tensor", "arange", "empty_like", "zeros_like"


def install() -> None:
    """Call this before the engine is imported."""
    import_module("torch._dynamo")  # It must see the real functions.
    Gpu.current, Stream.default, Stream.current = Gpu(), Stream(), Stream()
    Stream.current.is_compute = True
    _stand_in_for_the_card()
    override(torch, zeros=lazily(torch.zeros))
    _pin_memory_by_a_mark()
    _use_groups_without_sockets()
    override(triton.JITFunction, run=_run_kernel)


def claim_cuda() -> None:
    """Make every tensor pass for a GPU's, so that no branch for the CPU is taken."""

    class Both(str):
        __hash__ = str.__hash__

        def __eq__(self, other: object) -> bool:
            return other in ("cpu", "cuda")

        def __ne__(self, other: object) -> bool:
            return not self == other

    def to(tensor: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        places = [one for one in (*arguments[:1], options.get("device")) if _is_a_device(one)]
        if _is_a_device(options.get("device")):
            options["device"] = CPU
        elif places:
            arguments = CPU, *arguments[1:]
        if options.get("non_blocking"):  # Between host and device it is a copy.
            options["copy"] = True
        if places and here.is_in_connector:
            copy = partial(move, tensor, *arguments, **options | {"copy": True})
            return operations.carry(tensor, places[0], copy, not options.get("non_blocking"))
        return move(tensor, *arguments, **options)

    def cpu(tensor: torch.Tensor) -> torch.Tensor:
        if here.is_in_connector:
            return operations.carry(tensor, "cpu", tensor.clone, True)
        Stream.current.synchronize()
        return tensor.clone()

    def cuda(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False) -> Any:
        if here.is_in_connector:
            return operations.carry(tensor, "cuda", tensor.clone, not non_blocking)
        return tensor.clone()

    real: Any = torch.device.type
    both, move = Both("cpu"), torch.Tensor.to
    kind = property(lambda device: both if device == CPU else real.__get__(device))
    gc.get_referents(torch.device.__dict__)[0]["type"] = kind  # The type refuses setattr.
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(torch.device))
    override(torch.Tensor, is_cuda=True, to=to, cpu=cpu, cuda=cuda)


def _is_a_device(argument: object) -> bool:
    return isinstance(argument, str | torch.device) or type(argument) is int


def _run_kernel(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **options: Any) -> None:
    if not warmup:
        launch(Gpu.current.run_kernel, bind(kernel, arguments, options, grid))


def _stand_in_for_the_card() -> None:
    card = SimpleNamespace(
        name="kvsan",
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        total_memory=MEMORY,
        multi_processor_count=108,
        is_integrated=False,
    )
    success = returning(SimpleNamespace(value=0))
    answers = dict.fromkeys(_ALWAYS_ZERO, 0) | {
        "get_device_properties": card,
        "get_device_capability": CAPABILITY,
        "get_device_name": card.name,
        "device_count": 1,
        "cudart": SimpleNamespace(cudaHostRegister=success, cudaHostUnregister=success),
        "graph_pool_handle": (0, 1),
        "memory_stats": {},
        "mem_get_info": (MEMORY, MEMORY),
        "get_memory_info": (MEMORY, MEMORY),
    }
    for module in (torch.cuda, torch.accelerator):
        override(module, **{name: returning(answer) for name, answer in answers.items()})
        override(
            module,
            current_stream=lambda device=None: Stream.current,
            set_stream=lambda stream: gpu.set_stream(stream),
            synchronize=lambda device=None: gpu.synchronize(),
            is_current_stream_capturing=lambda: Graph.capturing is not None,
        )
    override(torch, Stream=Stream, Event=Event)
    override(torch.cuda, Stream=Stream, Event=Event, CUDAGraph=Graph, graph=Graph.capture)
    override(torch.cuda, stream=lambda stream: stream or nullcontext())
    override(torch.cuda, default_stream=lambda device=None: Stream.default)
    override(torch.cuda.memory, get_allocator_backend=returning(card.name))
    override(torch._C, _accelerator_setAllocatorSettings=returning(None))
    override(torch.Tensor, record_stream=returning(None))


def _pin_memory_by_a_mark() -> None:
    """`is_pinned` must be truthful, since engines skip a staging copy if it holds."""

    def pin(tensor: torch.Tensor) -> torch.Tensor:
        override(tensor.untyped_storage(), is_marked_pinned=True)
        return tensor

    def pinning(factory: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        @wraps(factory)
        def make(*arguments: Any, pin_memory: bool = False, **options: Any) -> torch.Tensor:
            place = options.get("device")
            if place is not None and str(place).startswith("cuda"):
                options["device"] = CPU
            tensor = factory(*arguments, **options)
            if here.is_in_connector and not pin_memory and place not in (None, "cpu"):
                operations.put_on_the_gpu(tensor)
            return pin(tensor) if pin_memory else tensor

        return make

    override(torch, **{name: pinning(getattr(torch, name)) for name in _FACTORIES})
    override(
        torch.Tensor,
        is_pinned=lambda tensor: hasattr(tensor.untyped_storage(), "is_marked_pinned"),
        pin_memory=lambda tensor: tensor if tensor.is_pinned() else pin(tensor.clone()),
    )


def _use_groups_without_sockets() -> None:
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore
    start, new_group = torch.distributed.init_process_group, torch.distributed.new_group
    override(
        torch.distributed,
        init_process_group=lambda *_, **__: start("fake", store=store(), rank=0, world_size=1),
        new_group=lambda ranks=None, *_, **__: new_group(ranks, backend="fake"),
    )
