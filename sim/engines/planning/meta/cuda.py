"""Make torch answer as it would on a machine with the given card."""

from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from sim.config.devices import ROCM, Device
from sim.engines.device.patching import override, returning
from sim.engines.planning.meta.shells import Shell

CARDS = 1024
"""The cluster is taken to be as large as the flags need."""


class _Idle:
    """This stands in for a stream, an event and a choice of device."""

    cuda_stream = 0
    __init__ = __enter__ = __exit__ = returning(None)
    record = wait = wait_event = wait_stream = synchronize = returning(None)


def stand_in_for_torch(card: Device) -> None:
    properties = SimpleNamespace(
        name=card.driver_name,
        major=card.capability[0],
        minor=card.capability[1],
        total_memory=card.memory_bytes,
        multi_processor_count=card.processors,
        shared_memory_per_block_optin=card.shared_memory_bytes,
        shared_memory_per_block=card.shared_memory_bytes,
        is_integrated=False,  # Or an engine would ask how much memory this machine has free.
        gcnArchName=card.architecture,
        warp_size=64 if card.platform == ROCM else 32,
        uuid="0",
        **dict.fromkeys(("pci_domain_id", "pci_bus_id", "pci_device_id"), 0),
        L2_cache_size=50 << 20,
    )
    answers: dict[str, Any] = {
        "get_device_properties": properties,
        "get_device_capability": card.capability,
        "get_device_name": card.driver_name,
        "device_count": CARDS,
        "memory_stats": {},
        "is_current_stream_capturing": False,
        **dict.fromkeys(("mem_get_info", "get_memory_info"), (card.memory_bytes,) * 2),
        **dict.fromkeys(("current_device", "current_device_index"), 0),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("set_device", "set_device_index", "set_stream", "synchronize")),
        **dict.fromkeys(("empty_cache", "reset_peak_memory_stats", "manual_seed_all")),
        **dict.fromkeys(("current_stream", "default_stream", "graph_pool_handle"), Shell()),
        **dict.fromkeys(("stream", "device_index"), nullcontext()),
        "cudart": Shell(cudaHostRegister=returning(SimpleNamespace(value=0))),
    }
    for module in (torch.cuda, torch.accelerator):
        known = {name: answer for name, answer in answers.items() if hasattr(module, name)}
        override(module, **{name: returning(answer) for name, answer in known.items()})
    override(torch, Stream=_Idle, Event=_Idle)
    override(torch.cuda, Stream=_Idle, Event=_Idle, device=_Idle)
    override(torch.cuda.memory, get_allocator_backend=returning("none"))
    override(torch.version, **{"hip": "7.2.0"} if card.platform == ROCM else {"cuda": "13.0"})
