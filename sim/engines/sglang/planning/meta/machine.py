"""Make this process look like a machine with the given card, whose memory the weights take."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import torch

from sim.config.devices import Device
from sim.engines.device.patching import override, returning
from sim.engines.planning.meta import tensors
from sim.engines.planning.meta.cuda import stand_in_for_torch
from sim.engines.planning.meta.shells import Shell
from sim.engines.sglang.planning.meta import shells
from sim.engines.sglang.project import releases

_ENVIRONMENT = {
    "SGLANG_HOST_IP": "127.0.0.1",
    "SGLANG_EXTERNAL_MODEL_PACKAGE": shells.NO_MODELS,
    "SGLANG_FORCE_CONFIDENTIAL_COMPUTE": "0",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "TRITON_INTERPRET": "0",
}


class Card:
    """Making one imports SGLang, and cannot be undone."""

    def __init__(self, device: Device) -> None:
        self.device, self._models = device, list[torch.nn.Module]()
        self.taken_bytes = 0
        """So much is in use beside the weights."""
        os.environ.update(_ENVIRONMENT, SGLANG_CACHE_DIR=gettempdir())
        hidden: dict[str, Any] = sys.modules
        hidden["kernels"] = None  # Hugging Face's package of that name fits only some transformers.
        for name in ("torch._dynamo", "transformers.modeling_utils"):  # They see the real machine.
            import_module(name)
        import_module("transformers.utils.import_utils").is_torchvision_available()
        shells.install()
        self._stand_in_for_torch()
        self._stand_in_for_programs()
        _stand_in_for_other_ranks()
        tensors.install()
        override(import_module("triton").JITFunction, run=returning(None))
        override(import_module("zmq").Context, socket=returning(Shell()))
        sglang = import_module("sglang")
        self.version, self.home = str(sglang.__version__), Path(sglang.__file__ or "").parent
        if not self.version.startswith("0.0.0"):  # That is a checkout without tags.
            releases.require_supported(self.version)
        for package in ("kernels/jit", "jit_kernel"):  # SGLang would compile kernels for the card.
            if (self.home / package / "utils").is_dir():
                utilities = import_module(f"sglang.{package.replace('/', '.')}.utils")
                override(utilities, load_jit=returning(Shell()))

    @property
    def weight_bytes(self) -> int:
        """A drafter may share tensors with its target, and those count once."""
        held = (one for model in self._models for one in (*model.parameters(), *model.buffers()))
        storages = (one.untyped_storage() for one in held)
        return sum({storage._cdata: storage.nbytes() for storage in storages}.values())

    def load(self, model: torch.nn.Module, then_free_bytes: int | None) -> None:
        """If a log says what was free after that, it corrects what the weights seem to take."""
        self._models.append(model)
        if then_free_bytes is not None:
            self.taken_bytes = self.device.memory_bytes - self.weight_bytes - then_free_bytes

    def _memory(self, *arguments: Any) -> tuple[int, int]:
        total = self.device.memory_bytes
        return total - self.taken_bytes - self.weight_bytes, total

    def _stand_in_for_torch(self) -> None:
        stand_in_for_torch(self.device)
        override(
            torch.cuda,
            mem_get_info=self._memory,
            is_available=returning(True),
            _lazy_init=returning(None),
        )
        override(torch.ops, sgl_kernel=Shell())
        override(torch.library, register_fake=returning(lambda function: function))

    def _stand_in_for_programs(self) -> None:
        """SGLang asks nvidia-smi for the card's memory. No other program is there for it to run."""

        def run(command: list[str], *arguments: Any, **options: Any) -> Any:
            if "--query-gpu=memory.total" not in command:
                raise FileNotFoundError(command[0])
            return subprocess.CompletedProcess(command, 0, str(self.device.memory_mib), "")

        override(subprocess, run=run)


def _stand_in_for_other_ranks() -> None:
    distributed = torch.distributed
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    start, group = distributed.init_process_group, distributed.new_group
    override(
        distributed,
        init_process_group=lambda world_size, **_: start("fake", None, None, world_size, 0, store),
        new_group=lambda ranks=None, **_: group(ranks, backend="fake"),
        **dict.fromkeys(("barrier", "monitored_barrier", "all_reduce"), returning(None)),
        broadcast=returning(None),
    )
