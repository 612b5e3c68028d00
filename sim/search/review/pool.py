"""Run a review's jobs on worker processes, and hand each answer back as soon as it is there."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sim.errors import CannotCheck
from sim.search.workers import Workers

Job = TypeVar("Job")
Answer = TypeVar("Answer")


class _Running(NamedTuple):
    since: float
    then: Callable[[Any], None]


class Pool:
    def __init__(self, workers: Workers) -> None:
        self._workers, self.size = workers, workers.size
        self._running: dict[Future[Any], _Running] = {}

    def __len__(self) -> int:
        return len(self._running)

    @property
    def has_room(self) -> bool:
        return len(self) < self.size

    @property
    def longest_wait(self) -> float:
        return max((time.time() - one.since for one in self._running.values()), default=0.0)

    def start(
        self, function: Callable[[Job], Answer], job: Job, then: Callable[[Answer], None]
    ) -> None:
        assert self._workers.submit
        self._running[self._workers.submit((), function, job)] = _Running(time.time(), then)

    def map(self, function: Callable[[Job], Answer], jobs: Sequence[Job]) -> list[Answer]:
        answers: dict[int, Answer] = {}
        for number, job in enumerate(jobs):
            self.start(function, job, partial(answers.__setitem__, number))
        while len(answers) < len(jobs):
            self.collect()
        return [answers[number] for number in range(len(jobs))]

    def collect(self) -> None:
        """Wait a moment for answers, and pass each of them on."""
        for future in wait(self._running, 0.5, FIRST_COMPLETED).done:
            then = self._running.pop(future).then
            try:
                answer = future.result()
            except BrokenExecutor:
                raise CannotCheck(
                    "the rest, as a worker died", "if memory is short, give fewer --jobs"
                ) from None
            then(answer)
