"""This module quickly tests kvsan on a vLLM that is newer than any it was tested with.

Sound scenarios must run clean and reach their dangerous paths, and faults that are planted in
vLLM's live objects must be found.
"""

from collections.abc import Callable
from typing import Any

from sim.config.load import parse
from sim.config.schema import Scenario
from sim.errors import InputError, Refusal
from sim.result import Result

Plant = Callable[[Any], None]
"""It changes vLLM's scheduler before the first request."""
Judge = Callable[[Scenario, Plant | None], Result | None]
"""It runs a scenario on vLLM, or returns None if the engine under test cannot have its layout."""

_FULL = {"kind": "full", "block_size": 4}
_WINDOW = {"kind": "sliding", "block_size": 4, "window": 6}
_MAMBA = {"kind": "mamba", "block_size": 4}
_CACHING = {"prefix_caching": True}
_SOUND: dict[str, tuple[dict[str, Any], set[str]]] = {
    "fp8 beside a bf16 window": (
        {"groups": [_FULL | {"dtype": "fp8"}, _WINDOW]},
        {"page-changed-format", "window-release", "preemption"},
    ),
    "a window with drafts in flight": (
        {"groups": [_FULL, _WINDOW], "async_scheduling": True, **_CACHING}
        | {"speculative": {"k": 2, "method": "eagle", "accept": [0, 2, 1]}},
        {"draft-rejected", "prefix-hit", "window-release"},
    ),
    "fp8 beside Mamba": (
        {"groups": [_FULL | {"dtype": "fp8"}, _MAMBA], **_CACHING},
        {"page-changed-format", "prefix-hit"},
    ),
    "Mamba with prefill checkpoints": (
        {"groups": [_FULL, _MAMBA | {"checkpoint_alignment": 1}], **_CACHING},
        {"prefill-checkpoint", "prefix-hit"},
    ),
}
"""Each has its `config`, and the paths that it must reach."""


def _skip_zeroing(scheduler: Any) -> None:
    schedule = scheduler.schedule

    def without_zeroing(*arguments: Any) -> Any:
        output = schedule(*arguments)
        output.new_block_ids_to_zero = None
        return output

    scheduler.schedule = without_zeroing


def _leak_a_block(scheduler: Any) -> None:
    scheduler.kv_cache_manager.block_pool.get_new_blocks(1)


def _hand_out_twice(scheduler: Any) -> None:
    pool = scheduler.kv_cache_manager.block_pool
    take, first = pool.get_new_blocks, list[Any]()

    def with_the_first_again(*arguments: Any, **options: Any) -> list[Any]:
        first.extend(blocks := take(*arguments, **options))
        return [first[0], *blocks[1:]] if blocks else []

    pool.get_new_blocks = with_the_first_again


_PLANTED: dict[str, tuple[Plant, str]] = {
    "pages that are not zeroed": (_skip_zeroing, "stale-page"),
    "a leaked block": (_leak_a_block, "pool-accounting"),
    "a block that is handed out twice": (_hand_out_twice, "pool-accounting"),
}


def first_failure(judge: Judge) -> str | None:
    """Return None if the self-test passes."""
    try:
        for name, (config, paths) in _SOUND.items():
            if (result := judge(_scenario(config), None)) is None:
                continue
            if result.findings:
                return f"the sound case of {name} has a finding: {result.findings[0].message}"
            if missed := sorted(path for path in paths if not result.paths.get(path)):
                return f"the sound case of {name} does not reach {', '.join(missed)}"
        config, _ = next(iter(_SOUND.values()))
        for name, (plant, kind) in _PLANTED.items():
            if not (result := judge(_scenario(config), plant)) or kind not in result.outcomes:
                return f"it does not find {name}"
    except (InputError, Refusal, AttributeError) as error:
        return str(error)
    return None


def _scenario(config: dict[str, Any]) -> Scenario:
    requests = [
        {"prompt": [[1, 8], [100 * (index + 1), tail]], "max_tokens": 14, "arrival": 2 * index}
        for index, tail in enumerate((3, 1, 7, 2))
    ]
    limits = {"num_blocks": 22, "max_model_len": 64, "max_num_batched_tokens": 64}
    return parse({"name": "self-test", "config": config | limits, "requests": requests})
