"""This stands in for vLLM's executor at start-up. It reports layers, and owns no device."""

from typing import Any

from vllm.v1 import kv_cache_interface


class StandInExecutor:
    """It answers what `EngineCore` asks of its workers while it plans the cache."""

    def __init__(self, layers: dict[str, Any], vllm_config: Any) -> None:
        self._layers, self._cache_config = layers, vllm_config.cache_config

    def get_kv_cache_specs(self) -> list[dict[str, Any]]:
        return [dict(self._layers)]

    get_kv_cache_layer_configs = get_kv_cache_specs

    def get_supported_kv_cache_layouts(self) -> list[list[str]]:
        return [[layout.name for layout in kv_cache_interface.KVCacheLayout]]

    def determine_available_memory(self) -> list[int]:
        """The pool's size comes from `num_gpu_blocks_override`, so any amount will do."""
        return [1 << 60]

    def initialize_from_config(self, plans: list[Any]) -> None:
        """A worker adopts these sizes from its plan, and its metadata builders go by them."""
        for name in ("hash_block_size", "cache_hit_alignment_tokens"):
            if hasattr(self._cache_config, name) and hasattr(plans[0], name):
                setattr(self._cache_config, name, getattr(plans[0], name))

    def collective_rpc(self, *call: Any, **options: Any) -> list[None]:
        return [None]

    def _nothing_to_do(self, *arguments: Any) -> None:
        pass

    set_kv_cache_layout = set_mamba_block_size = _nothing_to_do
    compile_or_warm_up_model = get_simple_cpu_offload_num_blocks = shutdown = _nothing_to_do
