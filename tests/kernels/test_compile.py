import os
import subprocess
import sys
from pathlib import Path

import pytest

SHARED_BYTES = 48 << 10  # What every NVIDIA GPU offers a block.


@pytest.mark.parametrize("capability", ["80", "90"])
def test_the_same_source_compiles_for_a_gpu(capability, tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    program = [sys.executable, str(Path(__file__).with_name("compile_for_gpu.py")), capability]
    ran = subprocess.run(program, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    built = [line.split() for line in ran.stdout.splitlines()]
    kernels = {"attention", "write", "zero", "compress", "store", "load", "copy"}
    assert {name for name, _, _ in built} == {f"{name}_kernel" for name in kernels}
    assert all(int(code) > 0 and int(shared) <= SHARED_BYTES for _, code, shared in built)
