"""Make this process look like a machine with the given card, so that vLLM finds its platform."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

from sim.config.devices import ROCM, Device
from sim.engines.device.patching import override, returning
from sim.engines.planning.meta import tensors
from sim.engines.planning.meta.cuda import CARDS, stand_in_for_torch
from sim.engines.planning.meta.shells import Shell
from sim.engines.vllm.planning.meta import shells

_NVML = "vllm.third_party.pynvml"
_OPERATORS = "_C", "_moe_C", "_C_cuda_utils", "_flashkda_C", "_rocm_C", "deep_select"


def stand_in(card: Device) -> None:
    """Call this before vLLM is imported. It cannot be undone."""
    for name in ("torch._dynamo", "transformers", "tvm_ffi"):  # They must see the real machine.
        with suppress(ImportError):
            import_module(name)
    _tolerate_missing_operators()
    shells.install(card.platform == ROCM)
    stand_in_for_torch(card)
    _stand_in_for_operators()
    tensors.install()
    (_stand_in_for_amdsmi if card.platform == ROCM else _stand_in_for_nvml)(card)
    # vLLM keeps Triton only if that has a driver, or if no card is visible while it looks.
    with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES=""):
        assert import_module("vllm.triton_utils").HAS_TRITON, "vLLM has turned Triton off"


def adjust_vllm() -> None:
    platform = import_module("vllm.platforms").current_platform
    assert platform.is_cuda_alike(), "vLLM did not take the stand-in for a GPU"
    override(type(platform), device_count=returning(CARDS))
    # A new process would lack the stand-ins.
    override(import_module("vllm.model_executor.models.registry"), _run_in_subprocess=_call)
    override(import_module("ray"), is_initialized=returning(False))


def _call(function: Any) -> Any:
    return function()


def _stand_in_for_operators() -> None:
    """The sizes of scratch buffers do not shape the cache."""
    override(torch.ops, **{name: Shell() for name in _OPERATORS})
    override(torch.ops._C, get_cuda_view_from_cpu_tensor=lambda tensor: tensor)
    override(torch.ops._flashkda_C, get_workspace_size=returning(1))
    override(torch.ops.deep_select, get_alignment_requirement=returning((16, 16)))
    flashinfer = import_module("flashinfer.utils")
    override(flashinfer, get_trtllm_gen_multi_ctas_kv_counter_bytes=returning(1))


def _tolerate_missing_operators() -> None:
    """vLLM describes operators that were never loaded."""
    register = torch.library.register_fake

    def register_if_loaded(operator: Any, function: Any = None, **options: Any) -> Any:
        def decorate(function: Any) -> Any:
            with suppress(RuntimeError):
                register(operator, function, **options)
            return function

        return decorate(function) if function else decorate

    override(torch.library, register_fake=register_if_loaded)


def _stand_in_for_nvml(card: Device) -> None:
    """Earlier releases look for a platform while `vllm` itself is imported, so NVML comes first."""
    answers = {
        **dict.fromkeys(("Init", "Shutdown")),
        "DeviceGetCount": CARDS,
        "DeviceGetHandleByIndex": 0,
        "DeviceGetName": card.driver_name,
        "DeviceGetUUID": "GPU-0",
        "DeviceGetP2PStatus": 0,
        "DeviceGetCudaComputeCapability": card.capability,
        "DeviceGetMemoryInfo": SimpleNamespace(total=card.memory_bytes),
        "SystemGetConfComputeState": SimpleNamespace(ccFeature=0),
    }
    vllm = find_spec("vllm")
    assert vllm
    assert vllm.origin
    home = Path(vllm.origin).parent
    spec: Any = spec_from_file_location(_NVML, home / "third_party" / "pynvml.py")
    package: Any = PathFinder.find_spec("vllm.third_party", [str(home)])
    nvml = sys.modules[_NVML] = module_from_spec(spec)
    spec.loader.exec_module(nvml)
    override(nvml, **{f"nvml{name}": returning(answer) for name, answer in answers.items()})
    sys.modules[package.name] = module_from_spec(package)
    override(sys.modules[package.name], pynvml=nvml)


def _stand_in_for_amdsmi(card: Device) -> None:
    about = {"target_graphics_version": card.architecture, "market_name": card.driver_name}
    override(
        import_module("amdsmi"),
        AmdSmiException=OSError,
        amdsmi_get_processor_handles=returning([*range(CARDS)]),
        amdsmi_get_gpu_asic_info=returning(about | {"device_id": ""}),
        amdsmi_get_gpu_memory_total=returning(card.memory_bytes),
        amdsmi_topo_get_link_type=returning({"hops": 1, "type": 2}),
    )
