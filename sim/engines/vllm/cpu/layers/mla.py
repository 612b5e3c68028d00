"""vLLM's MLA layer on Triton. A decode reads through its table, and a prefill from a gather."""

from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from vllm import _custom_ops
from vllm.model_executor.layers.attention import mla_attention
from vllm.model_executor.layers.linear import ReplicatedLinear
from vllm.v1.attention.backends.mla import triton_mla
from vllm.v1.attention.backends.mla.prefill import flash_attn

from sim.caches.groups import ceil_div
from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Attended
from sim.engines.device.patching import override, returning
from sim.engines.vllm.cpu.layers import attention
from sim.engines.vllm.cpu.layers.base import STORAGE, StandInLayer
from sim.engines.vllm.plan import MLA_SIZES, LayerPlan

NO_SLOT = -1
CHUNKS = 4
"""A context of the model's full length fills the workspace about so many times."""


class Latent(attention.PagedLayer, mla_attention.MLAAttention):  # type: ignore[misc]
    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str) -> None:
        _install()
        rank = plan.latent_rank
        width = MLA_SIZES["qk_nope_head_dim"] + MLA_SIZES["v_head_dim"]
        super().__init__(
            num_heads=1,
            scale=1.0,
            q_lora_rank=None,
            kv_lora_rank=rank,
            kv_b_proj=ReplicatedLinear(rank, width, bias=False, prefix=f"{prefix}.kv_b_proj"),
            cache_config=vllm_config.cache_config,
            prefix=prefix,
            **MLA_SIZES,
        )
        self.plan, self.prefills = plan, _Prefills(self)

    def spec_changes(self) -> dict[str, Any]:
        """Only the planner sees the format, so the layer converts nothing."""
        return super().spec_changes() | {"dtype": STORAGE[self.plan.group.dtype]}

    def watch(self) -> None:
        Gpu.current.pages.add(self.cache, [self.kv_cache[:, :, None]])

    def call(self, query: torch.Tensor) -> None:
        tokens, rank = len(query), self.kv_lora_rank
        queries, shape = query.new_empty(tokens, 1, self.qk_head_dim), (tokens, self.v_head_dim)
        self(queries, query[:, :rank], query[:, None, rank:], output_shape=shape)
        launch(self.prefills.end)


class _Prefills:
    """A prefill attends to its own tokens, and then to its context, a chunk at a time."""

    def __init__(self, layer: Latent) -> None:
        self._layer = layer
        self.slot_mapping = self._table = self._lengths = torch.empty(0)
        self._workspace: NDArray[np.int64] = np.empty(0, np.int64)
        """Each row of the workspace was gathered from this slot."""
        self._own: dict[range, range] = {}
        """These queries attend to these tokens of the batch."""
        self._context: dict[range, list[int]] = defaultdict(list)

    def gather(
        self, table: torch.Tensor, bounds: torch.Tensor, rows: torch.Tensor, starts: torch.Tensor
    ) -> None:
        size, blocks, row = self._layer.cache.page_size, table.numpy(), rows.numpy()
        positions = np.arange(len(row)) - bounds.numpy()[row] + starts.numpy()[row]
        columns, offsets = np.divmod(positions, size)
        inside = (row < len(blocks)) & (columns >= 0) & (columns < blocks.shape[1])
        self._workspace, self._table = np.full(len(row), NO_SLOT), table
        self._workspace[inside] = blocks[row[inside], columns[inside]] * size + offsets[inside]

    def attend(self, first: int, options: dict[str, Any]) -> None:
        """Only the call for the prefills' own tokens is causal."""
        self._lengths, most = options["cu_seqlens_k"], options["max_seqlen_k"]
        bounds = pairwise((options["cu_seqlens_q"] + first).tolist())
        for (start, stop), (low, high) in zip(
            bounds, pairwise(self._lengths.tolist()), strict=False
        ):
            queries, high = range(start, stop)[: options["max_seqlen_q"]], min(high, low + most)
            if options["causal"]:
                self._own[queries] = range(first + low, first + high)
            else:
                slots = self._workspace[low:high].tolist()
                self._context[queries] += slots + [NO_SLOT] * (high - low - len(slots))

    def end(self) -> None:
        """A prefill's own tokens count as read from the slots in which they were stored."""
        sequences, size = [], self._layer.cache.page_size
        for queries, own in self._own.items():
            slots = self._context[queries] + self.slot_mapping[own.start : own.stop].tolist()
            if queries:
                pages = _pages(slots, size)
                sequences.append(Attended(queries.start, queries.stop, len(slots), pages))
        if sequences:
            self._layer.reads(sequences, 0, self._table, self._lengths)
        self._own.clear()
        self._context.clear()


