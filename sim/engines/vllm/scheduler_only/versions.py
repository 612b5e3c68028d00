"""This module holds everything that differs between vLLM's versions.

Differences are told by what the installed code offers, not by its number, so that a developer's
checkout between two releases works too.

- 0.26 and 0.27 have no rings and no lookahead hashes, and take retention from the environment.
- Up to 0.33 a group's kind is the class of its spec. In 0.35 it is a manager's configuration.
- 0.35 cannot turn lookahead hashes off, and works out a row's place in the model's output.
  It also keeps token ids in 32 bits, so every version gets those of `vocabulary`.
- From 0.31 the worker works out where a Mamba prefill checkpoint goes. In 0.36 the scheduler says.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from vllm.config import CacheConfig
from vllm.v1 import kv_cache_interface as interface

from sim.caches.groups import Group, Kind, Mamba
from sim.engines.vllm.options import known_to
from sim.errors import CannotCheck

_ATTENTION = {
    Kind.FULL: "FullAttention",
    Kind.SLIDING: "SlidingWindow",
    Kind.CHUNKED_LOCAL: "ChunkedLocalAttention",
    Kind.RING: "CircularBuffer",
}


class Dialect:
    def __init__(self, version: str) -> None:
        self.version = version
        self._managers = import_module("vllm.v1.core.single_type_kv_cache_manager")
        self._has_manager_configs = hasattr(interface, "ManagerConfig")
        planner = find_spec("vllm.v1.core.kv_cache_planning")
        self.planner = import_module(planner.name if planner else "vllm.v1.core.kv_cache_utils")
        output = import_module("vllm.v1.core.sched.output").SchedulerOutput
        self.schedules_checkpoints = "mamba_prefill_checkpoints" in output.__dataclass_fields__

    def layer(self, group: Group, shape: dict[str, Any]) -> Any:
        """Return what a layer of this group tells the planner. All versions share `shape`."""
        stem = _ATTENTION.get(group.kind, "Mamba")
        policy: dict[str, Any] = {}
        if group.window:
            policy = {"sliding_window": group.window}
        elif group.chunk:
            policy = {"attention_chunk_size": group.chunk}
        elif isinstance(group, Mamba):
            policy = {"num_speculative_blocks": group.speculative_blocks}
        if group.checkpoint_alignment:
            self.checkpoint_module()
            policy["num_prefill_checkpoint_blocks"] = 1
            policy["prefill_checkpoint_alignment"] = group.checkpoint_alignment
        is_mamba = isinstance(group, Mamba)
        if self._has_manager_configs:
            spec = (interface.MambaSpec if is_mamba else interface.AttentionSpec)(**shape)
            policy |= {"enable_prefix_caching": group.aligned} if is_mamba else {}
            if manager := getattr(self._managers, f"{stem}Manager", None):
                return manager.layer_config(spec, **policy)
        elif spec_class := getattr(interface, f"{stem}Spec", None):
            policy |= {"mamba_cache_mode": "align" if group.aligned else "none"} if is_mamba else {}
            return spec_class(**shape, **policy)
        raise self._lacks(f"{group.kind} groups")

    def cache_group(self, name: str, layer: Any) -> Any:
        if self._has_manager_configs:
            return interface.KVCacheGroup.from_layers({name: layer})
        return interface.KVCacheGroupSpec([name], layer)

    def checkpoint_module(self) -> Any:
        """Return the worker's code for Mamba prefill checkpoints, unless the scheduler has it."""
        if self.schedules_checkpoints:
            return None
        name = "vllm.model_executor.layers.mamba.checkpoint"
        if find_spec(name) is None:
            raise self._lacks("prefill checkpoints that kvsan can drive")
        return import_module(name)

    def hash_lookahead(self, vllm_config: Any, wanted: int) -> int:
        """Return the tokens after a block that its key covers. Older versions drop a block."""
        tokens = int(getattr(vllm_config, "num_hash_lookahead_tokens", 0))
        if tokens and not wanted:
            raise self._lacks("way to turn lookahead_hashes off")
        return tokens

    def model_output(self, cls: Any, names: list[str], sampled: list[list[int]]) -> Any:
        places = {"req_id_to_index": {name: place for place, name in enumerate(names)}}
        return cls(req_ids=names, sampled_token_ids=sampled, **known_to(cls, places))

    def _lacks(self, feature: str) -> CannotCheck:
        advice = "leave that out of the scenario, or use another release"
        return CannotCheck(f"vLLM {self.version} has no {feature}", advice)


@contextmanager
def retention_in_the_environment(interval: int | None) -> Iterator[None]:
    """Start vLLM inside this block, in case its `CacheConfig` does not take the interval."""
    variable = "VLLM_PREFIX_CACHE_RETENTION_INTERVAL"
    if known_to(CacheConfig, {"prefix_cache_retention_interval": interval}):
        yield
        return
    with patch.dict(os.environ, {variable: str(interval)}):
        if interval is None:
            del os.environ[variable]
        yield
