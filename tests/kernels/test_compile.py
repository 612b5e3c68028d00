"""Every kernel compiles for every target, and fits it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kvsan_kernels

SHARED_BYTES = {"sm_80": 163 << 10, "sm_90": 227 << 10, "sm_100": 227 << 10, "gfx942": 64 << 10}
"""The most that each target gives one program. The compiler does not check this."""


@pytest.fixture(scope="module")
def built():
    ran = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_for_gpu", *SHARED_BYTES],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


def test_every_kernel_fits_every_target(built):
    """One test, because each worker of a parallel run would compile everything again."""
    sources = "".join(path.read_text() for path in Path(kvsan_kernels.__file__).parent.glob("*.py"))
    kernels = set(re.findall(r"^def (\w+_kernel)\(", sources, re.MULTILINE))
    for arch in SHARED_BYTES:
        assert {each["kernel"] for each in built if each["arch"] == arch} == kernels
    for each in built:
        assert each["spilled_bytes"] == 0, each
        assert each["shared_bytes"] <= SHARED_BYTES[each["arch"]], each
        if each["kernel"] == "attention_kernel":
            assert each["tensor_cores"], each

    def of(arch, case):
        return next(each for each in built if (each["arch"], each["case"]) == (arch, case))

    assert of("sm_90", "prefill bf16 128")["tensor_cores"] == ["wgmma.mma_async"]
    for case in ("decode fp8 128", "write fp8"):
        assert [of(arch, case)["fp8_casts"] for arch in SHARED_BYTES] == [False, True, True, False]
    assert of("gfx942", "others")["fp8_casts"]
