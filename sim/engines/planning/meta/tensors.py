"""Send the tensors that are meant for a GPU to the meta device, where they take no memory.

A few small ones stay on the CPU, since an engine reads their values as it builds a model.
"""

import mmap
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._device import DeviceContext, _device_constructors
from torch.utils._pytree import tree_leaves, tree_map_only

from sim.engines.planning.meta.shells import note_guess

META = torch.device("meta")
SMALL_ELEMENTS = 4096
LARGE_BYTES = 1 << 24
_MAP_NORESERVE = 0x4000
_READERS = torch.Tensor.item, torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__bool__

Function = Callable[..., Any]
_BLANK: tuple[Function, ...] = torch.zeros, torch.empty


def install() -> None:
    def within_device(
        context: Any, function: Function, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = dict(options or {})
        if function in _device_constructors() and options.get("device") is None:
            return _made(function, arguments, options | {"device": context.device})
        return function(*arguments, **options)

    # `with torch.device(...)` puts itself under every other mode, so it needs its own mending.
    DeviceContext.__torch_function__ = within_device  # type: ignore[method-assign]
    _ToMeta().__enter__()  # type: ignore[no-untyped-call]


class _ToMeta(TorchFunctionMode):
    def __torch_function__(
        self, function: Function, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = dict(options or {})
        if options.get("pin_memory"):
            options["pin_memory"] = False
        if function in (torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.cpu):
            return _moved(function, arguments[0], arguments[1:], options)
        if function is torch.Tensor.pin_memory:
            return arguments[0]
        if function is torch.Tensor.is_pinned:
            return True
        if function in _BLANK and options.get("device") is None and not _device.CURRENT_DEVICE:
            options["device"] = "cpu"
        if options.get("device") is not None and function is not torch.device:
            return _made(function, arguments, options)
        try:
            return function(*arguments, **options)
        except (RuntimeError, NotImplementedError, TypeError):
            places = {one.is_meta for one in _tensors((arguments, options))}
            if function in _READERS and places == {True}:
                note_guess()
                return function(_untouched(arguments[0]))
            if len(places) < 2:
                raise
        # A small tensor has met a large one.
        arguments, options = tree_map_only(torch.Tensor, _on_meta, (arguments, options))
        return function(*arguments, **options)


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _on_meta(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(META)


def _is_gpu(place: Any) -> bool:
    return type(place) is int or (isinstance(place, str | torch.device) and "cuda" in str(place))


def _is_small(tensor: torch.Tensor) -> bool:
    return tensor.numel() <= (1 if tensor.is_floating_point() else SMALL_ELEMENTS)


def _made(function: Function, arguments: Any, options: dict[str, Any]) -> Any:
    if _is_gpu(options["device"]):
        made = function(*arguments, **options | {"device": META})
        is_known = not any(one.is_meta for one in _tensors(arguments))
        if isinstance(made, torch.Tensor) and _is_small(made) and is_known:
            return function(*arguments, **options | {"device": "cpu"})
        return made
    if function in _BLANK and str(options["device"]) == "cpu":
        shape = function(*arguments, **options | {"device": META})
        if shape.nbytes > LARGE_BYTES:
            return _untouched(shape)
    return function(*arguments, **options)


def _moved(function: Function, tensor: torch.Tensor, rest: Any, options: dict[str, Any]) -> Any:
    place = options.get("device", rest[0] if rest else None)
    if function is torch.Tensor.cuda or _is_gpu(place):
        place = tensor.device if _is_small(tensor) else META
    elif tensor.is_meta and (function is torch.Tensor.cpu or str(place) == "cpu"):
        tensor, place = _untouched(tensor), "cpu"
    else:
        return function(tensor, *rest, **options)
    if function is not torch.Tensor.to:
        return tensor.to(place)
    if "device" in options:
        options["device"] = place
        return function(tensor, *rest, **options)
    return function(tensor, place, *rest[1:], **options)


def _untouched(like: torch.Tensor) -> torch.Tensor:
    """Tables on the host run to tens of gigabytes. Pages that nobody writes cost nothing."""
    if like.nbytes <= LARGE_BYTES:
        return torch.zeros(like.shape, dtype=like.dtype, device="cpu")
    pages = mmap.mmap(-1, like.nbytes, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    return torch.frombuffer(pages, dtype=like.dtype).view(like.shape)
