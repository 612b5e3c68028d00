"""Where the kernels run: on a GPU when there is one, else in Triton's interpreter."""

import os
import sys
from importlib import import_module

from sim.core.errors import InputError
from sim.core.result import CrossCheck

DEVICES = ("auto", "cuda", "interpreter")


def choose_device(asked: str) -> str:
    """Returns cuda or interpreter. Triton's mode is set at its import, so once for a process."""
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


def nothing_to_check(device: str, why: str) -> CrossCheck:
    return CrossCheck(
        device=device, verdict="not-applicable", launches=0, reads=0, whole_run=False, message=why
    )
