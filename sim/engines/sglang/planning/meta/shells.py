"""Put shells in the place of those of SGLang's libraries that need a GPU, or are not here."""

import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from sim.engines.vllm.planning.meta.shells import VERSION, Shell

NO_MODELS = "kvsan_no_models"
"""SGLang is told to take its models from this package, or else it imports all that it has."""
_FOR_A_GPU = {
    *(
        "cuda",
        "cutlass",
        "deep_ep",
        "deep_gemm",
        "flash_attn",
        "flash_mla",
        "flashinfer",
        "humming",
    ),
    *("pynvml", "quack", "sgl_kernel", "sgl_fa3", "tilelang", "tokenspeed_mla", "torchvision"),
    *("torch_memory_saver", "torchaudio", "torchcodec", "tvm_ffi", NO_MODELS),
}
_UNLESS_INSTALLED = {
    *("compressed_tensors", "gguf", "IPython", "llguidance", "numba", "openai_harmony", "scipy"),
    *("soundfile", "timm", "xgrammar"),
}
_OF_TORCHVISION = "sglang.srt.configs.utils", "sglang.srt.multimodal.exact_gpu_image_preprocess"
_DISTRIBUTIONS = {"flashinfer_python", "sglang_kernel", "sgl_deep_gemm"}


class _Shells(MetaPathFinder, Loader):
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_wanted = name in _OF_TORCHVISION or name.partition(".")[0] in self._packages
        return ModuleSpec(name, self, is_package=True) if is_wanted else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return Shell(__name__=spec.name, __path__=[], __spec__=spec, __version__=VERSION)

    def exec_module(self, module: ModuleType) -> None:
        pass


def install() -> None:
    lacking = {name for name in _UNLESS_INSTALLED if not PathFinder.find_spec(name)}
    sys.meta_path.insert(0, _Shells(_FOR_A_GPU | lacking))
    shelled, version = _FOR_A_GPU | lacking | _DISTRIBUTIONS, metadata.version
    metadata.version = lambda name: VERSION if name.replace("-", "_") in shelled else version(name)  # type: ignore[assignment]
