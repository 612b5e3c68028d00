"""Run the workers of one node, one for each rank of each stage, in turn in this process."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from copy import copy, deepcopy
from threading import Lock
from typing import Any
from unittest.mock import patch

from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.platforms import current_platform
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import AsyncModelRunnerOutput
from vllm.v1.serial_utils import run_method
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.worker_base import WorkerWrapperBase

from sim.config.schema import Config
from sim.engines.device.patching import returning
from sim.engines.vllm.cpu.groups import Group, groups_of_ranks, member_of


class Rank:
    """This is a worker, with what vLLM would keep in the globals of its process."""

    def __init__(self, vllm_config: Any, rank: int, groups: list[Group], init_method: str) -> None:
        parallel, self._groups = vllm_config.parallel_config, groups
        self.connector: Any = None
        self.wrapper = WorkerWrapperBase(rpc_rank=rank)
        is_driver = not rank % parallel.tensor_parallel_size
        place = {"local_rank": 0, "rank": rank, "is_driver_worker": is_driver}
        shared = {"distributed_init_method": init_method, "shared_worker_lock": Lock()}
        self.wrapper.init_worker(
            all_kwargs=[{"vllm_config": vllm_config} | place | shared] * parallel.world_size
        )
        with _in_a_world_of_one(parallel.world_size, groups):
            self.wrapper.init_device()
        # The other transport maps the memory of the next stage's process.
        with self.selected(), patch.dict(os.environ, VLLM_PP_TRANSPORT="nccl"):
            self.wrapper.load_model()
            current_platform.update_block_size_for_backend(vllm_config)

    @contextmanager
    def selected(self) -> Iterator[None]:
        self.wrapper.worker.gpu.select()
        kv_transfer_state._KV_CONNECTOR_AGENT = self.connector
        try:
            with member_of(self._groups):
                yield
        finally:
            self.connector = kv_transfer_state._KV_CONNECTOR_AGENT
            kv_transfer_state._KV_CONNECTOR_AGENT = None


class Reply(Future[Any]):
    """The workers' outputs are only waited for when the engine core asks for them."""

    def __init__(self, collect: Callable[[], Any]) -> None:
        super().__init__()
        self._collect = collect

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            self.set_result(self._collect())
        return super().result()


class RanksExecutor(UniProcExecutor):  # type: ignore[misc]
    supports_pp = True

    def _init_executor(self) -> None:
        config, init_method = self.vllm_config, self._distributed_args()[0]
        size, width = config.parallel_config.world_size, config.parallel_config.tensor_parallel_size
        configs, groups = _for_each(config, size), groups_of_ranks(config.parallel_config)
        self._last_stage_first = sorted(range(size), key=lambda rank: -(rank // width))
        ranks = {n: Rank(configs[n], n, groups[n], init_method) for n in self._last_stage_first}
        self.ranks = [ranks[number] for number in range(size)]
        self.driver_worker = self.ranks[0].wrapper

    def collective_rpc(
        self,
        method: str | Callable[..., Any],
        timeout: float | None = None,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
        non_block: bool = False,
        single_value: bool = False,
    ) -> Any:
        answers: list[Any] = [None] * len(self.ranks)
        messages = _for_each((args, kwargs or {}), len(self.ranks))
        # A sender runs before its receivers: hidden states go forwards, and sampled tokens back.
        for number in self._last_stage_first if method == "sample_tokens" else range(len(answers)):
            with (rank := self.ranks[number]).selected():
                answers[number] = run_method(rank.wrapper, method, *messages[number])
        is_async = self.scheduler_config.async_scheduling
        if self.parallel_config.pipeline_parallel_size > 1 and not is_async:
            answers = list(map(_output, self.ranks, answers))  # Before the next batch runs.
        is_late = any(isinstance(answer, AsyncModelRunnerOutput) for answer in answers)

        def collect() -> Any:
            outputs = list(map(_output, self.ranks, answers))
            is_a_step = method in ("execute_model", "sample_tokens")
            if len(outputs) > 1 and is_a_step and self.kv_output_aggregator:
                return self.kv_output_aggregator.aggregate(list(map(copy, outputs)))
            return outputs[self._last_stage_first[0]] if single_value else outputs

        reply = Reply(collect)
        if non_block and (is_late or len(answers) > 1):
            return reply
        output = reply.result()
        return reply if non_block else output


def parallel_options(config: Config) -> dict[str, Any]:
    """Return the `EngineArgs` for several workers. Context parallelism reuses the tensor ranks."""
    ranks, stages = config.decode_context_parallel_size, config.pipeline_parallel_size
    if ranks * stages == 1:
        return {}
    return {
        "tensor_parallel_size": ranks,
        "decode_context_parallel_size": ranks,
        "pipeline_parallel_size": stages,
        "distributed_executor_backend": RanksExecutor,
    }


def _output(rank: Rank, answer: Any) -> Any:
    if not isinstance(answer, AsyncModelRunnerOutput):
        return answer
    with rank.selected():
        return answer.get_output()


def _for_each(message: Any, ranks: int) -> list[Any]:
    """Workers change what they are sent, and only a single one shares the core's process."""
    return [deepcopy(message) for _ in range(ranks)] if ranks > 1 else [message]


@contextmanager
def _in_a_world_of_one(cards: int, groups: list[Group]) -> Iterator[None]:
    """The process groups are made once for all engines, with one member. These then hide them."""
    join, split = (
        gpu_worker.init_distributed_environment,
        gpu_worker.ensure_model_parallel_initialized,
    )

    def split_alone(*sizes: int) -> None:
        split(*[1] * len(sizes))
        membership.enter_context(member_of(groups))

    with (
        ExitStack() as membership,
        patch.object(
            gpu_worker, "init_distributed_environment", lambda size, rank, *rest: join(1, 0, *rest)
        ),
        patch.object(gpu_worker, "ensure_model_parallel_initialized", split_alone),
        patch("torch.accelerator.device_count", returning(cards)),
    ):
        yield
