"""Serve kvsan's jobs, over the two pipes whose descriptors are the arguments."""

import gc
import logging
import os
from importlib import import_module

from sim.engines.real.blame import setting_up
from sim.engines.real.serving import Runs, serve
from sim.engines.vllm.install import INSTALL_GUIDE, import_vllm
from sim.engines.vllm.project import PROJECT

ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",  # vLLM then accepts Triton without a driver.
    "TRITON_INTERPRET": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}


def _import_on_a_stand_in_gpu() -> Runs:
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")  # kvsan tells of every error itself.
    gc.disable()  # Importing makes millions of objects, and none is garbage.
    with setting_up("torch and Triton cannot be imported", INSTALL_GUIDE):
        platform = import_module("sim.engines.vllm.cpu.platform")
        platform.stand_in_for_the_gpu()
    version = import_vllm(platform.install)
    with setting_up(f"vLLM {version}'s worker cannot be imported", INSTALL_GUIDE):
        runs: Runs = import_module("sim.engines.vllm.cpu.run").Runs(version)
        import_module("sim.engines.vllm.cpu.model").install()
        platform.cuda.claim_cuda()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return runs


if __name__ == "__main__":
    logging.getLogger("concurrent.futures").disabled = True  # kvsan tells of every error itself.
    serve(PROJECT, _import_on_a_stand_in_gpu)
