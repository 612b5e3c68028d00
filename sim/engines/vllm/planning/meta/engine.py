"""Start vLLM's own engine core, with one rank of each pipeline stage and no weights."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators import shm_broadcast
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.model_executor.model_loader import base_loader, default_loader
from vllm.v1.engine import core as engine_core
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.worker import gpu_worker

from sim.config.devices import DEVICES
from sim.engines.device.patching import override, returning
from sim.engines.planning.meta.shells import Shell
from sim.engines.planning.plan import Overhead, Query
from sim.engines.vllm.planning.memory import overhead_on
from sim.engines.vllm.planning.meta.layers import Cache, Stage, describe_stage
from sim.engines.vllm.planning.meta.refusals import judged
from sim.engines.vllm.planning.meta.scales import Scales

CARDS_PER_NODE = 8
_DESCRIBE = "describe"


@dataclass
class Progress:
    """It has what the start-up has come to so far."""

    has_model: bool = False
    weight_bytes: int | None = None
    pool: Any = None
    """This is the `KVCacheConfig` of the first stage."""
    stages: list[Stage] = field(default_factory=list)
    runner: Any = None

    @property
    def caches(self) -> dict[str, Cache]:
        return {name: one for stage in self.stages for name, one in stage.caches.items()}


def start(config: Any, query: Query, scales: Scales, progress: Progress) -> Any:
    """Return the core, whose scheduler has no connector."""
    _do_without_devices(scales)
    others = _fork_later_stages(config, lambda rank: _Rank(config, rank, query, scales))

    class Executor(UniProcExecutor):  # type: ignore[misc]
        def _init_executor(self) -> None:
            self._first = _Rank(config, 0, query, scales)
            self.driver_worker, progress.runner = (
                self._first.wrapper,
                self._first.worker.model_runner,
            )
            progress.has_model = True

        def collective_rpc(
            self, method: Any, timeout: Any = None, args: Any = (), kwargs: Any = None, **_: Any
        ) -> list[Any]:
            if method == "determine_available_memory":
                progress.weight_bytes = self._first.weight_bytes
            if method != "initialize_from_config":
                return self._ask(method, args, kwargs or {})
            progress.pool, progress.stages = args[0][0], self._ask(_DESCRIBE, (), {})
            self._first.bind(progress.pool)
            progress.stages[0] = self._first.answer(_DESCRIBE, (), {})
            return [None]

        def _ask(self, *call: Any) -> list[Any]:
            for pipe in others:
                pipe.send(call)
            answers = [self._first.answer(*call), *(pipe.recv() for pipe in others)]
            for error in (one for one in answers if isinstance(one, Exception)):
                raise error
            return answers

        shutdown = init_kv_output_aggregator = returning(None)

    return engine_core.EngineCore(config, Executor, False)


def overhead(config: Any, query: Query) -> Overhead:
    return overhead_on(DEVICES[query.gpu], config.parallel_config.world_size_across_dp > 1)


class _Rank:
    """Its worker answers the engine itself, unless the answer takes a GPU."""

    def __init__(self, config: Any, rank: int, query: Query, scales: Scales) -> None:
        class OneRank(UniProcExecutor):  # type: ignore[misc]
            _distributed_args = returning(("file:///unused", rank, rank % CARDS_PER_NODE))

        _stand_in_for_other_ranks(config.parallel_config, rank)
        self._executor, self._config, self._query, self._scales = (
            OneRank(config),
            config,
            query,
            scales,
        )
        self.wrapper = self._executor.driver_worker
        self.worker = self.wrapper.worker
        self.weight_bytes = _weight_bytes(scales.models)

    def answer(self, method: Any, arguments: Any, options: Any) -> Any:
        room = int(self.worker.requested_memory) - self.weight_bytes
        if method == _DESCRIBE:
            return describe_stage(self.worker, self._scales, self.weight_bytes, room)
        if method == "determine_available_memory":
            logged = self._query.measured.kv_memory_bytes if self._query.measured else None
            measured = self._config.cache_config.kv_cache_memory_bytes or logged
            return (
                measured
                or room - overhead(self._config, self._query).usual * self._query.sets_memory_aside
            )
        if method == "compile_or_warm_up_model":
            return gpu_worker.CompilationTimes(0.0, 0.0)
        if method in _LEFT_OUT:
            return None
        return self._executor.collective_rpc(method, args=arguments, kwargs=options)[0]

    def bind(self, pool: Any) -> None:
        """The worker picks its kernels' block sizes and makes its builders, and may yet refuse."""
        cache_config = self._config.cache_config
        was_extensible = getattr(cache_config, _EXTENSIBLE, False)
        with set_current_vllm_config(self._config):
            if was_extensible:  # Only the CUDA driver can reserve addresses.
                setattr(cache_config, _EXTENSIBLE, False)
            self.worker.initialize_from_config(pool)


