"""The two caches of vLLM's QSA indexer: a ring of raw keys, and the keys pooled from them."""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
from vllm.forward_context import get_forward_context

from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Pooled
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.layers.base import StandInLayer, kernels, lacks
from sim.engines.vllm.cpu.versions import with_spec
from sim.engines.vllm.plan import EnginePlan, LayerPlan
from sim.errors import CannotCheck

_PACKAGE = "vllm.models.qwen4_exp"
_SMALL_HEAD = 8


class _Ring(StandInLayer):
    """Put it before vLLM's class. The pooled keys' slots only say which tokens close a group."""

    kv_cache: torch.Tensor
    prefix: str

    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str, engine: EnginePlan) -> None:
        self._options = {
            "head_size": _SMALL_HEAD,
            "dtype": torch.bfloat16,
            "cache_config": vllm_config.cache_config,
            "vllm_config": vllm_config,
            "compress_ratio": plan.group.compress_ratio,
        }
        parent: Any = super()
        parent.__init__(prefix=f"{prefix}.raw_key_cache", **self._options)
        self.plan, self._engine = plan, engine
        self._pooled_name = f"{prefix}.compressed_key_cache"

    def add_pooled_keys(self) -> None:
        """Call this once all other layers exist, so that the pooled keys come last in a block."""
        _module().QSACompressedKeyCache(prefix=self._pooled_name, **self._options)

    def get_block_size_alignment(self, vllm_config: Any) -> Any:
        parent: Any = super()
        return parent.get_block_size_alignment(self._sized_by(vllm_config))

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        parent: Any = super(StandInLayer, self)
        return self._filling_a_page(parent.get_kv_cache_spec, vllm_config)

    def get_kv_cache_config(self, vllm_config: Any) -> Any:
        parent: Any = super(StandInLayer, self)
        return self._filling_a_page(parent.get_kv_cache_config, vllm_config)

    def watch(self) -> None:
        Gpu.current.pages.add(self.cache, [self.kv_cache])

    def run(self, hidden: torch.Tensor) -> None:
        if metadata := get_forward_context().attn_metadata:
            launch(self._compress, metadata[self.prefix], metadata[self._pooled_name].slot_mapping)

    def _sized_by(self, vllm_config: Any) -> Any:
        """vLLM is not to refuse a capacity of its own that the scenario replaces."""
        return SimpleNamespace(num_speculative_tokens=0) if self.plan.capacity else vllm_config

    def _filling_a_page(self, ask: Any, vllm_config: Any) -> Any:
        """A key is so wide that the ring's page equals every other."""
        if (size := vllm_config.cache_config.block_size) > self._engine.block_size:
            what = f"a model whose blocks vLLM widens to {size} tokens, for the sake of its ring"
            raise CannotCheck(what, f"give the other groups block_size = {size}")
        answer = ask(self._sized_by(vllm_config))
        capacity = self.plan.capacity or getattr(answer, "spec", answer).block_size
        self.head_size = self._engine.page_bytes // capacity // torch.bfloat16.itemsize
        return with_spec(answer, block_size=capacity, head_size=self.head_size)

    def _compress(self, metadata: Any, pooled_slots: torch.Tensor) -> None:
        if not (running := kernels()):
            return
        blocks, starts = metadata.block_table[:, 0].tolist(), metadata.query_start_loc.tolist()
        columns = metadata.token_to_req, metadata.logical_positions, pooled_slots
        tokens = zip(*(column.tolist() for column in columns), strict=False)
        closing = [
            Pooled(token, position, blocks[row])
            for token, (row, position, slot) in enumerate(tokens)
            if slot >= 0 <= row < len(blocks) and starts[row] <= token < starts[row + 1]
        ]
        running.compress(self.cache, closing, Sources.of(pooled_slots))
        running.store(self.cache, metadata.slot_mapping.tolist(), Sources.of(metadata.slot_mapping))


@cache
def _module() -> Any:
    for name in ("qsa_indexer", "qsa_cache") if find_spec(_PACKAGE) else ():
        if spec := find_spec(f"{_PACKAGE}.common.{name}"):
            return import_module(spec.name)
    raise lacks("a QSA ring")


@cache
def layer_class() -> Any:
    theirs = getattr(_module(), "QSARawKeyCache", None) or _module().QSAKeyStateCache
    return type("Ring", (_Ring, theirs), {})
