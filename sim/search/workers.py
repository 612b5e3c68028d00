"""Run jobs on local processes or a Ray cluster. Results come in order, and none is lost."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, redirect_stdout
from functools import partial
from importlib import import_module
from itertools import count, islice
from math import inf
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from sim.errors import InputError
from sim.faults.plugins import Plugin, loaded_plugins, run_plugin

Job = TypeVar("Job")
Answer = TypeVar("Answer")
Waiter = Callable[[float | None], Any]
"""It returns a job's answer, or raises `TimeoutError` after the seconds that it is given."""

MAX_RETRIES = 5
CONNECT_SECONDS = 5


class Workers(Protocol):
    count: int

    def start(self, function: Callable[[Any], Any], job: Any) -> Waiter: ...


def in_order(
    workers: Workers,
    function: Callable[[Job], Answer],
    jobs: Iterable[Job],
    lead: Callable[[int], int] = lambda used: 1 << 30,
    deadline: float = inf,
) -> Iterator[Answer]:
    """With `used` answers used, at most `lead(used)` further jobs have been taken from `jobs`.

    It raises `TimeoutError` rather than wait for a worker past `deadline`, on the wall clock.
    """
    jobs, pending = iter(jobs), deque[Waiter]()
    for used in count():
        room = min(3 * workers.count, lead(used)) - len(pending)
        pending += (workers.start(function, job) for job in islice(jobs, room))
        if not pending:
            return
        yield pending.popleft()(None if deadline == inf else max(0, deadline - time.time()))


@contextmanager
def open_workers(processes: int | None = None, cluster: str | None = None) -> Iterator[Workers]:
    """One process means this one. The default is one for each core."""
    with _broken_pipes_survived(), _workers(processes, cluster) as workers:
        yield workers


@contextmanager
def _workers(processes: int | None, cluster: str | None) -> Iterator[Workers]:
    if cluster is not None:
        with redirect_stdout(sys.stderr):  # Ray prints its warnings, which would spoil --json.
            ray = _connect(cluster)
            try:
                yield _RayWorkers(ray)
            finally:
                ray.shutdown()
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (processes := processes or cores or 1) == 1:
        yield _ThisProcess()
        return
    pool = _Processes(processes)
    try:
        yield pool
    finally:
        pool.close()


class _ThisProcess:
    count = 1

    def start(self, function: Callable[[Any], Any], job: Any) -> Waiter:
        return lambda seconds: function(job)


class _Processes:
    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = self._new_pool()
        self._running: dict[int, tuple[Callable[[Any], Any], Any, Future[Any]]] = {}
        self._started = 0

    def start(self, function: Callable[[Any], Any], job: Any) -> Waiter:
        self._started += 1
        number = self._started
        self._running[number] = function, job, self._submit(function, job)
        return partial(self._answer, number)

    def close(self) -> None:
        for process in list((self._pool._processes or {}).values()):
            process.kill()  # Whatever they still work on is no longer wanted.
        self._pool.shutdown(cancel_futures=True)

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(self.count, multiprocessing.get_context("spawn"), _settle_in)

    def _submit(self, function: Callable[[Any], Any], job: Any) -> Future[Any]:
        try:
            # A process is born with this mask, so Ctrl-C cannot catch it half started.
            with _interrupts_held():
                return self._pool.submit(_with_plugins, loaded_plugins(), function, job)
        except BrokenProcessPool as broken:
            failed: Future[Any] = Future()
            failed.set_exception(broken)
            return failed

    def _answer(self, number: int, seconds: float | None) -> Any:
        for _ in range(1 + MAX_RETRIES):
            try:
                answer = self._running[number][2].result(seconds)
            except BrokenProcessPool:
                self._restart()
                continue
            del self._running[number]
            return answer
        raise InputError(f"a worker died {1 + MAX_RETRIES} times on one job; is memory short?")

    def _restart(self) -> None:
        """One death breaks the whole pool, so every unfinished job is sent again."""
        self.close()
        self._pool = self._new_pool()
        for number, (function, job, future) in self._running.items():
            if not future.done() or future.cancelled() or future.exception():
                self._running[number] = function, job, self._submit(function, job)


class _RayWorkers:
    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._task = ray.remote(max_retries=MAX_RETRIES)(_with_plugins)
        self.count = int(ray.cluster_resources().get("CPU", 0))
        if not self.count:
            raise InputError("--cluster: the cluster has no CPUs for tasks")

    def start(self, function: Callable[[Any], Any], job: Any) -> Waiter:
        reference = self._task.remote(loaded_plugins(), function, job)

        def answer(seconds: float | None) -> Any:
            try:
                return self._ray.get(reference, timeout=seconds)
            except self._ray.exceptions.GetTimeoutError:
                raise TimeoutError from None
            except InputError as error:
                raise InputError(str(getattr(error, "cause", error))) from None
            except self._ray.exceptions.RayError as error:
                last_line = str(error).strip().splitlines()[-1]
                raise InputError(
                    f"--cluster: a job failed ({last_line}); every node needs this kvsan"
                ) from None

        return answer


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray = import_module("ray")
    except ImportError:
        raise InputError("--cluster needs Ray; in kvsan's folder: pip install '.[ray]'") from None
    try:
        if address != "auto":  # Ray would go on knocking for minutes.
            place = urlsplit(address if "//" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("write HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(address=address, logging_level="ERROR", log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"--cluster {address}: cannot reach a Ray cluster: {cause}") from None
    return ray


def _with_plugins(plugins: tuple[Plugin, ...], function: Callable[[Any], Any], job: Any) -> Any:
    for plugin in plugins:
        if plugin not in loaded_plugins():
            run_plugin(plugin)
    return function(job)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _broken_pipes_survived() -> Iterator[None]:
    """The command line dies on a closed pipe, and the pipe to a dead worker is one."""
    if not hasattr(signal, "SIGPIPE") or signal.getsignal(signal.SIGPIPE) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)


def _settle_in() -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
