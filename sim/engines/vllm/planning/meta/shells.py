"""Put shells in the place of the libraries that only a GPU's machine has.

A shell's answer is a guess, and so is the lack of any other module. Each is noted with the lines
that asked, so that what follows from it is not taken for vLLM's own judgement.
"""

import re
import sys
from collections.abc import Sequence
from importlib import metadata
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FrameType, ModuleType
from typing import Any
from unittest.mock import MagicMock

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
VERSION = "99.0.0"

guesses: set[tuple[CodeType, int]] = set()
missing: set[str] = set()
"""These packages were looked for, and are not here."""


def note_guess() -> None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        guesses.add((frame.f_code, frame.f_lineno))
        frame = frame.f_back


class Shell(MagicMock):
    """It may be called and inherited from, and says yes to every question."""

    def __mro_entries__(self, bases: Any) -> tuple[type, ...]:
        return (type("Shell", (), {}),)

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> dict[str, str]:
        return {"type": "any"}

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        type(self).__bool__ = _yes


def _yes(shell: Shell) -> bool:
    note_guess()
    return True


class _Shells(MetaPathFinder, Loader):
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package == "vllm":
            found = PathFinder.find_spec(name, path)
            is_wanted = str(found.origin).endswith(".so") if found else name in self._packages
        else:
            is_wanted = package in self._packages
        return ModuleSpec(name, self, is_package=True) if is_wanted else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return Shell(__name__=spec.name, __path__=[], __spec__=spec, __version__=VERSION)

    def exec_module(self, module: ModuleType) -> None:
        pass

    def find_distributions(self, context: Any) -> list[metadata.Distribution]:
        """vLLM asks some packages for their versions."""
        return [_Distribution()] * (str(context.name).replace("-", "_") in self._packages)


class _Distribution(metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        return f"Name: shell\nVersion: {VERSION}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path


class _Missing(MetaPathFinder):
    """It is asked last, and so only for a module that is nowhere."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        note_guess()
        if path is None:
            missing.add(name)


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
    packages |= GPU_LIBRARIES | ({*ROCM_LIBRARIES, "vllm._rocm_C"} if is_rocm else set())
    sys.meta_path[:] = [_Shells(packages), *sys.meta_path, _Missing()]


def _is_installed(name: str) -> bool:
    return next(iter(metadata.distributions(name=name)), None) is not None
