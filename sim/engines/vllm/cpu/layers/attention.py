"""vLLM's attention layers on FlashAttention and on Triton, down to their innermost calls."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from vllm.model_executor.layers.attention import Attention, ChunkedLocalAttention
from vllm.v1.attention.backend import MultipleOf
from vllm.v1.attention.backends import flash_attn, triton_attn

from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Attended
from sim.engines.device.layer import Layer
from sim.engines.device.patching import override
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.layers.base import STORAGE, StandInLayer, kernels
from sim.engines.vllm.plan import HEAD_SIZE, LayerPlan

_block_sizes: list[Any] = []
"""The kernels of the engine that is starting serve these."""


class PagedLayer(StandInLayer):
    is_causal = True
    _sequences: Sequence[Attended] = ()
    _window = 0
    _sources: tuple[str | None, str | None] = None, None

    def take_format(self, plan: LayerPlan) -> None:
        """The planner sees the plan's format. The kernels, which would convert, are stand-ins."""
        self.plan, layer = plan, self.as_vllms
        layer.kv_cache_torch_dtype = STORAGE[plan.group.dtype]
        layer.kv_cache_dtype = "fp8" if plan.group.dtype == "fp8" else layer.kv_cache_dtype

    @property
    def as_vllms(self) -> Any:
        return self

    def watch(self) -> None:
        """Store no token, to see which views of its tensor the backend hands to its kernel."""
        self.store(torch.empty(0, dtype=torch.int64))

    def store(self, slots: torch.Tensor) -> None:
        layer, StandInLayer.running = self.as_vllms, self
        key = torch.empty(len(slots), layer.num_kv_heads, layer.head_size, dtype=torch.bfloat16)
        layer.impl.do_kv_cache_update(layer, key, key, layer.kv_cache, slots)

    def run(self, hidden: torch.Tensor) -> None:
        layer, StandInLayer.running = self.as_vllms, self
        self.call(hidden.new_empty(len(hidden), layer.num_kv_heads * layer.head_size))
        launch(self._attend)

    def call(self, query: torch.Tensor) -> None:
        self.as_vllms(query, query, query)

    def reads(
        self, sequences: list[Attended], window: int, pages: torch.Tensor, lengths: torch.Tensor
    ) -> None:
        """A backend may share the batch out among kernels. Each of them says here what it read."""
        self._window, self._sources = window, (Sources.of(pages), Sources.of(lengths))
        if Sources.is_on:
            sequences = [one._replace(sources=self._sources) for one in sequences]
        self._sequences = [*self._sequences, *sequences]

    def _attend(self) -> None:
        sequences, self._sequences = sorted(self._sequences, key=lambda one: one.first), []
        if running := kernels():
            running.attend(self.cache, sequences, self._window, self._sources)


class FullOrSliding(PagedLayer, Attention):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str, **options: Any) -> None:
        options |= {"cache_config": vllm_config.cache_config, "prefix": prefix}
        window = plan.group.window or None
        super().__init__(plan.heads, HEAD_SIZE, 1.0, per_layer_sliding_window=window, **options)
        self.take_format(plan)


class Sharing(FullOrSliding):
    """It has no cache of its own, and reads that of an earlier layer."""

    has_cache = False
    cache = property(lambda self: self._owner().cache)

    def __init__(self, vllm_config: Any, owner: FullOrSliding, prefix: str) -> None:
        name = owner.layer_name
        super().__init__(vllm_config, owner.plan, prefix, kv_sharing_target_layer_name=name)
        self._owner = lambda: owner  # torch would make a module one of this layer's own.


class ChunkedLocal(PagedLayer, ChunkedLocalAttention):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str) -> None:
        options = {"cache_config": vllm_config.cache_config, "prefix": prefix}
        super().__init__(plan.heads, HEAD_SIZE, 1.0, plan.group.chunk, **options)
        self.take_format(plan)


