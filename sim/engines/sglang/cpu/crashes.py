"""Tell a crash of SGLang from its refusal, and from a gap in kvsan's stand-ins."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sim import errors
from sim.engines.device import sources
from sim.engines.device.sources import Sources
from sim.engines.device.triton_c import KernelFault
from sim.engines.real.blame import OUR_OWN, setting_up
from sim.engines.real.serving import Hang
from sim.engines.sglang.cpu import draft_kernels
from sim.errors import EngineCrash, Refusal

_STAND_INS = tuple(
    os.path.join(os.path.dirname(one.__file__ or ""), "") for one in (errors, torch.cuda)
)
"""An exception from kvsan's code, or for lack of CUDA, is no fault of SGLang's."""
_PASSING_ON = sources.__file__, draft_kernels.__file__
"""An exception in these comes from the tensors that SGLang has handed over."""
_LONGEST_MESSAGE = 300


@contextmanager
def starting(version: str) -> Iterator[None]:
    """At start-up, what SGLang raises on purpose is its refusal of the configuration."""
    with setting_up(f"SGLang {version} cannot be started for this scenario"):
        try:
            yield
        except (ValueError, AssertionError, NotImplementedError, RuntimeError) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_stated = isinstance(error, AssertionError) or (frame.line or "").startswith("raise")
            if not (is_stated and frame.filename.startswith(tuple(Sources.roots))):
                raise
            reason = " ".join(str(error).split()) or f"it requires `{frame.line}`"
            raise Refusal(f"SGLang {version} will not start: {reason}") from None


@contextmanager
def serving(version: str) -> Iterator[None]:
    """Raise `EngineCrash` for an exception that is SGLang's own, and leave any other as it is."""
    try:
        yield
    except OUR_OWN:
        raise
    except KernelFault as fault:
        source = Sources.name(fault.file, fault.line, fault.function)
        raise EngineCrash(f"a kernel of SGLang {version} fails: {fault}", source) from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        if isinstance(error, Hang):
            frames.pop()  # It is the handler of the timer's signal.
        places = (*_STAND_INS, *Sources.roots)
        last = [one for one in frames if one.filename.startswith(places)]
        frame = [one for one in last if one.filename not in _PASSING_ON][-1]
        if frame.filename.startswith(_STAND_INS):
            raise
        cause = " ".join(str(error).split())[:_LONGEST_MESSAGE] or frame.line
        source = Sources.name(frame.filename, frame.lineno or 0, frame.name)
        message = f"SGLang {version} crashed: {type(error).__name__}: {cause}"
        raise EngineCrash(message, source) from None
