"""A CUDA graph repeats its launches with the arguments, and so the addresses, of its capture."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Graph(TorchDispatchMode):
    """This stands in for `torch.cuda.CUDAGraph`."""

    capturing: ClassVar["Graph | None"] = None
    replays: ClassVar[int] = 0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Callable[[], object]] = []

    @contextmanager
    def capture(self, *arguments: Any, **options: Any) -> Iterator[None]:
        Graph.capturing = self
        try:
            with self:
                yield
        finally:
            Graph.capturing = None

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call = partial(op, *args, **kwargs or {})
        result = call()
        if op._schema.is_mutable:
            self.calls.append(call)
        elif isinstance(result, torch.Tensor) and not op.is_view:
            self.calls.append(lambda: result.copy_(call()))
        return result

    def replay(self) -> None:
        Graph.replays += 1
        for call in self.calls:
            call()


def launch(kernel: Callable[..., object], *arguments: Any) -> None:
    """Run a kernel now, or in every replay of the graph that is being captured."""
    if Graph.capturing:
        Graph.capturing.calls.append(partial(kernel, *arguments))
    else:
        kernel(*arguments)
