"""Hand jobs to the process in which a real engine runs."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, ClassVar

from sim.engines.real.child import Child, Died, import_path, variables_of
from sim.engines.real.coverage import Blocks, Coverage
from sim.engines.real.messages import Notes, Signal, Steps
from sim.engines.real.project import Project
from sim.errors import CannotDrive
from sim.trace.events import DEVICE, Crash, Event, Start
from sim.trace.request import PADDED_ROW, Request

REQUESTS_AT_ONCE = 256


class EngineProcess(Child):
    _shared: ClassVar[dict[object, "EngineProcess"]] = {}
    """Each stands under the path from which it imported its engine, and its variables."""
    notes = Notes()
    """These are about its latest run."""

    @classmethod
    def shared(cls, project: Project) -> "EngineProcess":
        old = cls._shared.get(key := _key(project))
        if old and old.is_usable:
            return old
        if old:
            old.close()
        cls._shared[key] = cls(project, project.server, {})
        return cls._shared[key]

    @classmethod
    def close_shared(cls, project: Project) -> None:
        if old := cls._shared.pop(_key(project), None):
            old.close()

    def coverage(self) -> Coverage:
        """Return the lines of KV code that have run in this process."""
        coverage: Coverage = self._ask(Signal.COVERAGE)
        return coverage

    def recent_blocks(self) -> Blocks:
        """Return the basic blocks that have run since this was last asked."""
        blocks: Blocks = self._ask(Signal.RECENT_BLOCKS)
        return blocks

    def _ask(self, question: Signal) -> Any:
        self.send(question)
        answer = self.receive({})
        self.is_in_step = True
        return answer


def _key(project: Project) -> object:
    return project.package, import_path(project), variables_of(project)


class EngineRun:
    """This starts an engine for a job. It may raise `Refusal`."""

    def __init__(self, process: EngineProcess, job: object, requests: Iterable[Request]) -> None:
        self._process, self._requests = process, iter(requests)
        self._sent = {PADDED_ROW.index: PADDED_ROW}
        self._awaits_answer = False
        self.notes = Notes()
        try:
            process.send(job)
            ((start,),) = self._receive()
        except Died as error:
            raise CannotDrive(
                f"{process.project.title}'s process {error} at start-up", "see its output above"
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
            yield [Crash(-1, DEVICE, f"{self._process.project.title}'s process {error}")]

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
        self._process.notes, self._process.is_in_step = message.notes, message.are_last
        return message.events
