"""Serve kvsan's jobs inside an engine's process."""

import signal
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, repeat
from types import FrameType
from typing import Any, NoReturn, Protocol

from sim.engines.real.blame import setting_up
from sim.engines.real.child import leave, pipes_without_network
from sim.engines.real.messages import Notes, Ready, Signal, Steps, dumps
from sim.engines.real.probes import Importer
from sim.engines.real.project import Project
from sim.errors import InputError, Refusal
from sim.trace.events import Event, Start
from sim.trace.request import Request

STEPS_AT_ONCE = 64
SAMPLE_SECONDS = 0.05
LONGEST_STEP_SECONDS = 10
BLOCKS_A_SECOND = 5000
"""A step may take another second for so many blocks in the pools."""


class Runs(Protocol):
    """An engine implements this in its process."""

    version: str
    notes: Notes
    """These are about the latest run."""

    def events(self, job: Any, requests: Iterable[Request]) -> Generator[list[Event], None, None]:
        """Yield the Start alone, and then the events of each step."""
        ...


class Hang(Exception):
    """The engine's own code has used far more time in one step than any step needs."""


def serve(project: Project, start: Callable[[], Runs]) -> NoReturn:
    """Answer over the pipes whose descriptors are the arguments. `start` imports the engine."""
    with suppress(EOFError, BrokenPipeError):
        _Server(project).serve(start)
    leave()


class _Server:
    def __init__(self, project: Project) -> None:
        self._project, (self._inbox, self._outbox) = project, pipes_without_network()
        self._importer = Importer(project, traces=True)

    def serve(self, start: Callable[[], Runs]) -> None:
        try:
            runs = start()
        except InputError as error:
            self._send(error)
            return
        from sim.engines.device.triton_c import take_lines_run  # It imports torch.

        self._importer.kernel_lines = take_lines_run
        self._send(Ready(runs.version, self._importer.folder))
        while True:
            if (job := self._inbox.recv()) is Signal.COVERAGE:
                self._send(self._importer.coverage())
            elif job is Signal.RECENT_BLOCKS:
                self._send(self._importer.recent_blocks())
            else:
                try:
                    with setting_up(f"kvsan cannot drive {self._project.title} {runs.version}"):
                        self._run(runs, job)
                except (InputError, Refusal) as error:
                    self._send(error)

    def _run(self, runs: Runs, job: object) -> None:
        with (
            closing(runs.events(job, self._requests())) as own,
            closing(self._timed(own)) as events,
        ):
            for most in chain([1], repeat(STEPS_AT_ONCE)):  # The Start goes alone.
                steps = list(islice(events, most))
                self._send(Steps(steps, runs.notes, are_last := len(steps) < most))
                if are_last or self._inbox.recv() is Signal.STOP:
                    return

    def _timed(self, steps: Iterator[list[Event]]) -> Generator[list[Event], None, None]:
        """Raise `Hang` at the line of an endless loop.

        Only CPU time in the engine's own lines counts, so a busy machine causes no alarm.
        """
        yield (first := next(steps))
        blocks = sum(
            pool.num_blocks for one in first if isinstance(one, Start) for pool in one.pools
        )
        most, used = LONGEST_STEP_SECONDS + blocks // BLOCKS_A_SECOND, 0.0
        folder = self._importer.folder

        def sample(_: int, frame: FrameType | None) -> None:
            nonlocal used
            is_the_engines = frame and frame.f_code.co_filename.startswith(folder)
            if is_the_engines and (used := used + SAMPLE_SECONDS) > most:
                used = 0.0
                raise Hang(f"one step has not ended after {most} seconds in its own code")

        signal.signal(signal.SIGVTALRM, sample)
        signal.setitimer(signal.ITIMER_VIRTUAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
        try:
            for events in steps:
                used = 0.0
                yield events
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _requests(self) -> Iterator[Request]:
        while True:
            self._send(Signal.MORE_REQUESTS)
            requests, are_last = self._inbox.recv()
            yield from requests
            if are_last:
                return

    def _send(self, message: object) -> None:
        self._outbox.send_bytes(dumps(message))
