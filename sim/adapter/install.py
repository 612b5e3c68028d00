"""Import the installed vLLM quietly, or say why that cannot be done."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from importlib.util import find_spec

from sim.core.errors import EngineCrash, InputError
from sim.scenario.schema import Scenario

OLDEST = (0, 26)
TESTED = ("0.26.0", "0.27.0", "0.33.0", "0.35.0")
_GUIDE = "docs/vllm.md has a CPU-only install"


def import_vllm() -> str:
    """Returns its version."""
    import logging  # A run on the built-in engine starts sooner without it.

    if find_spec("vllm") is None:
        raise InputError(f"vLLM is not installed for {sys.executable}; {_GUIDE}")
    # No usage report, no download, and no probe for this machine's address.
    os.environ.update(VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", HF_HUB_OFFLINE="1")
    os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    logging.getLogger("vllm").setLevel(os.environ["VLLM_LOGGING_LEVEL"].upper())
    os.environ["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
    with blaming_vllm("vLLM cannot be imported", f"; {_GUIDE}"):
        version = str(import_module("vllm").__version__)
    # A checkout without tags calls itself 0.1.dev..., so only a release is judged by its number.
    release = re.fullmatch(r"(\d+)\.(\d+)\.[\d.]+(post\d+|rc\d+)?(\+.*)?", version)
    if release and (int(release[1]), int(release[2])) < OLDEST:
        raise InputError(f"vLLM {version} is not supported; kvsan drives 0.26.0 and later")
    with blaming_vllm(f"vLLM {version}'s scheduler cannot be imported", f"; {_GUIDE}"):
        import_module("vllm.v1.core.sched.async_scheduler")
    return version


def vllm_folder() -> str:
    """Of the vLLM imported. It shows a mistyped path to a checkout."""
    return os.path.dirname(sys.modules["vllm"].__file__ or "")


@contextmanager
def blaming_vllm(what: str, advice: str = "") -> Iterator[None]:
    """Turn a crash into one line that names its place, and keep standard output for the report."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        cause = " ".join(str(error).split()) or frame.line
        place = f"{frame.filename}:{frame.lineno}"
        message = f"{what}: {type(error).__name__}: {cause} ({place}){advice}"
        raise EngineCrash(message, f"{os.path.basename(frame.filename)}:{frame.lineno}") from None


def require_drivable(scenario: Scenario) -> None:
    """The adapter gives vLLM's scheduler plain requests, and no connector."""
    beyond = ["transfer"] * bool(scenario.transfer) + ["worker.cascade"] * scenario.worker.cascade
    if scenario.config.lookahead_slots not in (0, scenario.config.max_drafts):
        beyond.append("config.speculative.span")
    for index, spec in enumerate(scenario.requests):
        names = "adapter", "salt", "weights", "media"
        beyond += [f"requests.{index}.{name}" for name in names if getattr(spec, name)]
    if beyond:
        raise InputError(f"{scenario.name}: {beyond[0]}: only the built-in engine follows this key")
