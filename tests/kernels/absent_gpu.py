"""Make every launch compile for a GPU that is not there, specialised as a real launch would be."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from kvsan_kernels import runtime


@contextmanager
def pretend(arch):
    """Yields a list, to which each launch adds its compiled kernel."""
    target = GPUTarget("hip", arch, 64) if "gfx" in arch else GPUTarget("cuda", int(arch[3:]), 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: arch,  # Triton keeps each device's kernels apart.
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(driver)
    compiled, run = [], JITFunction.run

    def compile_only(kernel, *arguments, **options):
        compiled.append(run(kernel, *arguments, **{**options, "warmup": True}))

    with (
        mock.patch.object(runtime, "device", return_value=runtime.Device(arch, 132)),
        mock.patch.object(JITFunction, "run", compile_only),
    ):
        yield compiled


def resources(kernel):
    if "amdgcn" in kernel.asm:
        code = kernel.asm["amdgcn"]
        registers = re.search(r"\.vgpr_count:\s*(\d+)", code)[1]
        spilled = re.search(r"\.private_segment_fixed_size:\s*(\d+)", code)[1]
    else:
        code = kernel.asm["ptx"]
        with tempfile.NamedTemporaryFile() as cubin:
            cubin.write(kernel.asm["cubin"])
            cubin.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
            usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        registers, spilled = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    matrix = re.findall(r"\b(wgmma\.mma_async|mma\.sync|tcgen05\.mma|v_mfma)", code)
    return {
        "kernel": kernel.name,
        "registers": int(registers),
        "spilled_bytes": int(spilled),
        "shared_bytes": kernel.metadata.shared,
        "tensor_cores": sorted(set(matrix)),
        "fp8_casts": bool(re.search(r"cvt\.\S*e4m3x2|v_cvt_\w*fp8", code)),
    }
