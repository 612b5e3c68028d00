"""This module holds what differs between vLLM's releases, for the worker.

Differences are told by what the installed code offers, so a checkout between releases works too.
"""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from sim.engines.vllm.traits import is_v1


def planner() -> Any:
    """The planning of the cache has a module of its own in later releases."""
    spec = find_spec("vllm.v1.core.kv_cache_planning")
    return import_module(spec.name if spec else "vllm.v1.core.kv_cache_utils")


def with_spec(answer: Any, **changes: Any) -> Any:
    """Change what a layer tells the planner. From 0.35 on, the spec lies in a configuration."""
    if hasattr(answer, "spec"):
        return replace(answer, spec=replace(answer.spec, **changes))
    return replace(answer, **changes)


def block_size_of(group: Any) -> int:
    return int(getattr(group, "kv_cache_spec", group).block_size)


def batch_order(runner: Any) -> Callable[[], list[str]]:
    """Return a function that lists the requests of the batch, in the runner's order.

    The V1 runner keeps one batch for good, and the V2 runner makes one in each step.
    """
    if is_v1(runner):
        return lambda: list(runner.input_batch.req_ids)
    prepare, latest = runner.prepare_inputs, list[str]()

    def prepare_inputs(*arguments: Any, **options: Any) -> Any:
        batch = prepare(*arguments, **options)
        latest[:] = batch.req_ids
        return batch

    runner.prepare_inputs = prepare_inputs
    return lambda: latest


def replace_drafts(runner: Any, guess: Callable[[], list[list[int]]], wrong: int) -> None:
    """Let the drafter run, and put these guesses in the place of its own.

    V1's n-gram drafter is nothing but its search, and returns lists. All others return a tensor,
    in which a guess that is left out is `wrong`.
    """
    drafter = getattr(runner, "speculator", None) or runner.drafter
    propose = drafter.propose

    def from_lists(most: int, sampled: list[list[int]], *_: Any, **__: Any) -> list[list[int]]:
        return [ids[:most] if some else [] for ids, some in zip(guess(), sampled, strict=False)]

    def from_tensor(*arguments: Any, **options: Any) -> Any:
        answer = propose(*arguments, **options)
        drafts = answer[0] if isinstance(answer, tuple) else answer
        if rows := guess():
            width = drafts.shape[1]
            drafts[: len(rows)] = torch.tensor([(ids + [wrong] * width)[:width] for ids in rows])
        return answer

    drafter.propose = from_lists if type(drafter).__name__ == "NgramProposer" else from_tensor


def forget_requests(runner: Any) -> None:
    """V1 keeps the Mamba column of a request that ends in an empty step, for the next of its name.

    A server never gives out a name twice, but the next run does.
    """
    getattr(runner, "mamba_state_idx", {}).clear()
