"""Choose which of vLLM's libraries get a shell."""

import re
from collections.abc import Sequence
from importlib import metadata
from importlib.machinery import PathFinder

from sim.engines.planning.meta import shells

# vLLM's own images have these, and its choice of kernels asks for them.
GPU_LIBRARIES = {
    *("cuda", "cutlass", "deep_ep", "deep_gemm", "flashinfer", "flashinfer_cubin", "humming"),
    *("nvtx", "quack", "tilelang", "tokenspeed_mla", "torchvision", "ray"),
}
ROCM_LIBRARIES = {"aiter", "amdsmi", "flash_attn", "quark"}
_IMPORTED_AS = {
    "opentelemetry_sdk": "opentelemetry",
    "opencv_python_headless": "cv2",
    "python_json_logger": "pythonjsonlogger",
}


def install(is_rocm: bool) -> None:
    """Whatever else the release requires, and this Python lacks, gets a shell too."""
    try:
        needs = [one for one in metadata.requires("vllm") or () if "extra" not in one]
    except metadata.PackageNotFoundError:  # It is a checkout.
        needs = []
    names = {re.split(r"[^\w-]", one)[0] for one in needs} | {"uvicorn"}
    lacking = {name.lower().replace("-", "_") for name in names if not _is_installed(name)}
    modules = {_IMPORTED_AS.get(name, name) for name in lacking} - {"six", "setuptools"}
    packages = {name for name in modules if not PathFinder.find_spec(name)}
    packages |= GPU_LIBRARIES | (ROCM_LIBRARIES if is_rocm else set())

    def is_compiled(name: str, path: Sequence[str] | None) -> bool:
        if name.partition(".")[0] != "vllm":
            return False
        found = PathFinder.find_spec(name, path)
        return str(found.origin).endswith(".so") if found else is_rocm and name == "vllm._rocm_C"

    shells.install(packages, is_compiled)


def _is_installed(name: str) -> bool:
    return next(iter(metadata.distributions(name=name)), None) is not None
