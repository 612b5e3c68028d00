"""Adapters are real checkpoints, whose only effect is to add their number to a layer's output."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from vllm.lora.request import LoRARequest

from sim.engines.device.graphs import launch
from sim.engines.device.patching import override
from sim.engines.vllm.cpu.identities.numbering import BYTES, Numbering, spread
from sim.trace.request import Adapter

RANK = 8
MODULE = "o_proj"
ADAPTERS = Numbering("(unknown)")
_IDS = count(1)
"""No id is given out twice, since a worker may serve several runs."""


class Adapters:
    """This does what vLLM's server does for /v1/load_lora_adapter and /v1/unload_lora_adapter."""

    def __init__(self, core: Any) -> None:
        self._core = core
        self._loaded: dict[str, LoRARequest] = {}
        for earlier in core.list_loras():
            core.remove_lora(earlier)

    def is_other_version(self, adapter: Adapter) -> bool:
        loaded = self._loaded.get(adapter.name)
        return loaded is not None and loaded.lora_path != _checkpoint(adapter.label)

    def request(self, adapter: Adapter) -> LoRARequest:
        """Load the adapter if need be. Unloading tells the engine nothing, and frees no id."""
        name, loaded = adapter.name, self._loaded.get(adapter.name)
        if loaded is None or self.is_other_version(adapter):
            kept_id = loaded.lora_int_id if loaded and adapter.load_inplace else None
            about = name, kept_id or next(_IDS), _checkpoint(adapter.label)
            self._core.add_lora(LoRARequest(*about, load_inplace=bool(kept_id)))
            self._loaded[name] = LoRARequest(*about)
        return self._loaded[name]


@cache
def _checkpoint(label: str) -> str:
    """Each version has a path of its own, as vLLM asks."""
    number = ADAPTERS.number(label)
    folder = Path(_folder().name, str(number))
    folder.mkdir()
    first = torch.zeros(RANK, RANK, dtype=torch.bfloat16)
    first[:BYTES, 0] = spread(torch.tensor([number]))
    weights = {"lora_A": first, "lora_B": torch.eye(RANK, dtype=torch.bfloat16)}
    named = {f"base_model.model.{MODULE}.{name}.weight": one for name, one in weights.items()}
    save_file(named, folder / "adapter_model.safetensors")
    config = {"r": RANK, "lora_alpha": RANK, "target_modules": [MODULE]}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return str(folder)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="kvsan-adapters-")


def install() -> None:
    punica = import_module("vllm.lora.punica_wrapper.punica_gpu")
    override(punica, lora_shrink=_shrink, lora_expand=_expand)


def _shrink(
    inputs: torch.Tensor, slots: Sequence[torch.Tensor], out: torch.Tensor, *rest: Any, **_: Any
) -> None:
    out.zero_()
    _multiply(inputs, slots[0], out[0], *rest[1:7])


def _expand(
    inputs: torch.Tensor, slots: Sequence[torch.Tensor], out: torch.Tensor, *rest: Any, **_: Any
) -> None:
    _multiply(inputs[0], slots[0], out, *rest[1:7])


def _multiply(inputs: torch.Tensor, slots: torch.Tensor, out: torch.Tensor, *meta: Any) -> None:
    """The last two of the metadata are read on the host, so a graph keeps those of its capture."""
    *on_the_device, has_no_lora, num_active = meta
    active = int(num_active)

    def kernel() -> None:
        for slot, tokens in _tokens_by_slot(active, *on_the_device):
            out[tokens] += (inputs[tokens].float() @ slots[slot, 0].float().T).to(out.dtype)

    if not has_no_lora.item():
        launch(kernel)


def _tokens_by_slot(active: int, *meta: torch.Tensor) -> Iterator[tuple[int, list[int]]]:
    in_order, counts, starts, slots = (one.tolist() for one in meta)
    for slot, first, tokens in zip(slots[:active], starts, counts, strict=False):
        if slot >= 0:
            yield slot, [one for one in in_order[first : first + tokens] if one < len(in_order)]
