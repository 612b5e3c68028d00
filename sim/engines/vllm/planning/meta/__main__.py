"""Import vLLM as on one card, and answer kvsan's queries."""

import os
from importlib import import_module

from sim.config.devices import Device
from sim.engines.planning.meta.answering import Answerer, answer_queries
from sim.engines.real.blame import setting_up
from sim.engines.real.messages import Ready
from sim.engines.real.probes import Importer
from sim.engines.vllm.install import INSTALL_GUIDE, import_vllm, quieten, vllm_folder
from sim.engines.vllm.project import PROJECT

_PACKAGE = "sim.engines.vllm.planning.meta"
ENVIRONMENT = {
    "VLLM_HAS_FLASHINFER_CUBIN": "1",  # Otherwise vLLM asks a server for those kernels.
    "OMP_NUM_THREADS": "1",
}


def _import(card: Device) -> tuple[Ready, Answerer]:
    os.environ.update(ENVIRONMENT)
    quieten()
    Importer(PROJECT, traces=False)
    with setting_up("vLLM cannot be imported for this card", INSTALL_GUIDE):
        machine = import_module(f"{_PACKAGE}.machine")
        machine.stand_in(card)
        version = import_vllm(machine.adjust_vllm)
        start_up = import_module(f"{_PACKAGE}.start_up")
        start_up.arguments.parsers()
    return Ready(version, vllm_folder()), lambda *asked: start_up.StartUp(*asked).answer()


if __name__ == "__main__":
    answer_queries(PROJECT, _import)
