"""vLLM's FlashInfer backend, over wrappers that keep their lists of pages as FlashInfer's do."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from itertools import pairwise
from typing import Any, NamedTuple
from unittest.mock import MagicMock

import torch
from vllm.utils import flashinfer as probes
from vllm.v1.kv_cache_interface import KVQuantMode

from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Attended
from sim.engines.device.patching import override, returning
from sim.engines.vllm.cpu.layers import attention
from sim.engines.vllm.cpu.layers.base import StandInLayer
from sim.engines.vllm.plan import HEAD_SIZE

_PACKAGE = "flashinfer", "flashinfer.decode", "flashinfer.prefill", "flashinfer.utils"
_head_sizes: list[int] = []
"""The backend serves these, beside its own."""


class _PageLists(NamedTuple):
    indptr: torch.Tensor
    indices: torch.Tensor
    last_page_len: torch.Tensor


class _Wrapper:
    """vLLM reads the attributes that `_keep` sets."""

    _lists: _PageLists
    _starts: torch.Tensor

    def __init__(self, *arguments: Any, **options: Any) -> None:
        pass

    def run(self, query: torch.Tensor, *arguments: Any, **options: Any) -> None:
        tokens = range(first := attention.first_token(query), first + len(query))
        mask = self._window_left + 1, self._causal
        handed = self._starts, self._lists, self._page_size, *mask
        launch(_read, StandInLayer.running, tokens, *handed)

    def _keep(self, options: dict[str, Any], is_causal: bool) -> None:
        self._page_size, self._causal = options["page_size"], is_causal
        self._window_left, self._sm_scale = options["window_left"], options["sm_scale"]
        self._logits_soft_cap = options["logits_soft_cap"] or 0.0

    def _copy(self, lists: _PageLists) -> None:
        """The indices are on the device already, and the other two come from the host."""
        self._lists = _PageLists(lists.indptr.clone(), lists.indices, lists.last_page_len.clone())


class _Prefill(_Wrapper):
    def plan(self, **options: Any) -> None:
        self._copy(_PageLists(*(options[f"paged_kv_{name}"] for name in _PageLists._fields)))
        self._starts = options["qo_indptr"].clone()
        self._keep(options, options["causal"])


class _Decode(_Wrapper):
    def __init__(self, *arguments: Any, use_cuda_graph: bool, **options: Any) -> None:
        self.is_cuda_graph_enabled = use_cuda_graph
        buffers = (options[f"paged_kv_{name}_buffer"] for name in _PageLists._fields)
        self._lists = _PageLists(*buffers)

    def plan(self, **options: Any) -> None:
        lists = _PageLists(*(options[name] for name in _PageLists._fields))
        if self.is_cuda_graph_enabled:
            for buffer, values in zip(self._lists, lists, strict=True):
                buffer[: len(values)] = values
        else:
            self._copy(lists)
        self.plan_fast(**options)

    def plan_fast(self, **options: Any) -> None:
        """It copies no list. The caller must have filled the graph's buffers itself."""
        rows = len(options["last_page_len"])
        self._starts = torch.arange(rows + 1) * options.get("q_len_per_req", 1)
        self._keep(options, True)


def _read(
    layer: attention.PagedLayer,
    tokens: range,
    starts: torch.Tensor,
    lists: _PageLists,
    page_size: int,
    window: int,
    is_causal: bool,
) -> None:
    indices, sequences = lists.indices.numpy(), []
    bounds = pairwise((starts + tokens.start).tolist())
    rows = zip(bounds, pairwise(lists.indptr.tolist()), lists.last_page_len.tolist(), strict=False)
    for (first, end), (low, high), in_last_page in rows:
        if (last := min(end, tokens.stop)) > first:
            length = (high - low - 1) * page_size + in_last_page if high > low else 0
            length += last - end + (layer.is_causal - is_causal) * (last - first - 1)
            sequences.append(Attended(first, last, length, indices[low:high].tolist()))
    layer.reads(sequences, window, lists.indices, lists.last_page_len)


def _lengths(indptr: torch.Tensor, last_page_len: torch.Tensor, page_size: int) -> torch.Tensor:
    return (indptr.diff() - 1).clamp(min=0) * page_size + last_page_len


def offer(is_wanted: bool) -> None:
    """Unless it is wanted, the backend declines the stand-in's heads, so vLLM never picks it."""
    _head_sizes[:] = [HEAD_SIZE] * is_wanted
    if is_wanted:
        _install()


@cache
def _install() -> None:
    os.environ["VLLM_FLASHINFER_WORKSPACE_BUFFER_SIZE"] = "1"  # No kernel uses it.
    # It would ask a server for TRT-LLM's kernels, which this card cannot run anyway.
    override(probes, has_nvidia_artifactory=returning(False))
    probes.has_flashinfer()  # It remembers the true answer, for the rest of vLLM.
    with _package():
        module = import_module("vllm.v1.attention.backends.flashinfer")
    override(
        module,
        BatchPrefillWithPagedKVCacheWrapper=_Prefill,
        BatchDecodeWithPagedKVCacheWrapper=_Decode,
        BatchAttentionWithAttentionSinkWrapper=type("Unused", (), {}),
        fast_decode_plan=_Decode.plan_fast,
        get_seq_lens=_lengths,
        get_device_sm_count=returning(1),
        get_trtllm_gen_multi_ctas_kv_counter_bytes=returning(0),
        _get_multi_ctas_kv_counter_buffer=returning(None),
        pin_host_range_buf=returning(None),
    )
    override(torch.ops._C_cache_ops, reshape_and_cache_flash=attention.reshape_and_cache)
    attention.lift_limits(backend := module.FlashInferBackend)
    own, builder = backend.get_supported_head_sizes(), module.FlashInferMetadataBuilder
    override(backend, get_supported_head_sizes=staticmethod(lambda: own + _head_sizes))
    override(builder, __init__=_of_any_format(builder.__init__))


@contextmanager
def _package() -> Iterator[None]:
    """Only the backend's module gets to see the package."""
    absent = [name for name in _PACKAGE if name not in sys.modules]
    sys.modules.update({name: MagicMock(__spec__=ModuleSpec(name, None)) for name in absent})
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def _of_any_format(start_builder: Any) -> Any:
    """The builder asks for the format only to choose a kernel."""

    def start(builder: Any, kv_cache_spec: Any, *arguments: Any, **options: Any) -> None:
        plain = replace(kv_cache_spec, dtype=torch.bfloat16, kv_quant_mode=KVQuantMode.NONE)
        start_builder(builder, plain, *arguments, **options)

    return start
