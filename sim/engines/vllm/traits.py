"""These traits tell whether the engine of a stand-in model manages its cache as the real one."""

from dataclasses import asdict
from typing import Any, NamedTuple

_IN_A_SPEC = (
    *("sliding_window", "attention_chunk_size", "extra_retained_tokens"),
    *("num_speculative_blocks", "mamba_cache_mode", "prefill_checkpoint_alignment"),
)


class Traits(NamedTuple):
    scheduler: str
    coordinator: str
    managers: tuple[str, ...]
    lookahead_slots: int
    batches_in_flight: int
    model_runner: str
    zeroes_new_blocks: bool


def is_v1(runner: Any) -> bool:
    return hasattr(runner, "input_batch")


def traits_of(core: Any, runner: Any) -> Traits:
    scheduler = core.scheduler
    coordinator = scheduler.kv_cache_manager.coordinator
    longest = core.vllm_config.model_config.max_model_len
    return Traits(
        scheduler=type(scheduler).__name__,
        coordinator=type(coordinator).__name__,
        managers=tuple(sorted(_words(one, longest) for one in coordinator.single_type_managers)),
        lookahead_slots=scheduler.num_lookahead_tokens,
        batches_in_flight=core.batch_queue_size,
        model_runner="v1" if is_v1(runner) else "v2",
        zeroes_new_blocks=bool(scheduler.kv_cache_config.needs_kv_cache_zeroing),
    )


def manager_parameters(manager: Any) -> dict[str, Any]:
    """Earlier releases keep them in the spec, among the sizes of a page."""
    if config := getattr(manager, "manager_config", None):
        return asdict(config.params)
    return {name: getattr(manager.kv_cache_spec, name, None) for name in _IN_A_SPEC}


def _words(manager: Any, longest: int) -> str:
    size = "the longest request" if manager.block_size == longest else manager.block_size
    given = (f"{name}={value}" for name, value in manager_parameters(manager).items() if value)
    return f"{type(manager).__name__}({', '.join([f'block_size={size}', *given])})"
