"""Under pipeline parallelism, each stage of the stand-in model hands its tokens to the next."""

from typing import Any

import torch
from vllm.distributed import get_pp_group
from vllm.sequence import IntermediateTensors

_KEY = "input_ids"


class Stage:
    """The ids travel as hidden states would, so each stage can check that they fit its batch."""

    def __init__(self) -> None:
        group = get_pp_group()
        self.number: int = group.rank_in_group
        self._is_first, self._is_last = group.is_first_rank, group.is_last_rank

    def input_ids(self, given: Any, intermediate_tensors: Any) -> Any:
        return given if self._is_first else intermediate_tensors[_KEY][:, 0]

    def output(self, input_ids: torch.Tensor, hidden: torch.Tensor) -> Any:
        if self._is_last:
            return hidden
        return IntermediateTensors({_KEY: input_ids[:, None].int().clone()})


def empty_intermediate_tensors(batch_size: int, *_: Any, **__: Any) -> Any:
    return IntermediateTensors({_KEY: torch.zeros(batch_size, 1, dtype=torch.int32)})


def allocate_received(runner: Any) -> None:
    """The V1 runner makes the buffer that a later stage receives into only as it profiles."""
    if not get_pp_group().is_first_rank and runner.intermediate_tensors is None:
        runner.intermediate_tensors = empty_intermediate_tensors(runner.max_num_tokens)
