"""Run the workers of one node, one for each tensor-parallel rank, in turn in this process."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy, deepcopy
from threading import Lock
from typing import Any
from unittest.mock import patch

from vllm.distributed import parallel_state
from vllm.distributed.kv_transfer import kv_transfer_state
from vllm.platforms import current_platform
from vllm.v1.executor.uniproc_executor import UniProcExecutor
from vllm.v1.outputs import AsyncModelRunnerOutput
from vllm.v1.serial_utils import run_method
from vllm.v1.worker import gpu_worker
from vllm.v1.worker.worker_base import WorkerWrapperBase

from sim.engines.device.patching import returning


class TensorParallelGroup:
    """It tells a rank its place. The stand-in model exchanges nothing, so the rest acts alone."""

    def __init__(self, alone: Any, rank: int, size: int) -> None:
        self._alone, self.rank_in_group, self.world_size = alone, rank, size

    def __getattr__(self, name: str) -> Any:
        return getattr(self._alone, name)


class Rank:
    """This is a worker, with what vLLM would keep in the globals of its process."""

    def __init__(self, vllm_config: Any, rank: int, init_method: str) -> None:
        self._rank, self._size = rank, vllm_config.parallel_config.world_size
        self.connector: Any = None
        self.wrapper = WorkerWrapperBase(rpc_rank=rank)
        place = {"local_rank": 0, "rank": rank, "is_driver_worker": not rank}
        shared = {"distributed_init_method": init_method, "shared_worker_lock": Lock()}
        self.wrapper.init_worker(
            all_kwargs=[{"vllm_config": vllm_config} | place | shared] * self._size
        )
        with _in_a_world_of_one(self._size):
            self.wrapper.init_device()
        with self.selected():
            self.wrapper.load_model()
            current_platform.update_block_size_for_backend(vllm_config)

    @contextmanager
    def selected(self) -> Iterator[None]:
        alone = parallel_state._TP
        self.wrapper.worker.gpu.select()
        parallel_state._TP = TensorParallelGroup(alone, self._rank, self._size)
        kv_transfer_state._KV_CONNECTOR_AGENT = self.connector
        try:
            yield
        finally:
            self.connector = kv_transfer_state._KV_CONNECTOR_AGENT
            parallel_state._TP, kv_transfer_state._KV_CONNECTOR_AGENT = alone, None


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
    def _init_executor(self) -> None:
        config, init_method = self.vllm_config, self._distributed_args()[0]
        configs = _for_each(config, config.parallel_config.world_size)
        self.ranks = [Rank(own, rank, init_method) for rank, own in enumerate(configs)]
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
        answers = []
        messages = _for_each((args, kwargs or {}), len(self.ranks))
        for rank, message in zip(self.ranks, messages, strict=True):
            with rank.selected():
                answers.append(run_method(rank.wrapper, method, *message))
        is_late = any(isinstance(answer, AsyncModelRunnerOutput) for answer in answers)

        def collect() -> Any:
            outputs = list(map(_output, self.ranks, answers))
            if len(outputs) > 1 and method in ("execute_model", "sample_tokens"):
                return self.kv_output_aggregator.aggregate(list(map(copy, outputs)))
            return outputs[0] if single_value else outputs

        reply = Reply(collect)
        if non_block and (is_late or len(answers) > 1):
            return reply
        output = reply.result()
        return reply if non_block else output


def _output(rank: Rank, answer: Any) -> Any:
    if not isinstance(answer, AsyncModelRunnerOutput):
        return answer
    with rank.selected():
        return answer.get_output()


def _for_each(message: Any, ranks: int) -> list[Any]:
    """Workers change what they are sent, and only a single one shares the core's process."""
    return [deepcopy(message) for _ in range(ranks)] if ranks > 1 else [message]


@contextmanager
def _in_a_world_of_one(cards: int) -> Iterator[None]:
    """The process groups are made once for all engines, with one member."""
    join, split = (
        gpu_worker.init_distributed_environment,
        gpu_worker.ensure_model_parallel_initialized,
    )
    with (
        patch.object(
            gpu_worker, "init_distributed_environment", lambda size, rank, *rest: join(1, 0, *rest)
        ),
        patch.object(
            gpu_worker, "ensure_model_parallel_initialized", lambda size, *rest: split(1, *rest)
        ),
        patch("torch.accelerator.device_count", returning(cards)),
    ):
        yield
