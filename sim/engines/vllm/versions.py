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
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from sim.caches.groups import Group, Kind, Mamba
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
        self._interface = import_module("vllm.v1.kv_cache_interface")
        self._managers = import_module("vllm.v1.core.single_type_kv_cache_manager")
        self._has_manager_configs = hasattr(self._interface, "ManagerConfig")
        self._cache_config = import_module("vllm.config").CacheConfig
        planner = "vllm.v1.core.kv_cache_planning"
        self.planner = import_module(
            planner if find_spec(planner) else "vllm.v1.core.kv_cache_utils"
        )
        output = import_module("vllm.v1.core.sched.output").SchedulerOutput
        self.schedules_checkpoints = _has_field(output, "mamba_prefill_checkpoints")

    def layer(self, group: Group, shape: dict[str, Any]) -> Any:
        """Return what a layer of this group tells the planner. All versions share `shape`."""
        interface = self._interface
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
        if self._has_manager_configs:
            is_mamba = isinstance(group, Mamba)
            spec = (interface.MambaSpec if is_mamba else interface.AttentionSpec)(**shape)
            policy |= {"enable_prefix_caching": group.aligned} if is_mamba else {}
            manager = self._need(self._managers, f"{stem}Manager", f"{group.kind} groups")
            return manager.layer_config(spec, **policy)
        if isinstance(group, Mamba):
            policy["mamba_cache_mode"] = "align" if group.aligned else "none"
        return self._need(interface, f"{stem}Spec", f"{group.kind} groups")(**shape, **policy)

    def cache_group(self, name: str, layer: Any) -> Any:
        if self._has_manager_configs:
            return self._interface.KVCacheGroup.from_layers({name: layer})
        return self._interface.KVCacheGroupSpec([name], layer)

    def checkpoint_module(self) -> Any:
        """Return the worker's code for Mamba prefill checkpoints, unless the scheduler has it."""
        if self.schedules_checkpoints:
            return None
        name = "vllm.model_executor.layers.mamba.checkpoint"
        if find_spec(name) is None:
            raise self._lacks("prefill checkpoints that kvsan can drive")
        return import_module(name)

    def cache_options(self, mamba_aligned: bool) -> dict[str, Any]:
        mode = {"mamba_cache_mode": "align" if mamba_aligned else "none"}
        return mode if _has_field(self._cache_config, "mamba_cache_mode") else {}

    def eagle_options(self, speculative_class: Any, lookahead_hashes: bool) -> dict[str, Any]:
        name = "disable_lookahead_block_hashes"
        return {name: not lookahead_hashes} if _has_field(speculative_class, name) else {}

    def hash_lookahead(self, vllm_config: Any, wanted: int) -> int:
        """Return the tokens after a block that its key covers. Older versions drop a block."""
        tokens = int(getattr(vllm_config, "num_hash_lookahead_tokens", 0))
        if tokens and not wanted:
            raise self._lacks("way to turn lookahead_hashes off")
        return tokens

    @contextmanager
    def retention(self, interval: int | None) -> Iterator[dict[str, Any]]:
        """Start vLLM inside this block, with the options that it yields in its `CacheConfig`."""
        if _has_field(self._cache_config, "prefix_cache_retention_interval"):
            yield {"prefix_cache_retention_interval": interval}
            return
        variable = "VLLM_PREFIX_CACHE_RETENTION_INTERVAL"
        with patch.dict(os.environ, {variable: str(interval)}):
            if interval is None:
                del os.environ[variable]
            yield {}

    def model_output(self, cls: Any, names: list[str], sampled: list[list[int]]) -> Any:
        places = {"req_id_to_index": {name: place for place, name in enumerate(names)}}
        wanted = places if _has_field(cls, "req_id_to_index") else {}
        return cls(req_ids=names, sampled_token_ids=sampled, **wanted)

    def _need(self, module: Any, name: str, feature: str) -> Any:
        if not hasattr(module, name):
            raise self._lacks(feature)
        return getattr(module, name)

    def _lacks(self, feature: str) -> CannotCheck:
        advice = "leave that out of the scenario, or use another release"
        return CannotCheck(f"vLLM {self.version} has no {feature}", advice)


def _has_field(cls: Any, name: str) -> bool:
    return any(field.name == name for field in fields(cls))
