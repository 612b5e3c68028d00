"""Answer one query for one card, over the two pipes whose descriptors are the arguments."""

import gc
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection

from sim.config.devices import DEVICES
from sim.engines.real.blame import setting_up
from sim.engines.real.child import leave, pipes_without_network
from sim.engines.real.messages import Ready, dumps
from sim.engines.real.probes import Importer
from sim.engines.sglang.project import PROJECT, releases
from sim.engines.vllm.planning.plan import Wanted
from sim.errors import InputError

_PACKAGE = "sim.engines.sglang.planning.meta"


def _serve(inbox: Connection, outbox: Connection, gpu: str) -> None:
    def send(message: object) -> None:
        outbox.send_bytes(dumps(message))

    def find(wanted: Wanted) -> str:
        send(wanted)
        return str(inbox.recv().path)

    importer = Importer(PROJECT, traces=False)
    gc.disable()  # The process ends with its one answer.
    try:
        with setting_up("SGLang cannot be imported for this card", releases.install_guide):
            card = import_module(f"{_PACKAGE}.machine").Card(DEVICES[gpu])
            start_up = import_module(f"{_PACKAGE}.start_up").StartUp(card, find)
        send(Ready(card.version, importer.folder))
        send(start_up.answer(inbox.recv()))
    except InputError as error:
        send(error)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve(*pipes_without_network(), sys.argv[3])
    leave()
