"""Load the installed vLLM's Triton kernels, unedited and without the rest of vLLM.

Their files get private modules, whose imports from `vllm` are answered here. Nothing enters
`sys.modules`, so the real vLLM can serve as the engine in the same process.
"""

import ast
import builtins
import enum
import importlib.util
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime import interpreter

from kvsan_kernels.runtime import INTERPRETED

_OPS = "vllm.v1.attention.ops."
_FLOATS = {
    tl.float32: torch.float32,
    tl.float16: torch.float16,
    tl.bfloat16: torch.bfloat16,
    tl.float8e4nv: torch.float8_e4m3fn,
}


class Unsupported(Exception):
    """vLLM's kernels cannot do this, or are not installed. It says nothing of the batch itself."""


def installed() -> bool:
    return _folder() is not None


def _folder() -> Path | None:
    """Any folder of that name on the path would import too, but has no origin."""
    spec = importlib.util.find_spec("vllm")
    return Path(spec.origin).parent if spec and spec.origin else None


def capability() -> int:
    major, minor = (9, 0) if INTERPRETED else torch.cuda.get_device_capability()
    return 10 * major + minor


@cache
def load(name: str) -> Any:
    """A module of `vllm.v1.attention.ops`."""
    module = ModuleType(f"{__name__}.{name}")
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    try:
        path = _source(_OPS + name)
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Unsupported:
        raise
    except Exception as error:  # A later release may fail in any way on what stands in here.
        raise Unsupported(f"cannot load {name} from this version of vLLM: {error}") from error
    return module


def bind(module: str, function: str, *arguments: Any, **options: Any) -> Callable[[], None]:
    """A launch, ready to be made."""
    try:
        launcher = getattr(load(module), function)
        inspect.signature(launcher).bind(*arguments, **options)
    except (AttributeError, TypeError) as error:
        raise Unsupported(f"this version of vLLM has changed {function}: {error}") from error

    def launch() -> None:
        with _faithful():
            launcher(*arguments, **options)

    return launch


def _source(module: str) -> Path:
    folder = _folder()
    if folder is None:
        raise Unsupported("vLLM is not installed")
    return folder.joinpath(*module.split(".")[1:]).with_suffix(".py")


def _import(
    name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
) -> Any:
    if name.startswith(_OPS):
        return load(name.removeprefix(_OPS))
    if name.partition(".")[0] == "vllm":
        return _rest_of_vllm()
    return builtins.__import__(name, scope, local, names, level)


@cache
def _rest_of_vllm() -> SimpleNamespace:
    """Every name that the kernels' files import from elsewhere in vLLM."""
    path = _source("vllm.v1.kv_cache_interface")
    tree = ast.parse(path.read_bytes())
    tree.body = [node for node in tree.body if getattr(node, "name", "") == "KVQuantMode"]
    modes: dict[str, Any] = {name: getattr(enum, name) for name in enum.__all__}
    exec(compile(tree, path, "exec"), modes)
    if "KVQuantMode" not in modes:
        raise ImportError(f"{path} has no KVQuantMode")
    platform = SimpleNamespace(
        fp8_dtype=lambda: torch.float8_e4m3fn,
        is_rocm=lambda: not INTERPRETED and torch.version.hip is not None,
        is_xpu=lambda: False,
        has_device_capability=lambda least: capability() >= least,
        is_device_capability_family=lambda family: capability() // 10 == family // 10,
    )
    return SimpleNamespace(
        triton=triton,
        tl=tl,
        envs=SimpleNamespace(VLLM_BATCH_INVARIANT=False),
        init_logger=lambda _: mock.Mock(),
        current_platform=platform,
        KVQuantMode=modes["KVQuantMode"],
        is_quantized_kv_cache=lambda dtype: dtype.startswith("fp8"),
        FP8_DTYPE=torch.float8_e4m3fn,
        get_fp8_min_max=lambda: (-448.0, 448.0),
    )


@contextmanager
def _faithful() -> Iterator[None]:
    """For one launch: fp32 products keep their precision, and the interpreter acts as a GPU."""
    with ExitStack() as stack:
        stack.enter_context(triton.knobs.language.scope())
        triton.knobs.language.fp32_default = "ieee"
        if INTERPRETED:
            patch_tensor = interpreter._patch_lang_tensor

            def with_run_time_ranges(tensor: Any, scope: Any) -> None:
                patch_tensor(tensor, scope)
                scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

            patched = mock.patch.multiple(
                interpreter, _patch_lang_tensor=with_run_time_ranges, _convert_float=_convert_float
            )
            stack.enter_context(patched)
            stack.enter_context(mock.patch("torch.cuda.get_device_capability", return_value=(9, 0)))
            stack.enter_context(np.errstate(all="ignore"))
        yield


def _convert_float(data: Any, source: Any, target: Any, rounding: Any) -> Any:
    """The interpreter's own cast rounds wrongly, and decodes fp8's NaN as 480."""
    raw = torch.from_numpy(data.flatten().view(np.uint8))
    values = raw.view(_FLOATS[source]).float()
    if target == tl.float8e4nv:
        values = values.clamp(-448, 448)
    converted = values.to(_FLOATS[target]).view(torch.uint8).numpy()
    return converted.view(f"u{_FLOATS[target].itemsize}").reshape(data.shape)
