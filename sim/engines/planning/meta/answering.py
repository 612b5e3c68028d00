"""Answer kvsan's queries for one card, over the two pipes whose descriptors are the arguments."""

import gc
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NoReturn

from sim.config.devices import DEVICES, Device
from sim.engines.planning.plan import Answer, ModelFolder, Query, Wanted
from sim.engines.real.child import leave, pipes_without_network
from sim.engines.real.messages import Ready, dumps
from sim.engines.real.project import Project
from sim.errors import CannotDrive, InputError

Finder = Callable[[Wanted], ModelFolder]
Answerer = Callable[[Query, Finder], Answer]
Importing = Callable[[Device], tuple[Ready, Answerer]]


def answer_queries(project: Project, import_for: Importing) -> NoReturn:
    """`import_for` imports the engine as on that card."""
    gc.disable()  # Each query has a process of its own, which ends soon.
    with suppress(EOFError, BrokenPipeError):
        _serve(project, import_for, *pipes_without_network())
    leave()


def _serve(project: Project, import_for: Importing, inbox: Connection, outbox: Connection) -> None:
    def send(message: object) -> None:
        outbox.send_bytes(dumps(message))

    def find(wanted: Wanted) -> ModelFolder:
        send(wanted)
        if isinstance(folder := inbox.recv(), InputError):
            raise folder
        assert isinstance(folder, ModelFolder)
        return folder

    try:
        ready, answer = import_for(DEVICES[sys.argv[3]])
    except InputError as error:
        send(error)
        return
    send(ready)
    while True:
        query = inbox.recv()
        if (child := os.fork()) == 0:  # A start-up leaves its marks all over the engine.
            status = 1
            try:
                try:
                    send(answer(query, find))
                except InputError as error:
                    send(error)
                status = 0
            finally:
                os._exit(status)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            what = f"{project.title}'s start-up, whose process ended with {status}"
            send(CannotDrive(what, project.log_advice))
