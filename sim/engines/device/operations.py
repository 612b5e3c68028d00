"""Tell of a connector's torch operations on the cache, as transfers on the current stream.

A copy between host and GPU that is not `non_blocking` makes its thread wait for the stream. All
tensors lie on the CPU here, so those that are known to be the GPU's carry a mark.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sim.engines.device.gpu import Gpu, Stream, here
from sim.engines.device.sources import Sources

aten = torch.ops.aten
_SELECTIONS: dict[str, tuple[Any, int]] = {
    **dict.fromkeys(("index", "index_put", "index_put_", "_index_put_impl_"), (aten.index, 1)),
    **dict.fromkeys(
        ("index_select", "index_copy_", "index_fill_", "index_add_"), (aten.index_select, 2)
    ),
    **dict.fromkeys(("gather", "scatter_", "scatter_add_"), (aten.gather, 2)),
    **dict.fromkeys(("masked_select", "masked_fill_", "masked_scatter_"), (aten.masked_select, 1)),
    **dict.fromkeys(("take", "put_"), (aten.take, 1)),
}
"""These touch only what this function selects from their first argument, by so many more."""
_OF_SHAPES = {"empty_like", "zeros_like", "ones_like", "full_like", "set_"}
"""These touch no element of their arguments, and nor do those that begin with `new_`."""


@contextmanager
def in_connector() -> Iterator[None]:
    """Watch this thread's operations, since it runs a connector's code."""
    if here.is_in_connector:
        yield
        return
    gpu = Gpu.current
    gpu.pages.catch_up(gpu.compute)
    here.is_in_connector = True
    try:
        with Operations():  # type: ignore[no-untyped-call]
            yield
    finally:
        here.is_in_connector = False


class Operations(TorchDispatchMode):  # type: ignore[no-untyped-call]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with self:  # In inference mode, `reshape` and its like arrive here whole.
            if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        name = op.overloadpacket.__name__
        if op.is_view or name in _OF_SHAPES or name.startswith("new_"):
            return op(*args, **kwargs)
        on_the_gpu = [one for one in tree_leaves((args, kwargs)) if is_on_the_gpu(one)]
        if cached := list(_in_the_cache(op, args, kwargs)):
            Stream.current.land()
        result = op(*args, **kwargs)
        if cached:
            sides: tuple[list[tuple[int, int]], ...] = [], []
            for tensor, is_written in cached:
                selects = tensor is args[0] and name in _SELECTIONS
                sides[is_written].extend(
                    _ranges(tensor, _selection(name, args) if selects else None)
                )
            Gpu.current.moved(sides[False], sides[True], Sources.caller())
        if on_the_gpu and not op._schema.is_mutable:
            for tensor in tree_leaves(result):
                put_on_the_gpu(tensor)
        is_blocking_copy = name == "copy_" and not (any(args[2:]) or kwargs.get("non_blocking"))
        if len(on_the_gpu) == 1 and (is_blocking_copy or name == "_local_scalar_dense"):
            Stream.current.synchronize()
        return result


def carry(
    tensor: torch.Tensor, place: Any, copy: Callable[[], torch.Tensor], is_blocking: bool
) -> torch.Tensor:
    """Move a tensor to a device. The cache's own `device` says "cpu", but is no string."""
    was_on_the_gpu = is_on_the_gpu(tensor)
    is_for_the_host = isinstance(place, str) and place == "cpu"
    result = copy()
    vars(result.untyped_storage())["is_on_the_gpu"] = not is_for_the_host
    stays = was_on_the_gpu and str(place).startswith("cuda")
    if is_blocking and not stays:
        Stream.current.synchronize()
    return result


def put_on_the_gpu(tensor: object) -> None:
    if isinstance(tensor, torch.Tensor):
        vars(tensor.untyped_storage())["is_on_the_gpu"] = True


def is_on_the_gpu(tensor: object) -> bool:
    if not isinstance(tensor, torch.Tensor):
        return False
    return getattr(tensor.untyped_storage(), "is_on_the_gpu", False) or _is_cached(tensor)


def _is_cached(tensor: object) -> bool:
    return isinstance(tensor, torch.Tensor) and Gpu.current.pages.holds(
        tensor.untyped_storage().data_ptr()
    )


def _in_the_cache(op: Any, args: Any, kwargs: Any) -> Iterator[tuple[torch.Tensor, bool]]:
    """Yield each argument that lies in the cache, and whether the operation writes it."""
    for number, declared in enumerate(op._schema.arguments):
        given = args[number] if number < len(args) else kwargs.get(declared.name)
        for tensor in filter(_is_cached, tree_leaves(given)):
            yield tensor, bool(declared.alias_info and declared.alias_info.is_write)


def _selection(name: str, args: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    select, count = _SELECTIONS[name]
    return lambda tensor: select(tensor, *args[1 : 1 + count])


def _ranges(
    tensor: torch.Tensor, select: Callable[[torch.Tensor], torch.Tensor] | None
) -> list[tuple[int, int]]:
    """Select from each axis's offsets as from the tensor, which tells where the elements lie."""
    if not tensor.numel():
        return []
    width, offsets = tensor.element_size(), torch.tensor(0)
    for axis, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        along = (torch.arange(size) * stride).view(size, *[1] * (tensor.dim() - axis - 1))
        offsets = offsets + (select(along.expand(tensor.shape)) if select else along)
    offsets = torch.unique(offsets)
    is_first = torch.diff(offsets, prepend=torch.tensor([-2])) != 1
    firsts, lasts = offsets[is_first].tolist(), offsets[is_first.roll(-1)].tolist()
    address = tensor.data_ptr()
    return [
        (address + first * width, (last + 1 - first) * width)
        for first, last in zip(firsts, lasts, strict=True)
    ]
