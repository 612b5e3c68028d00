"""Tell a crash of vLLM from its refusal, and from a gap in kvsan's stand-ins."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

from sim import errors
from sim.engines.device import cuda, graphs, operations, sources
from sim.engines.device.sources import Sources
from sim.engines.device.triton_c import KernelFault
from sim.engines.vllm import blame
from sim.engines.vllm.blame import source_of, stated_reason
from sim.engines.vllm.cpu.start import Started, start
from sim.errors import EngineCrash, FailsToStart, InputError, Refusal

_STAND_INS = tuple(
    os.path.join(os.path.dirname(one.__file__ or ""), "")
    for one in (errors, torch.cuda, torch.accelerator)
)
_PASSING_ON = {module.__file__ for module in (cuda, graphs, operations, sources)}
"""These only pass vLLM's calls on to torch."""


@contextmanager
def starting(version: str) -> Iterator[None]:
    """A release lacks what it cannot start with, even if it has no message to say so."""
    with blame.starting(version):
        try:
            yield
        except (AttributeError, TypeError, ImportError):  # A stand-in may not fit the release.
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if stated_reason(error) or not frame.filename.startswith(tuple(Sources.roots)):
                raise
            source = Sources.name(frame.filename, frame.lineno or 0, frame.name)
            cause = f"{type(error).__name__} at {source}"
            what = f"this configuration, with which vLLM {version} fails to start ({cause})"
            raise FailsToStart(what, "change the scenario, or use a later release") from None


@contextmanager
def serving(version: str, step: int, started: Started) -> Iterator[None]:
    """Raise `EngineCrash` for an exception that is vLLM's own, and leave any other as it is.

    One with a message, which the smallest request meets too, is vLLM's late refusal.
    """
    lead = f"step {step}: vLLM {version}"
    try:
        yield
    except (InputError, Refusal, EngineCrash, MemoryError):
        raise
    except KernelFault as wild:
        source = Sources.name(wild.file, wild.line, wild.function)
        raise EngineCrash(f"{lead} has a faulty kernel launch: {wild}", source) from None
    except Exception as error:
        if _wants_more_of_the_device(error):
            raise
        if (reason := stated_reason(error)) and _fails_any_request(started, error):
            raise Refusal(f"vLLM {version} serves no request: {reason}") from None
        raise crash_of(error, lead) or error from None


def crash_of(error: Exception, lead: str) -> EngineCrash | None:
    """Blame the innermost line of vLLM or of its connector, unless a stand-in comes after it."""
    if _wants_more_of_the_device(error):
        return None
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename.startswith(tuple(Sources.roots)):
            cause = " ".join(str(error).split()) or frame.line
            source = Sources.name(frame.filename, frame.lineno or 0, frame.name)
            return EngineCrash(f"{lead} crashed: {type(error).__name__}: {cause}", source)
        if frame.filename.startswith(_STAND_INS) and frame.filename not in _PASSING_ON:
            break
    return None


def _fails_any_request(started: Started, error: Exception) -> bool:
    """The worker that failed may be spoiled, so a new one gets the request, without a connector."""
    try:
        scheduler = started.new_scheduler()
        scheduler.add_request(_smallest_request(started.core))
        scheduler.schedule()
        plan = replace(started.plan, transfer=None, kv_transfer_config=None, ranks=1)
        # A connector may have turned the hybrid manager off, and so joined the groups.
        key = "disable_hybrid_kv_cache_manager"
        options = {key: getattr(started.core.vllm_config.scheduler_config, key)}
        with patch.object(kv_transfer_state, "_KV_CONNECTOR_AGENT", None):
            core = start(plan, started.vocabulary_size, connector=options).core
            core.add_request(_smallest_request(core))
            for _ in range(2):  # Under async scheduling, the second step collects the output.
                core.step_fn()
    except Exception as other:
        return source_of(other) == source_of(error)
    return False


def _smallest_request(core: Any) -> Request:
    parameters = SamplingParams(temperature=0, max_tokens=1)
    return Request("0", [0], parameters, None, block_hasher=core.request_block_hasher)


def _wants_more_of_the_device(error: Exception) -> bool:
    """A package, an operator or a part of torch is missing, which a GPU's install would have."""
    if not isinstance(error, AttributeError):
        return isinstance(error, ImportError)
    home = type(error.obj).__module__
    is_foreign_module = isinstance(error.obj, ModuleType) and not _is_the_engines(error.obj)
    return is_foreign_module or home.startswith(("sim.engines.device", "torch._ops"))


def _is_the_engines(module: ModuleType) -> bool:
    file = getattr(sys.modules.get(module.__name__), "__file__", None)
    return bool(file and file.startswith(tuple(Sources.roots)))
