"""Hand a checkpoint's K and V scales to the model's own loader, and see which layers get them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from sim.engines.planning.plan import LayerFault, ModelFolder
from sim.findings import FindingKind

_LAYER = re.compile(r"\.(\d+)\.")


class Scales:
    """Each is given as 0.25, so a layer that still has 1.0 was not reached."""

    def __init__(self, folders: Mapping[str, ModelFolder]) -> None:
        self._folders = folders
        self.models: list[Any] = []
        """vLLM has loaded these: the target, and then any drafter."""
        self.names: tuple[str, ...] = ()
        self.failure: Exception | None = None

    def load(self, model: Any, model_config: Any) -> None:
        """This stands in for the loader's `load_weights`."""
        self.models.append(model)
        if len(self.models) == 1 and (folder := self._folders.get(model_config.model)):
            self.names = folder.scales or ()
            try:
                if self.names:
                    model.load_weights(self._tensors())
                    for layer in _with_scales(model).values():
                        if method := getattr(layer, "quant_method", None):
                            method.process_weights_after_loading(layer)
            except Exception as error:  # A loader may insist on the weights that go with them.
                self.failure = error

    @property
    def are_used(self) -> bool:
        return any(layer._k_scale_float != 1 for layer in self._quantised().values())

    def faults(self) -> Iterator[LayerFault]:
        """Only a layer that stores a quantised cache under one scale has a use for them."""
        if self.failure:
            return
        offered = {_layer_of(name) for name in self.names}
        layers = {
            name: layer for name, layer in self._quantised().items() if _layer_of(name) in offered
        }
        if missed := [name for name, layer in layers.items() if 1 in _scales_of(layer)]:
            example = next(name for name in self.names if _layer_of(name) == _layer_of(missed[0]))
            yield LayerFault(
                FindingKind.BAD_SCALE,
                f"{len(missed)} of {len(layers)} quantised layers keep a scale of 1.0, though the "
                f"checkpoint has theirs: {example} does not reach {missed[0]}",
            )

    def _tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name in self.names:
            yield name, torch.tensor(0.25, dtype=torch.float32, device="cpu")

    def _quantised(self) -> dict[str, Any]:
        layers = _with_scales(self.models[0]).items()
        return {name: layer for name, layer in layers if uses_static_scales(layer.kv_cache_dtype)}


def uses_static_scales(dtype: str) -> bool:
    """vLLM's other quantised formats keep a scale with each token."""
    return dtype in ("fp8", "fp8_e4m3", "fp8_e5m2", "nvfp4")


def _with_scales(model: Any) -> dict[str, Any]:
    modules = model.named_modules()
    return {name: one for name, one in modules if hasattr(one, "_k_scale_float")}


def _scales_of(layer: Any) -> tuple[float, ...]:
    """MLA stores one latent, under the scale of its keys."""
    is_mla = hasattr(layer, "kv_lora_rank")
    return (layer._k_scale_float,) if is_mla else (layer._k_scale_float, layer._v_scale_float)


def _layer_of(name: str) -> str | None:
    return match[1] if (match := _LAYER.search(name)) else None
