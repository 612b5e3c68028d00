"""Run jobs on local processes or a Ray cluster. Answers come in order, and none is lost."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import (
    AbstractContextManager,
    ExitStack,
    contextmanager,
    nullcontext,
    redirect_stdout,
)
from importlib import import_module
from itertools import count, islice
from math import inf
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sim.engines.sglang.project import releases as sglang
from sim.engines.vllm.project import releases as vllm
from sim.errors import InputError
from sim.faults.plugins import Plugin, loaded_plugins, run_plugin

Job = TypeVar("Job")
Answer = TypeVar("Answer")

MAX_RETRIES = 5
CONNECT_SECONDS = 5


class Workers(NamedTuple):
    size: int
    submit: Callable[..., Future[Any]] | None = None
    """It takes the arguments of `_with_plugins`. Without it, jobs run in this process."""
    restart: Callable[[], None] = lambda: None


def open_workers(
    processes: int | None = None, cluster: str | None = None
) -> AbstractContextManager[Workers]:
    """The default is one process for each core. A single one is this process itself."""
    if cluster is not None:
        if vllm.checkout() or sglang.checkout():
            raise InputError("--cluster cannot send a --checkout to other machines; use --jobs")
        return _ray_cluster(cluster)
    size = processes or cores()
    return process_pool(size) if size > 1 else nullcontext(Workers(1))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    workers: Workers,
    function: Callable[[Job], Answer],
    jobs: Iterable[Job],
    lead: Callable[[int], int] = lambda used: sys.maxsize,
    deadline: float = inf,
) -> Iterator[Answer]:
    """With `used` answers used, at most `lead(used)` further jobs have been taken from `jobs`.

    It raises `TimeoutError` rather than wait for a worker past `deadline`, on the wall clock.
    """
    if workers.submit is None:
        yield from map(function, jobs)
        return
    jobs, pending, futures = iter(jobs), deque[Job](), deque[Future[Answer]]()
    for used in count():
        pending += islice(jobs, min(3 * workers.size, lead(used)) - len(pending))
        if not pending:
            return
        for _ in range(1 + MAX_RETRIES):
            try:
                for job in islice(pending, len(futures), None):
                    futures.append(workers.submit(loaded_plugins(), function, job))
                seconds = None if deadline == inf else deadline - time.time()
                answer = futures.popleft().result(seconds)
                break
            except BrokenExecutor:  # One death breaks the whole pool, so all jobs are sent again.
                futures.clear()
                workers.restart()
        else:
            raise InputError(f"a worker died {1 + MAX_RETRIES} times on one job; is memory short?")
        pending.popleft()
        yield answer


def _with_plugins(plugins: tuple[Plugin, ...], function: Callable[[Any], Any], job: Any) -> Any:
    for plugin in plugins:
        if plugin not in loaded_plugins():
            run_plugin(plugin)
    return function(job)


@contextmanager
def process_pool(size: int) -> Iterator[Workers]:
    others = set(multiprocessing.active_children())

    def start() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _set_up_worker)

    pool = start()

    def stop() -> None:
        for process in set(multiprocessing.active_children()) - others:
            process.kill()  # Whatever it still works on is no longer wanted.
        pool.shutdown(cancel_futures=True)

    def restart() -> None:
        nonlocal pool
        stop()
        pool = start()

    def submit(*arguments: Any) -> Future[Any]:
        with _interrupts_held():
            return pool.submit(_with_plugins, *arguments)

    with ExitStack() as cleanup:
        if hasattr(signal, "SIGPIPE"):  # A dead worker's pipe must not end the program.
            before = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
            cleanup.callback(signal.signal, signal.SIGPIPE, before)
        cleanup.callback(stop)
        yield Workers(size, submit, restart)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A new process inherits the signal mask, so Ctrl-C cannot catch a worker half started."""
    with ExitStack() as cleanup:
        if hasattr(signal, "pthread_sigmask"):
            before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


def _set_up_worker() -> None:
    """Ctrl-C is the parent's to handle, and a worker does not outlive its parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


@contextmanager
def _ray_cluster(address: str) -> Iterator[Workers]:
    """Ray itself runs a job again if its worker dies."""
    with redirect_stdout(sys.stderr):  # Ray prints its warnings, which would spoil --json.
        ray = _connect(address)
        try:
            if not (size := int(ray.cluster_resources().get("CPU", 0))):
                raise InputError("--cluster: the cluster has no CPUs for tasks")
            task = ray.remote(max_retries=MAX_RETRIES)(_with_plugins)
            yield Workers(size, lambda *arguments: task.remote(*arguments).future())
        except ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), InputError):
                raise cause from None
            last_line = str(error).strip().splitlines()[-1]
            advice = "every node needs this kvsan"
            raise InputError(f"--cluster: a job failed ({last_line}); {advice}") from None
        finally:
            ray.shutdown()


def _connect(address: str) -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray = import_module("ray")
    except ImportError:
        raise InputError("--cluster needs Ray; in kvsan's folder: pip install '.[ray]'") from None
    try:
        if address != "auto":  # Ray would go on trying for minutes.
            place = urlsplit(address if "//" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("write HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        versions = {one.variable: one.chosen() for one in (vllm, sglang) if one.chosen()}
        choice = {"env_vars": versions} if versions else None
        ray.init(address=address, logging_level="ERROR", log_to_driver=False, runtime_env=choice)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"--cluster {address}: cannot reach a Ray cluster: {cause}") from None
    return ray