_EXTENSIBLE = "enable_extensible_kv_cache"
_LEFT_OUT = (
    *("extensible_kv_cache_unsupported_reason", "extend_kv_cache", "notify_kv_cache_ready"),
    "get_kv_connector_handshake_metadata",
)


def _weight_bytes(models: Iterable[Any]) -> int:
    """Count the tensors on the GPU. What is quantised as it is loaded takes a byte a value."""
    sizes = {}
    for module in chain.from_iterable(model.modules() for model in models):
        is_online = getattr(getattr(module, "quant_method", None), "uses_meta_device", False)
        for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            if tensor.is_meta:
                sizes[id(tensor)] = tensor.numel() if is_online else tensor.nbytes
    return sum(sizes.values())


def _do_without_devices(scales: Scales) -> None:
    override(default_loader.DefaultModelLoader, load_weights=staticmethod(scales.load))
    override(base_loader, process_weights_after_loading=returning(None))
    # A connector opens sockets and takes memory. It runs later, on the stand-in model.
    override(gpu_worker, ensure_kv_transfer_initialized=returning(None))
    override(KVConnectorFactory, create_connector=returning(Shell()))
    os.environ["VLLM_DISABLE_PYNCCL"] = "1"
    override(import_module("gc"), collect=returning(0))


def _stand_in_for_other_ranks(parallel: Any, rank: int) -> None:
    """vLLM builds its real groups on torch's fake process group, which opens no socket."""
    store = import_module("torch.testing._internal.distributed.fake_pg").FakeStore()
    torch.distributed.init_process_group(
        "fake", store=store, rank=rank, world_size=parallel.world_size_across_dp
    )
    new_group = torch.distributed.new_group
    override(
        torch.distributed, new_group=lambda ranks=None, *_, **__: new_group(ranks, backend="fake")
    )
    # It expects kernels that were set up after the weights were loaded.
    override(
        parallel_state.GroupCoordinator, prepare_communication_buffer_for_model=returning(None)
    )
    override(shm_broadcast.MessageQueue, create_from_process_group=returning(None))
    parallel_state.in_the_same_node_as = lambda group, source_rank=0: [
        other // CARDS_PER_NODE == source_rank // CARDS_PER_NODE for other in range(group.size())
    ]


def _fork_later_stages(config: Any, make: Callable[[int], _Rank]) -> list[Connection]:
    """Stages hold different layers, so each needs a process. The other ranks of one are alike."""
    parallel, pipes = config.parallel_config, list[Connection]()
    stride = parallel.world_size // parallel.pipeline_parallel_size
    for rank in range(stride, parallel.world_size, stride):
        ours, theirs = Pipe()
        if os.fork() == 0:
            try:
                for pipe in (*pipes, ours):
                    pipe.close()
                _serve_stage(lambda rank=rank: make(rank), theirs)  # type: ignore[misc]
            finally:
                os._exit(0)
        theirs.close()
        pipes.append(ours)
    return pipes


def _serve_stage(make: Callable[[], _Rank], pipe: Connection) -> None:
    try:
        rank = make()
        while True:
            pipe.send(rank.answer(*pipe.recv()))
    except Exception as error:
        pipe.send(judged(error))
        pipe.recv()
