"""This module decides where the model runs, if it can. It imports nothing heavy."""

from importlib import import_module
from importlib.util import find_spec

from sim.errors import InputError
from sim.replay.device import choose_device

DEVICES = {
    "cpu": "the torch reference on the CPU",
    "cuda": "Triton kernels on the GPU",
    "interpreter": "Triton kernels in the interpreter (no GPU used)",
}


def choose_model_device(asked: str) -> str:
    """`asked` is auto, or one of `DEVICES`."""
    _require("torch")
    has_gpu = import_module("torch").cuda.is_available()
    if asked == "cuda" and not has_gpu:
        raise InputError("--device cuda: torch finds no GPU; use --device cpu")
    best = "cuda" if has_gpu and find_spec("triton") else "cpu"
    device = best if asked == "auto" else asked
    if device != "cpu":
        choose_device(device)  # It sets Triton's mode, and transformers may import Triton.
    _require("transformers")
    return device


def _require(package: str) -> None:
    try:
        import_module(package)
    except ImportError as error:
        raise InputError(
            f"running a model needs torch and transformers ({error}); "
            "in kvsan's folder, install them with: pip install '.[model]'"
        ) from None
