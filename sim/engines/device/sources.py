"""Name the line of the engine that made a tensor's values, or that is running now."""

import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Sources(TorchDispatchMode):
    """Kernels always say what they store into. torch's operations do so while this mode is on."""

    roots: ClassVar[list[str]] = []
    """The engine's code lies in these folders, and a connector's too."""
    helpers: ClassVar[tuple[str, ...]] = ()
    """Files with these endings only move values for their callers."""
    copiers: ClassVar[tuple[str, ...]] = ()
    """Files with these names only copy tensors into buffers, which take over their sources."""
    _writers: ClassVar[dict[int, str | None]] = {}
    """Each storage stands under its address."""
    is_on: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def __enter__(self) -> "Sources":
        Sources.is_on = True
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        Sources.is_on = False
        Sources._writers.clear()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        # In inference mode, `to` and `contiguous` pass for views even when they copy.
        if isinstance(result, torch.Tensor) and not (op.is_view and _share(result, args[0])):
            source = self.caller()
            if op is torch.ops.aten.copy_.default and _lies_in(source, self.copiers):
                source = self.of(args[1])
            self._writers[result.untyped_storage().data_ptr()] = source
        return result

    @classmethod
    def note(cls, stores: Sequence[tuple[int, str, int, str]]) -> None:
        for storage, file, line, function in stores:
            cls._writers[storage] = cls.name(file, line, function)

    @classmethod
    def of(cls, tensor: torch.Tensor) -> str | None:
        """Return the line that last wrote a tensor, or else the one that hands it over."""
        if not cls.is_on:
            return None
        return cls._writers.get(tensor.untyped_storage().data_ptr()) or cls.caller()

    @classmethod
    def caller(cls, passing_on: tuple[str, ...] = ()) -> str | None:
        """Return the engine's innermost line, outside functions whose names begin like these."""
        frame: FrameType | None = sys._getframe(1)
        roots = tuple(cls.roots)
        while frame:
            file = frame.f_code.co_filename
            is_a_helper = file.endswith(cls.helpers) or frame.f_code.co_name.startswith(passing_on)
            if file.startswith(roots) and not is_a_helper:
                return cls.name(file, frame.f_lineno, frame.f_code.co_name)
            frame = frame.f_back
        return None

    @classmethod
    def name(cls, file: str, line: int, function: str) -> str:
        """A file is named from its package on."""
        root = next((root for root in cls.roots if file.startswith(root)), "")
        return f"{file[root.rstrip('/').rfind('/') + 1 :]}:{line} in {function}"


def _share(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


def _lies_in(source: str | None, files: tuple[str, ...]) -> bool:
    return (source or "").partition(":")[0].endswith(files)
