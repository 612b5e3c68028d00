"""Stand in for the compiled packages that SGLang imports, and a machine without a GPU lacks."""

import sys
from collections.abc import Callable
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, ClassVar, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
NO_MODELS = "kvsan_no_models"
"""SGLang is told to take its models from this package, or else it imports all that it has."""
_STUBBED = {
    *("tvm_ffi", "sgl_kernel", "torchvision", "compressed_tensors", "gguf", "xgrammar", "IPython"),
    *("sglang.srt.configs.utils", "sglang.srt.multimodal.exact_gpu_image_preprocess", NO_MODELS),
}
_EXPORTS: dict[str, Any] = {"StructuralTag": dict}  # pydantic needs a real type for this one.


def exported(function: Function) -> Function:
    """Let every stubbed package export this function."""
    _EXPORTS[function.__name__] = function
    return function


class _StubType(type):
    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return _StubType(name, (Stub,), {})


class Stub(metaclass=_StubType):
    """It is any name from a missing package."""

    is_armed: ClassVar[bool] = False
    """While requests are served, a call would leave work undone, and so it is an error."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        if Stub.is_armed:
            raise NotImplementedError(f"kvsan has no stand-in for {type(self).__name__}")


class _StubModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return _EXPORTS.get(name) or _StubType(name, (Stub,), {})


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        is_stubbed = name in _STUBBED or name.partition(".")[0] in _STUBBED
        return ModuleSpec(name, self, is_package=True) if is_stubbed else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    hidden: dict[str, Any] = sys.modules
    hidden["kernels"] = None  # Hugging Face's package of that name fits only some transformers.
    sys.meta_path.insert(0, _Finder())
