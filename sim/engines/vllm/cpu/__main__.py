"""Serve kvsan's jobs, over the two pipes whose descriptors are the arguments."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from importlib import import_module
from itertools import chain, count, islice, repeat
from multiprocessing.connection import Connection
from typing import Any

from sim.engines.vllm.blame import setting_up
from sim.engines.vllm.child import pipes_without_network
from sim.engines.vllm.install import INSTALL_GUIDE, import_vllm
from sim.engines.vllm.messages import Job, Ready, Signal, Steps, dumps
from sim.errors import InputError, Refusal
from sim.trace.request import Request

STEPS_AT_ONCE = 64
TRACED_ONE_IN = 7
"""Tracing lines doubles the time of a case, so a search traces only some."""
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",  # vLLM then accepts Triton without a driver.
    "TRITON_INTERPRET": "0",
    "TORCHDYNAMO_DISABLE": "1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "OMP_NUM_THREADS": "1",
    "TQDM_DISABLE": "1",
}


class Server:
    def __init__(self, inbox: Connection, outbox: Connection) -> None:
        self._inbox, self._outbox = inbox, outbox

    def serve(self) -> None:
        try:
            version = _import_on_a_stand_in_gpu()
        except InputError as error:
            self._send(error)
            return
        runs = import_module("sim.engines.vllm.cpu.run").Runs(version)
        folder = os.path.dirname(sys.modules["vllm"].__file__ or "")
        tracer = import_module("sim.engines.vllm.cpu.tracer").Tracer(folder)
        self._send(Ready(version, folder))
        for number in count():
            if (job := self._inbox.recv()) is Signal.COVERAGE:
                self._send(tracer.coverage())
                continue
            is_traced = job.may_reuse and number % TRACED_ONE_IN == 0
            try:
                with (
                    setting_up(f"kvsan cannot drive vLLM {version}"),
                    tracer.tracing() if is_traced else nullcontext(),
                ):
                    self._run(runs, job)
            except (InputError, Refusal) as error:
                self._send(error)

    def _run(self, runs: Any, job: Job) -> None:
        with closing(runs.events(job, self._requests())) as events:
            for most in chain([1], repeat(STEPS_AT_ONCE)):  # The Start goes alone.
                steps = list(islice(events, most))
                self._send(Steps(steps, runs.notes, are_last := len(steps) < most))
                if are_last or self._inbox.recv() is Signal.STOP:
                    return

    def _requests(self) -> Iterator[Request]:
        while True:
            self._send(Signal.MORE_REQUESTS)
            requests, are_last = self._inbox.recv()
            yield from requests
            if are_last:
                return

    def _send(self, message: object) -> None:
        self._outbox.send_bytes(dumps(message))


def _import_on_a_stand_in_gpu() -> str:
    os.environ.update(ENVIRONMENT)
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")  # kvsan tells of every error itself.
    gc.disable()  # Importing makes millions of objects, and none is garbage.
    with setting_up("torch and Triton cannot be imported", INSTALL_GUIDE):
        platform = import_module("sim.engines.vllm.cpu.platform")
        platform.stand_in_for_the_gpu()
    version = import_vllm(platform.install)
    with setting_up(f"vLLM {version}'s worker cannot be imported", INSTALL_GUIDE):
        import_module("sim.engines.vllm.cpu.run")
        import_module("sim.engines.vllm.cpu.model").install()
        platform.cuda.claim_cuda()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    return version


if __name__ == "__main__":
    logging.getLogger("concurrent.futures").disabled = True  # kvsan tells of every error itself.
    with suppress(EOFError, BrokenPipeError):
        Server(*pipes_without_network()).serve()
    os._exit(0)  # Triton's bindings would print pages about leaks.
