"""Answer kvsan's queries for one card, over the two pipes whose descriptors are the arguments."""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from sim.config.devices import DEVICES
from sim.engines.real.blame import setting_up
from sim.engines.real.child import leave, pipes_without_network
from sim.engines.real.messages import Ready, dumps
from sim.engines.real.probes import Importer
from sim.engines.vllm.install import INSTALL_GUIDE, import_vllm, quieten, vllm_folder
from sim.engines.vllm.planning.plan import ModelFolder, Wanted
from sim.engines.vllm.project import PROJECT
from sim.errors import CannotDrive, InputError

_PACKAGE = "sim.engines.vllm.planning.meta"
ENVIRONMENT = {
    "VLLM_HAS_FLASHINFER_CUBIN": "1",  # Otherwise vLLM asks a server for those kernels.
    "OMP_NUM_THREADS": "1",
}


def _import(gpu: str) -> tuple[str, Any]:
    os.environ.update(ENVIRONMENT)
    quieten()
    Importer(PROJECT, traces=False)
    gc.disable()  # Each query has a process of its own, which ends soon.
    with setting_up("vLLM cannot be imported for this card", INSTALL_GUIDE):
        machine = import_module(f"{_PACKAGE}.machine")
        machine.stand_in(DEVICES[gpu])
        version = import_vllm(machine.adjust_vllm)
        start_up = import_module(f"{_PACKAGE}.start_up")
        start_up.arguments.parsers()
    return version, start_up.StartUp


def _serve(inbox: Connection, outbox: Connection, gpu: str) -> None:
    def send(message: object) -> None:
        outbox.send_bytes(dumps(message))

    def find(wanted: Wanted) -> ModelFolder:
        send(wanted)
        if isinstance(folder := inbox.recv(), InputError):
            raise folder
        assert isinstance(folder, ModelFolder)
        return folder

    try:
        version, start_up = _import(gpu)
    except InputError as error:
        send(error)
        return
    send(Ready(version, vllm_folder()))
    while True:
        query = inbox.recv()
        if (child := os.fork()) == 0:  # A start-up leaves its marks all over vLLM.
            status = 1
            try:
                try:
                    send(start_up(query, find).answer())
                except InputError as error:
                    send(error)
                status = 0
            finally:
                os._exit(status)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            send(
                CannotDrive(
                    f"vLLM's start-up, whose process ended with {status}", PROJECT.log_advice
                )
            )


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve(*pipes_without_network(), sys.argv[3])
    leave()
