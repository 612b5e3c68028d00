"""Run an engine's small Triton kernels on a CPU, unmodified, by translating Triton's IR to C.

`frontend` asks Triton for the IR, `ir` parses it, `translate` writes the C, `build` compiles and
caches it, and `launch` calls it. Every access is checked against what `memory` knows to be valid.
"""

from sim.engines.device.triton_c.build import take_lines_run
from sim.engines.device.triton_c.errors import (
    FailedAssertion,
    KernelFault,
    Runaway,
    Untranslatable,
    WildPointer,
)
from sim.engines.device.triton_c.launch import Launch, Touched, bind
from sim.engines.device.triton_c.memory import allow, note_addresses, watch

__all__ = [
    "FailedAssertion",
    "KernelFault",
    "Launch",
    "Runaway",
    "Touched",
    "Untranslatable",
    "WildPointer",
    "allow",
    "bind",
    "note_addresses",
    "take_lines_run",
    "watch",
]
