"""Serve kvsan's jobs, over the two pipes whose descriptors are the arguments."""

import gc
import os
from importlib import import_module

from sim.engines.real.blame import setting_up
from sim.engines.real.serving import Runs, serve
from sim.engines.sglang.project import PROJECT, releases

ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}


def _import_without_a_gpu() -> Runs:
    os.environ.update(ENVIRONMENT)
    gc.disable()  # Importing makes millions of objects, and none is garbage.
    with setting_up("SGLang cannot be imported", releases.install_guide):
        version = import_module("sim.engines.sglang.cpu.machine").import_sglang()
        runs: Runs = import_module("sim.engines.sglang.cpu.run").Runs(version)
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return runs


if __name__ == "__main__":
    serve(PROJECT, _import_without_a_gpu)
