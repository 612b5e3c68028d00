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

TENSOR_CORES = {
    "sm_80": "mma.sync",
    "sm_90": "wgmma.mma_async",
    "sm_100": "tcgen05.mma",
    "gfx942": "v_mfma",
}
"""Each target's fastest matrix instruction."""


@pytest.mark.parametrize("arch", SHARED_BYTES)
def test_every_kernel_fits(arch):
    ran = subprocess.run(
        [sys.executable, "-m", "tests.kernels.compile_for_gpu", arch],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    built = [json.loads(line) for line in ran.stdout.splitlines()]
    sources = "".join(path.read_text() for path in Path(kvsan_kernels.__file__).parent.glob("*.py"))
    kernels = re.findall(r"^def (\w+_kernel)\(", sources, re.MULTILINE)
    assert {each["kernel"] for each in built} == set(kernels)
    assert [each for each in built if each["spilled_bytes"]] == []
    assert [each for each in built if each["shared_bytes"] > SHARED_BYTES[arch]] == []
    attention = {each["case"]: each for each in built if each["kernel"] == "attention_kernel"}
    assert [case for case, each in attention.items() if not each["tensor_cores"]] == []
    assert attention["prefill bf16 128"]["tensor_cores"] == [TENSOR_CORES[arch]]

    casting = {each["case"] for each in built if each["fp8_casts"]}
    assert ({"decode fp8 128", "write fp8"} <= casting) == (arch in ("sm_90", "sm_100"))
    assert ("write fp8_e4m3fnuz" in casting) == (arch == "gfx942")
