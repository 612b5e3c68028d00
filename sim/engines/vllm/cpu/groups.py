"""These stand in for the process groups of workers that run in turn in one process."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import torch
from vllm.distributed import parallel_state

from sim.engines.device.patching import override
from sim.engines.device.sources import Sources
from sim.errors import EngineCrash

_DONE = SimpleNamespace(wait=lambda: True)
"""This is the handle of any exchange, since each ends at once."""


class Group:
    """It tells a rank its place. No value matters that a stage's ranks exchange."""

    def __init__(self, name: str, rank: int, size: int, common: dict[Any, Any]) -> None:
        self.name, self.rank_in_group, self.world_size = name, rank, size
        self.common = common
        """All members have the same."""
        self.alone: Any = None
        """This is vLLM's own group of one member, which does the rest."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self.alone, name)

    def all_gather(self, tensor: torch.Tensor, dim: int = -1) -> torch.Tensor:
        return torch.cat([tensor] * self.world_size, dim)


class PipelineGroup(Group):
    """What a stage sends waits in memory. It is its own group for `torch.distributed` too."""

    rank = property(lambda self: self.rank_in_group)
    last_rank = property(lambda self: self.world_size - 1)
    is_first_rank = property(lambda self: self.rank == 0)
    is_last_rank = property(lambda self: self.rank == self.last_rank)
    device_group = cpu_group = property(lambda self: self)

    def make_sibling_device_group(self, *_: Any, **__: Any) -> "PipelineGroup":
        return self

    def isend_tensor_dict(self, tensors: dict[str, Any], *_: Any, **__: Any) -> list[Any]:
        self._inbox("tensors", self.rank + 1).append({k: v.clone() for k, v in tensors.items()})
        return [_DONE]

    def irecv_tensor_dict(self, *_: Any, **__: Any) -> tuple[Any, list[Any], list[Any]]:
        return self._receive("tensors"), [], []

    def torch_broadcast(self, tensor: torch.Tensor, src: int, **_: Any) -> Any:
        if src == self.rank:
            for stage in set(range(self.world_size)) - {src}:
                self._inbox("broadcast", stage).append(tensor.clone())
            return _DONE
        sent = self._receive("broadcast")
        if (sent.numel(), sent.dtype) != (tensor.numel(), tensor.dtype):
            due, given = (f"{one.numel()} of {one.dtype}" for one in (tensor, sent))
            raise self._hang(f"waits for a broadcast of {due}, but is sent {given}")
        tensor.copy_(sent.view(tensor.shape))
        return _DONE

    def torch_all_gather_object(self, objects: list[Any], own: Any) -> None:
        """A stage learns only of those that follow it, which have started before it."""
        self.common["object", self.rank] = own
        objects[:] = [self.common.get(("object", stage)) for stage in range(self.world_size)]

    def _inbox(self, kind: str, stage: int) -> deque[Any]:
        inbox: deque[Any] = self.common.setdefault((kind, stage), deque())
        return inbox

    def _receive(self, kind: str) -> Any:
        if not (inbox := self._inbox(kind, self.rank)):
            raise self._hang("waits for tensors that no stage has sent")
        return inbox.popleft()

    def _hang(self, how: str) -> EngineCrash:
        return EngineCrash(f"deadlock: pipeline stage {self.rank} {how}", Sources.caller() or "")


def groups_of_ranks(parallel_config: Any) -> list[list[Group]]:
    """Return each worker's groups. Context parallelism, if it is on, spans a whole stage."""
    width, stages = parallel_config.tensor_parallel_size, parallel_config.pipeline_parallel_size
    common: dict[tuple[str, int], dict[Any, Any]] = defaultdict(dict)
    every = []
    for stage, rank in (divmod(number, width) for number in range(stages * width)):
        groups = [Group("_TP", rank, width, {})]
        if parallel_config.decode_context_parallel_size > 1:
            groups.append(Group("_DCP", rank, width, common["stage", stage]))
        if stages > 1:
            _serve_collectives()
            groups.append(PipelineGroup("_PP", stage, stages, common["rank", rank]))
        every.append(groups)
    return every


@contextmanager
def member_of(groups: list[Group]) -> Iterator[None]:
    for group in groups:
        group.alone = getattr(parallel_state, group.name)
        setattr(parallel_state, group.name, group)
    try:
        yield
    finally:
        for group in groups:
            setattr(parallel_state, group.name, group.alone)


@cache
def _serve_collectives() -> None:
    def served(name: str) -> Any:
        real = getattr(torch.distributed, name)

        def collective(*arguments: Any, **options: Any) -> Any:
            if not isinstance(options.get("group"), PipelineGroup):
                return real(*arguments, **options)
            return getattr(options.pop("group"), f"torch_{name}")(*arguments, **options)

        return collective

    override(torch.distributed, **{one: served(one) for one in ("broadcast", "all_gather_object")})