def install() -> None:
    override(flash_attn, reshape_and_cache_flash=reshape_and_cache, flash_attn_varlen_func=_flash)
    override(
        triton_attn, triton_reshape_and_cache_flash=reshape_and_cache, unified_attention=_unified
    )
    lift_limits(flash_attn.FlashAttentionBackend)
    lift_limits(triton_attn.TritonAttentionBackend)


def lift_limits(backend: Any) -> None:
    """Which sizes a kernel serves is the kernel's affair, and the stand-ins serve any."""
    override(
        backend,
        get_supported_kernel_block_sizes=staticmethod(lambda *_, **__: list(_block_sizes)),
        supports_block_size=staticmethod(lambda block_size: True),
    )
    if hasattr(backend, "get_supported_kernel_block_sizes_for_layers"):
        sizes = staticmethod(backend.get_supported_kernel_block_sizes)
        override(backend, get_supported_kernel_block_sizes_for_layers=sizes)
    if shape := getattr(backend, "get_kv_cache_shape", None):
        override(backend, get_kv_cache_shape=staticmethod(_of_any_block_size(shape)))


def serve_block_sizes(only: int | None, multiples_of: int) -> None:
    _block_sizes[:] = [only or MultipleOf(multiples_of)]


def first_token(query: torch.Tensor) -> int:
    """Return where a slice of the layer's queries begins in the batch."""
    return int(query.storage_offset()) // prod(query.shape[1:])


def _of_any_block_size(shape_of: Any) -> Any:
    usual = 16 * 1009  # No other axis has this length.

    def shape(num_blocks: int, block_size: int, *arguments: Any, **options: Any) -> tuple[int, ...]:
        axes = shape_of(-1, usual, *arguments, **options)
        return tuple({-1: num_blocks, usual: block_size}.get(axis, axis) for axis in axes)

    return shape


def reshape_and_cache(
    key: Any, value: Any, keys: Any, values: Any, slot_mapping: Any, *_: Any, **__: Any
) -> None:
    cache = StandInLayer.running.cache
    if not cache.parts:
        Gpu.current.pages.add(cache, (keys, values))
    launch(_store, cache, slot_mapping[: len(key)])


def _store(cache: Layer, slot_mapping: torch.Tensor) -> None:
    if running := kernels():
        running.store(cache, slot_mapping.tolist(), Sources.of(slot_mapping))


def _unified(*, max_seqlen_q: int, max_seqlen_k: int, **options: Any) -> None:
    """Triton's kernel takes its grid from the tokens, and not from these two bounds."""
    _flash(max_seqlen_q=len(options["q"]), max_seqlen_k=1 << 31, **options)


def _flash(*, q: Any, window_size: Any, causal: Any = True, **options: Any) -> None:
    names = "cu_seqlens_q", "seqused_k", "block_table", "max_seqlen_q", "max_seqlen_k"
    window = window_size[0] + 1 if window_size else 0
    handed = [options[name] for name in names]
    launch(_read, StandInLayer.running, len(q), window, bool(causal), *handed)


def _read(
    layer: PagedLayer,
    tokens: int,
    window: int,
    is_causal: bool,
    starts: torch.Tensor,
    lengths: torch.Tensor,
    table: torch.Tensor,
    most_queries: int,
    most_keys: int,
) -> None:
    if not Gpu.current.kernels:
        return
    cache = layer.cache
    bounds, rows, sequences = starts.tolist(), table.numpy(), []
    for first, end, length, row in zip(bounds, bounds[1:], lengths.tolist(), rows, strict=False):
        if end > first:
            pages = row[: max(0, length + cache.tile) // cache.page_size + 1].tolist()
            last = min(end, first + most_queries, tokens)
            length = min(length, most_keys) - (end - last)
            # Without a mask, the first query sees as much as the last.
            length += (layer.is_causal - is_causal) * (last - first - 1)
            sequences.append(Attended(first, last, length, pages))
    layer.reads(sequences, window, table, lengths)
