"""vLLM runs in a process of its own, since the stand-in GPU changes torch for good."""

import atexit
import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from multiprocessing import Pipe
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

from sim.engines.vllm.coverage import Coverage
from sim.engines.vllm.messages import Job, Notes, Ready, Signal, Steps, loads
from sim.errors import CannotDrive
from sim.trace.events import DEVICE, Crash, Event, Start
from sim.trace.request import PADDED_ROW, Request

REQUESTS_AT_ONCE = 256
PATIENCE_SECONDS = 600
"""A process that says nothing for so long is taken to hang."""


class Died(Exception):
    """The process has ended, or hangs, as the message says."""


class VllmProcess:
    _shared: ClassVar[dict[tuple[str, ...], "VllmProcess"]] = {}
    """Each stands under the `sys.path` from which it imported vLLM."""

    def __init__(self, module: str = "sim.engines.vllm.cpu") -> None:
        (self._inbox, its_outbox), (its_inbox, self._outbox) = Pipe(False), Pipe(False)
        ends = its_inbox.fileno(), its_outbox.fileno()
        self._scratch, self._owner = TemporaryDirectory(prefix="kvsan-"), os.getpid()
        # It imports the vLLM that this process would. Set order would follow a random hash seed.
        environment = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "PYTHONHASHSEED": "0",
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, ends)],
            pass_fds=ends,
            stdin=subprocess.DEVNULL,
            stdout=2,
            env=os.environ | environment | {"TMPDIR": self._scratch.name},
        )
        its_inbox.close()
        its_outbox.close()
        atexit.register(self.close)
        self.is_in_step = False
        """It waits for a job. An interrupt in the middle of a message would leave this unset."""
        try:
            self.ready: Ready = self.receive({})
        except BaseException as error:
            self.close()
            if isinstance(error, Died):
                raise CannotDrive(
                    f"vLLM's process {error} as it started", "see its output above"
                ) from None
            raise
        self.is_in_step = True

    @classmethod
    def shared(cls) -> "VllmProcess":
        """Return a process that waits for a job. Starting one takes about ten seconds."""
        old = cls._shared.get(path := tuple(sys.path))
        if old and old._owner == os.getpid() and old.is_in_step:
            return old
        if old:
            old.close()
        cls._shared[path] = cls()
        return cls._shared[path]

    @property
    def pid(self) -> int:
        return self._process.pid

    def coverage(self) -> Coverage:
        """Return the lines of vLLM that the searches in this process are known to have run."""
        self.send(Signal.COVERAGE)
        coverage: Coverage = self.receive({})
        self.is_in_step = True
        return coverage

    def send(self, message: object) -> None:
        self.is_in_step = False
        try:
            self._outbox.send(message)
        except BrokenPipeError:
            raise self._death() from None

    def receive(self, requests: dict[int, Request]) -> Any:
        if not self._inbox.poll(PATIENCE_SECONDS):
            raise Died(f"made no step in {PATIENCE_SECONDS} seconds")
        try:
            message = loads(self._inbox.recv_bytes(), requests.__getitem__)
        except EOFError:
            raise self._death() from None
        if isinstance(message, Exception):
            self.is_in_step = True
            raise message
        return message

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._owner == os.getpid():
            self.is_in_step = False
            self._process.kill()
            self._process.wait()
            self._scratch.cleanup()

    def _death(self) -> Died:
        status = self._process.wait()
        return Died(
            f"was ended by {signal.Signals(-status).name}"
            if status < 0
            else f"exited with {status}"
        )


class VllmRun:
    """This starts an engine for a job. It may raise `Refusal`."""

    def __init__(self, process: VllmProcess, job: Job, requests: Iterable[Request]) -> None:
        self._process, self._requests = process, iter(requests)
        self._sent = {PADDED_ROW.index: PADDED_ROW}
        self._awaits_answer = False
        self.notes = Notes()
        try:
            process.send(job)
            ((start,),) = self._receive()
        except Died as error:
            raise CannotDrive(
                f"vLLM's process {error} at start-up", "see its output above"
            ) from None
        assert isinstance(start, Start)
        self.start = start

    def events(self) -> Iterator[list[Event]]:
        """Yield the events that follow `start`, a step at a time."""
        try:
            while self._awaits_answer:
                self._awaits_answer = False
                self._process.send(Signal.MORE_STEPS)
                yield from self._receive()
        except Died as error:
            yield [Crash(-1, DEVICE, f"vLLM's process {error}")]

    def close(self) -> None:
        if self._awaits_answer:
            self._process.send(Signal.STOP)
            self._awaits_answer, self._process.is_in_step = False, True
        self._process.is_in_step &= not self.notes.spoils_the_process

    def _receive(self) -> list[list[Event]]:
        while (message := self._process.receive(self._sent)) is Signal.MORE_REQUESTS:
            requests = list(islice(self._requests, REQUESTS_AT_ONCE))
            self._sent |= {request.index: request for request in requests}
            self._process.send((requests, len(requests) < REQUESTS_AT_ONCE))
        assert isinstance(message, Steps)
        self.notes, self._awaits_answer = message.notes, not message.are_last
        self._process.is_in_step = message.are_last
        return message.events