def _pages(slots: list[int], size: int) -> list[int]:
    """Return the pages that these slots fill in order, up to the first that they do not."""
    pages = []
    for place in range(0, len(slots), size):
        run, page = slots[place : place + size], slots[place] // size
        if run != list(range(page * size, page * size + len(run))):
            break
        pages.append(page)
    return pages


def _store(latent: Any, rope: Any, tensor: Any, slot_mapping: Any, **_: Any) -> None:
    StandInLayer.running.prefills.slot_mapping = slot_mapping
    attention.reshape_and_cache(latent, rope, tensor, tensor, slot_mapping)


def _gather(*, token_to_seq: torch.Tensor, num_tokens: int, **options: Any) -> None:
    table, bounds, starts = (options[name] for name in ("block_table", "cu_seq_lens", "seq_starts"))
    launch(StandInLayer.running.prefills.gather, table, bounds, token_to_seq[:num_tokens], starts)


def _prefill(*, q: Any, v: Any, return_softmax_lse: bool, **options: Any) -> Any:
    launch(StandInLayer.running.prefills.attend, attention.first_token(q), options)
    output = q.new_empty(len(q), *v.shape[1:])
    return (output, torch.empty(q.shape[1], len(q))) if return_softmax_lse else output


def _decode(query: Any, *arguments: Any, sliding_window: int | None = None, **_: Any) -> None:
    table, lengths = arguments[4:6]
    launch(_read, StandInLayer.running, sliding_window or 0, table, lengths[: len(query)])


def _read(layer: Latent, window: int, table: torch.Tensor, lengths: torch.Tensor) -> None:
    """The kernel has a row for each token. Those of a request with drafts make one sequence."""
    sequences: list[Attended] = []
    for token, (length, row) in enumerate(zip(lengths.tolist(), table.numpy(), strict=False)):
        first, pages = token, row.tolist()
        if sequences and sequences[-1].length + 1 == length and sequences[-1].pages == pages:
            first = sequences.pop().first
        sequences.append(Attended(first, token + 1, length, pages))
    layer.reads(sequences, window, table, lengths)


def _with_small_workspace(start_builder: Any) -> Any:
    """vLLM's holds 65,536 tokens at most, so only a long context would ever be cut into chunks."""

    def start(builder: Any, spec: Any, names: Any, config: Any, *rest: Any, **options: Any) -> None:
        share = ceil_div(config.model_config.max_model_len, CHUNKS * spec.block_size)
        rows = max(share, config.scheduler_config.max_num_seqs) * spec.block_size
        builder.determine_chunked_prefill_workspace_size = returning(rows)
        # Early releases take the latent's width from the model, and not from the layer.
        with patch.object(type(config.model_config), "get_head_size", returning(spec.head_size)):
            start_builder(builder, spec, names, config, *rest, **options)

    return start


@cache
def _install() -> None:
    builder = mla_attention.MLACommonMetadataBuilder
    override(builder, __init__=_with_small_workspace(builder.__init__))
    override(_custom_ops, concat_and_cache_mla=_store, gather_and_maybe_dequant_cache=_gather)
    override(triton_mla, decode_attention_fwd=_decode)
    override(flash_attn, flash_attn_varlen_func=_prefill)
    override(mla_attention, merge_attn_states=returning(None), mask_empty_context=returning(None))
    override(mla_attention.MLACommonBackend, supports_head_size=staticmethod(returning(True)))
    any_sizes = staticmethod(returning(True))
    override(flash_attn.FlashAttnPrefillBackend, supports_mla_dimensions=any_sizes)
    attention.lift_limits(triton_mla.TritonMLABackend)
