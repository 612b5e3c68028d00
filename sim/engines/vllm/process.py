"""Hand jobs to the process in which vLLM's engine core and worker run."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import ClassVar

from sim.engines.vllm.child import Child, Died, import_path, variables_of_vllm
from sim.engines.vllm.coverage import Coverage
from sim.engines.vllm.messages import Job, Notes, Signal, Steps
from sim.errors import CannotDrive
from sim.trace.events import DEVICE, Crash, Event, Start
from sim.trace.request import PADDED_ROW, Request

REQUESTS_AT_ONCE = 256


class VllmProcess(Child):
    _shared: ClassVar[dict[object, "VllmProcess"]] = {}
    """Each stands under the path from which it imported vLLM, and its variables."""

    @classmethod
    def shared(cls) -> "VllmProcess":
        old = cls._shared.get(key := (import_path(), variables_of_vllm()))
        if old and old.is_usable:
            return old
        if old:
            old.close()
        cls._shared[key] = cls("sim.engines.vllm.cpu", {})
        return cls._shared[key]

    @classmethod
    def close_shared(cls) -> None:
        if old := cls._shared.pop((import_path(), variables_of_vllm()), None):
            old.close()

    def coverage(self) -> Coverage:
        """Return the lines of vLLM that the searches in this process are known to have run."""
        self.send(Signal.COVERAGE)
        coverage: Coverage = self.receive({})
        self.is_in_step = True
        return coverage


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
