"""Attend to a connector that keeps KV outside the pool, from its start to the end of a run."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from inspect import getattr_static, isfunction
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, KVConnectorRole

from sim.config.transfer import SIMPLE
from sim.engines.device.gpu import Gpu, here
from sim.engines.device.log import Log
from sim.engines.device.operations import in_connector
from sim.engines.device.sources import Sources
from sim.engines.device.threads import STEP_SECONDS, Threads
from sim.engines.real.messages import Notes
from sim.engines.vllm.cpu.connectors import host, shut_down_connectors
from sim.engines.vllm.cpu.connectors.loads import FailedLoads, fates, require_followed
from sim.engines.vllm.cpu.connectors.option import OPTION, missing_package, roots_of_option
from sim.engines.vllm.cpu.crashes import crash_of
from sim.engines.vllm.cpu.node import Node
from sim.engines.vllm.job import Job
from sim.engines.vllm.plan import MOST_BYTES
from sim.errors import CannotCheck, EngineCrash, InputError, Refusal
from sim.status import NO_LOAD
from sim.trace.events import DEVICE, HOST, Crash, Event, Pool, Start

_METHODS = [
    name
    for name in dir(KVConnectorBase_V1)
    if isfunction(getattr_static(KVConnectorBase_V1, name))
    and not name.startswith(("_", "has_connector_metadata"))
]
CUDA_VERSION = "13.0"
_SIZE, _FOLDER = "cpu_bytes_to_use", "shared_storage_path"


class Store:
    """Make it before the engine starts. Without such a connector, it does nothing."""

    def __init__(self, job: Job, notes: Notes, version: str, cleanup: ExitStack) -> None:
        plan, self._job, self._notes, self._version = job.plan, job, notes, version
        self._is_given = plan.kv_transfer_config is not None
        self._is_needed = self._is_given or bool(plan.transfer and plan.transfer.source == HOST)
        self._is_watched = self._is_given or bool(
            plan.transfer and plan.transfer.connector == SIMPLE
        )
        self._failed, self._has_started = FailedLoads(), False
        self._in_scheduler: list[Any] = []
        if not self._is_needed:
            return
        require_followed(job.scenario, self._is_given, version)
        host.install()
        self._folder = cleanup.enter_context(TemporaryDirectory())
        if self._is_watched:
            cleanup.enter_context(Threads.taking_turns(in_connector))
        if plan.kv_transfer_config:
            os.environ["DO_NOT_TRACK"] = "1"
            cleanup.enter_context(patch("torch.cuda.is_available", lambda: True))
            cleanup.enter_context(patch("torch.version.cuda", CUDA_VERSION))
            cleanup.enter_context(patch.object(sys, "path", [*sys.path, job.working_folder]))
            roots = [*Sources.roots, *roots_of_option(plan.kv_transfer_config)]
            cleanup.enter_context(patch.object(Sources, "roots", roots))
        create = self._creating(KVConnectorFactory.create_connector)
        cleanup.enter_context(patch.object(KVConnectorFactory, "create_connector", create))
        cleanup.callback(self._shut_down)

    def attach(self, node: Node, log: Log) -> None:
        """Follow the steps of the engine that has started."""
        self._has_started = True
        if not self._is_needed:
            return
        gpus, step = [worker.gpu for worker in node.workers], node.core.step_fn
        for gpu in gpus:
            gpu.fate_of_load = fates(self._job.scenario, node.scheduler)
        if not self._is_watched:
            return
        self._failed.follow(node.scheduler)
        self._notes.unchecked += [NO_LOAD] * self._is_given

        def step_with_threads() -> Any:
            Threads.run_ready(STEP_SECONDS)
            answer = step()
            Threads.run_ready()
            self._failed.excuse(log, node.pools)
            self._note(sum(gpu.pages.loads for gpu in gpus))
            return answer

        node.core.step_fn = step_with_threads

    def _note(self, loads: int) -> None:
        notes = self._notes
        if self._failed.count:
            notes.paths["failed-load"] = self._failed.count
        if loads and self._is_given:
            notes.paths["load"] = 1  # The events count it better, if it had a Transfer.
            notes.unchecked[:] = [one for one in notes.unchecked if one != NO_LOAD]
        if Threads.loose() and not notes.spoils_the_process:
            notes.spoils_the_process = True
            notes.not_checked.append(
                "races with the connector's threads that wait on a socket or in an event loop"
            )

    def _creating(self, create: Callable[..., Any]) -> Callable[..., Any]:
        def created(config: Any, role: Any, kv_cache_config: Any) -> Any:
            given = config.kv_transfer_config
            self._complete(given.kv_connector, given.kv_connector_extra_config, kv_cache_config)
            with self._starting(given.kv_connector):
                connector = create(config, role, kv_cache_config)
            if role is not KVConnectorRole.WORKER:
                self._in_scheduler.append(connector)
            elif self._is_watched:
                for name in _METHODS:
                    method = self._watched(getattr(connector, name), given.kv_connector)
                    setattr(connector, name, method)
                self._failed.listen(connector)
            return connector

        return created

    def _complete(self, name: str, extra: dict[str, Any], planned: Any) -> None:
        """By their own defaults, vLLM's connectors would take gigabytes, and fill /tmp."""
        if name in ("OffloadingConnector", "SimpleCPUOffloadConnector"):
            size = host.host_bytes(self._job.plan, planned, name == "OffloadingConnector")
            with suppress(TypeError, ValueError):  # vLLM has its own words for those.
                if (size := int(extra.setdefault(_SIZE, size))) > 4 * MOST_BYTES:
                    key = f"{_SIZE} of {OPTION}" if self._is_given else "transfer.num_blocks"
                    raise CannotCheck(f"a host memory of {size / 2**30:.1f} GiB", f"lower {key}")
        elif name.startswith("Example"):
            extra.setdefault(_FOLDER, self._folder)
        for child in extra["connectors"] if name == "MultiConnector" else ():
            own = child.setdefault("kv_connector_extra_config", {})
            self._complete(child["kv_connector"], own, planned)

    def _watched(self, method: Callable[..., Any], name: str) -> Callable[..., Any]:
        code = getattr(method, "__code__", None)
        source = code and Sources.name(code.co_filename, code.co_firstlineno, code.co_name)

        @wraps(method)
        def watched(*arguments: Any, **options: Any) -> Any:
            if here.is_in_connector:
                return method(*arguments, **options)
            with self._starting(name), Threads.in_call():
                with in_connector():
                    answer = method(*arguments, **options)
                Gpu.current.pages.catch_up(Gpu.current.compute, source)
                Threads.run_ready()
            return answer

        return watched

    @contextmanager
    def _starting(self, name: str) -> Iterator[None]:
        """What a connector raises on purpose as it starts is a refusal, and the rest a crash."""
        try:
            yield
        except Exception as error:
            if self._has_started or isinstance(error, InputError | Refusal | EngineCrash):
                raise
            if isinstance(error, ModuleNotFoundError):
                raise missing_package(name, error.name) from None
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_meant = isinstance(error, AssertionError) or (frame.line or "").startswith("raise ")
            if is_meant and frame.filename.startswith(tuple(Sources.roots)):
                reason = " ".join(str(error).split()) or f"it requires `{frame.line}`"
                raise Refusal(f"{name} will not start on vLLM {self._version}: {reason}") from None
            raise crash_of(error, f"at start-up, {name}") or error from None

    def _shut_down(self) -> None:
        """Their threads have to end while they still get turns."""
        if self._notes.spoils_the_process:  # Closing a socket under its reader aborts.
            kv_transfer_state._KV_CONNECTOR_AGENT = None
            return
        if self._is_watched:
            shut_down_connectors()
        for connector in self._in_scheduler:
            with suppress(Exception):
                connector.shutdown()


def crashed_at_start_up(job: Job, crash: EngineCrash) -> Iterator[list[Event]]:
    """Yield the events of a run whose connector crashed before there was a pool to tell of."""
    groups = (job.plan.layers[0].group,)
    yield [
        Start(0, DEVICE, (Pool(name=DEVICE, num_blocks=job.plan.config.num_blocks, groups=groups),))
    ]
    yield [Crash(-1, DEVICE, crash.message, source=crash.source)]
