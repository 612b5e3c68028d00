"""This module chooses whose kernels run, and whether on a GPU or in Triton's interpreter."""

import os
import sys
from importlib import import_module
from typing import NamedTuple

from sim.errors import InputError
from sim.result import CrossCheck, Verdict

DEVICES = ("auto", "cuda", "interpreter")
KERNELS = ("kvsan", "vllm")


class Target(NamedTuple):
    device: str
    """It is cuda or interpreter."""
    kernels: str = "kvsan"
    """It is kvsan, or vllm and its version."""


def choose_target(device: str, kernels: str) -> Target:
    chosen = choose_device(device)
    if kernels == "kvsan":
        return Target(chosen)
    from importlib import metadata  # Slow to import.

    loader = import_module("kvsan_kernels.vllm_loader")
    try:
        loader.load("triton_reshape_and_cache_flash")
        loader.load("triton_unified_attention")
    except loader.Unsupported as error:
        raise InputError(f"--kernels vllm: {error}; scripts/install-vllm installs one") from None
    try:
        return Target(chosen, f"vllm {metadata.version('vllm').partition('+')[0]}")
    except metadata.PackageNotFoundError:  # A checkout on the path.
        return Target(chosen, "vllm")


def choose_device(asked: str) -> str:
    """Return cuda or interpreter. Triton's mode is set at its import, and so once for a process."""
    try:
        has_gpu = import_module("torch").cuda.is_available()
        if asked == "cuda" and not has_gpu:
            raise InputError("--device cuda: torch finds no GPU; use --device interpreter")
        interpret = asked == "interpreter" or not has_gpu
        if asked == "auto" and os.environ.get("TRITON_INTERPRET") == "1":
            interpret = True
        if "triton" not in sys.modules:
            os.environ["TRITON_INTERPRET"] = str(int(interpret))
        interpreting = import_module("kvsan_kernels.runtime").INTERPRETED
    except ImportError as error:
        raise InputError(
            f"the cross-check needs torch and Triton, which runs on Linux only ({error}); "
            "in kvsan's folder, install them with: pip install '.[kernels]'"
        ) from None
    if interpreting != interpret:
        raise InputError(
            "Triton is already imported in its other mode; "
            f"set TRITON_INTERPRET={int(interpret)} before starting Python"
        )
    return "interpreter" if interpret else "cuda"


def describe(target: Target) -> dict[str, str]:
    """Return what a reader needs to repeat a cross-check."""
    torch = import_module("torch")
    on_gpu = target.device == "cuda"
    return {
        "device": target.device,
        "hardware": torch.cuda.get_device_name() if on_gpu else "the Triton interpreter (no GPU)",
        "kernels": target.kernels,
        "python": ".".join(map(str, sys.version_info[:3])),
        "torch": str(torch.__version__),
        "triton": import_module("triton").__version__,
    }


def nothing_to_check(target: Target, why: str) -> CrossCheck:
    return CrossCheck(
        device=target.device,
        kernels=target.kernels,
        verdict=Verdict.NOT_APPLICABLE,
        launches=0,
        reads=0,
        whole_run=False,
        message=why,
    )
