"""A Mamba layer that keeps its states where the metadata of vLLM's builders says."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backends import gdn_attn
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum
from vllm.v1.kv_cache_interface import MambaSpec

from sim.caches.groups import NULL_BLOCK
from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import CONVOLUTION_INPUTS, Checkpoint, Kernels, Recurrence
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.forward import Forward
from sim.engines.vllm.cpu.layers.base import STORAGE, StandInLayer, kernels, lacks
from sim.engines.vllm.options import known_to
from sim.engines.vllm.plan import STATE_BYTES, EnginePlan, LayerPlan

COPY_FUNCTIONS = mamba_utils.get_conv_copy_spec, mamba_utils.get_temporal_copy_spec
Shapes = tuple[tuple[int, ...], ...]
_HAS_CHECKPOINTS = hasattr(gdn_attn.GDNAttentionMetadata, "checkpoint")
PROJECTIONS, HEAD_BYTES = 3, 8
"""With its channels first, as NIXL needs it, a convolution has a word for each projection of each
head, and the state of a head has so many bytes."""


def bytes_of_a_head(drafts: int) -> int:
    return PROJECTIONS * (CONVOLUTION_INPUTS + drafts) * torch.float32.itemsize + HEAD_BYTES


def state_dtypes(plan: LayerPlan) -> tuple[torch.dtype, ...]:
    dtype = STORAGE[plan.group.dtype]
    return torch.float32 if mamba_utils.is_conv_state_dim_first() else dtype, dtype


def state_shapes(plan: LayerPlan, drafts: int) -> Shapes:
    if mamba_utils.is_conv_state_dim_first():
        state = plan.heads, 1, HEAD_BYTES // STORAGE[plan.group.dtype].itemsize
        return (PROJECTIONS * plan.heads, CONVOLUTION_INPUTS + drafts), state
    width = STATE_BYTES // STORAGE[plan.group.dtype].itemsize
    return (CONVOLUTION_INPUTS + drafts, width), (width,)


class Recurrent(StandInLayer, torch.nn.Module, MambaBase):  # type: ignore[misc]
    mamba_type = None
    kv_cache: Any

    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str, engine: EnginePlan) -> None:
        super().__init__()
        self.plan, self.prefix, self._engine = plan, prefix, engine
        self._is_gdn = engine.mamba_backend == "gdn"
        self.mamba_type = MambaAttentionBackendEnum["GDN_ATTN" if self._is_gdn else "MAMBA2"]
        vllm_config.compilation_config.static_forward_context[prefix] = self
        self._forward = Forward.current
        if plan.group.checkpoint_alignment and not _HAS_CHECKPOINTS:
            raise lacks("prefill checkpoints in the GDN and Mamba2 builders")

    def get_cache_checkpoint_alignment(self) -> int | None:
        return self.plan.group.checkpoint_alignment or None

    get_prefill_checkpoint_alignment = get_cache_checkpoint_alignment

    def spec_changes(self) -> dict[str, Any]:
        """Earlier releases leave it to the layer to put its checkpoints into its spec."""
        alignment = self.plan.group.checkpoint_alignment
        declared = {"num_prefill_checkpoint_blocks": 1, "prefill_checkpoint_alignment": alignment}
        return known_to(MambaSpec, declared) if alignment else {}

    def get_state_shape(self) -> Shapes:
        return state_shapes(self.plan, self._engine.config.max_drafts)

    def get_state_dtype(self) -> tuple[torch.dtype, ...]:
        return state_dtypes(self.plan)

    def get_kv_cache_spec(self, vllm_config: Any) -> Any:
        """Later releases have a layer say which channels belong to which projection."""
        spec = super().get_kv_cache_spec(vllm_config)
        split = getattr(mamba_utils, "create_conv_temporal_state_spec", None)
        if split and mamba_utils.is_conv_state_dim_first():
            return split(spec, dict.fromkeys("xBC", self.plan.heads))
        return spec

    def watch(self) -> None:
        convolution, state = self.kv_cache
        if mamba_utils.is_conv_state_dim_first():
            inputs = convolution.unflatten(1, (PROJECTIONS, -1)).transpose(1, 3)
            Gpu.current.pages.add(self.cache, [state.transpose(1, 2)], inputs)
        else:
            Gpu.current.pages.add(self.cache, [state[:, None, None]], convolution[:, :, None])

    def run(self, hidden: torch.Tensor) -> None:
        if metadata := get_forward_context().attn_metadata:
            launch(self._recur, metadata[self.prefix])

    def _recur(self, metadata: Any) -> None:
        if running := kernels():
            for indices, rows in (_gdn_calls if self._is_gdn else _mamba2_calls)(metadata):
                running.recur(self.cache, rows, Sources.of(indices))
            if self.plan.group.checkpoint_alignment:
                self._store_checkpoints(running, metadata)

    def _store_checkpoints(self, running: Kernels, metadata: Any) -> None:
        assert self._forward.truth
        cache, tables = self.cache, self._forward.truth.tables
        for indices, one in (_gdn_checkpoints if self._is_gdn else _mamba2_checkpoints)(metadata):
            if one.block != NULL_BLOCK and one.inputs:
                Gpu.current.pages.takers[one.block] = cache.index
                source = Sources.of(indices)
                running.checkpoint(cache, one, lambda request: tables[request][cache.index], source)


Call = tuple[torch.Tensor, list[Recurrence]]
"""A kernel is called with these state indices, for these rows."""


def _gdn_tokens(metadata: Any) -> tuple[list[int], list[int]]:
    """Return the tokens of the rows with drafts, and those of the others."""
    every = list(range(metadata.num_actual_tokens))
    if not metadata.num_spec_decodes:
        return [], every
    if not (metadata.num_prefills or metadata.num_decodes):
        return every, []
    return metadata.spec_token_indx.tolist(), metadata.non_spec_token_indx.tolist()


def _gdn_calls(metadata: Any) -> Iterator[Call]:
    """Rows with drafts, decodes and prefills go to a kernel each."""
    own, others = _gdn_tokens(metadata)
    if count := metadata.num_spec_decodes:
        indices, starts = metadata.spec_state_indices_tensor, metadata.spec_query_start_loc.tolist()
        rows = zip(
            pairwise(starts[: count + 1]),
            indices.tolist(),
            metadata.num_accepted_tokens.tolist(),
            strict=False,
        )
        yield (
            indices,
            [Recurrence(*_among(own, *span), blocks, True, kept) for span, blocks, kept in rows],
        )
    if count := metadata.num_decodes:
        indices = metadata.non_spec_state_indices_tensor
        starts = metadata.non_spec_query_start_loc.tolist()[: count + 1]
        decodes = zip(pairwise(starts), indices.tolist(), strict=False)
        yield indices, [Recurrence(*_among(others, *at), [block], True) for at, block in decodes]
    if metadata.num_prefills:
        indices, warm = metadata.prefill_state_indices, metadata.prefill_has_initial_state
        starts = (metadata.prefill_query_start_loc + metadata.num_decode_tokens).tolist()
        rows = zip(pairwise(starts), indices.tolist(), warm.tolist(), strict=False)
        yield indices, [Recurrence(*_among(others, *at), [block], has) for at, block, has in rows]


def _gdn_checkpoints(metadata: Any) -> Iterator[tuple[torch.Tensor, Checkpoint]]:
    if planned := metadata.checkpoint:
        others, indices = _gdn_tokens(metadata)[1], planned.state_indices
        columns = metadata.non_spec_query_start_loc, planned.checkpoint_offsets, indices
        for start, offset, block in zip(*(one.tolist() for one in columns), strict=False):
            inputs = range(*_among(others, start, start + offset))
            yield indices, Checkpoint(inputs.stop, block, inputs)


def _among(tokens: list[int], first: int, end: int) -> tuple[int, int]:
    """Return where some of a kernel's tokens lie in the batch."""
    own = tokens[first:end]
    return (own[0], own[0] + len(own)) if own else (0, 0)


def _mamba2_calls(metadata: Any) -> Iterator[Call]:
    """The decodes come first in the batch, and then the prefills."""
    if count := metadata.num_decodes:
        indices = metadata.state_indices_tensor_d
        starts, kept = list(range(count + 1)), [None] * count
        if metadata.num_accepted_tokens is not None:
            starts = metadata.query_start_loc_d.tolist()
            kept = metadata.num_accepted_tokens.clamp(min=1).tolist()
        rows = zip(pairwise(starts), indices.reshape(len(indices), -1).tolist(), kept, strict=False)
        yield (
            indices,
            [Recurrence(*span, blocks, True, accepted) for span, blocks, accepted in rows],
        )
    if metadata.num_prefills:
        indices = metadata.state_indices_tensor_p
        starts = (metadata.query_start_loc_p + metadata.num_decode_tokens).tolist()
        warm = (metadata.has_initial_states_p & bool(metadata.prep_initial_states)).tolist()
        tables = indices.reshape(len(indices), -1).tolist()
        prefills = zip(pairwise(starts), tables, warm, strict=False)
        yield indices, [Recurrence(*span, blocks[:1], has) for span, blocks, has in prefills]


def _mamba2_checkpoints(metadata: Any) -> Iterator[tuple[torch.Tensor, Checkpoint]]:
    """The scan has a state at the end of each of its chunks, and one of those is kept."""
    if metadata.checkpoint_chunk_idx is not None:
        planned, before = metadata.checkpoint_meta, metadata.num_decode_tokens
        ends = metadata.cu_chunk_seqlen_p[metadata.checkpoint_chunk_idx + 1] + before
        starts, indices = metadata.query_start_loc_p + before, planned.state_indices
        columns = ends, starts, planned.checkpoint_offsets, indices
        for end, start, offset, block in zip(*(one.tolist() for one in columns), strict=False):
            yield indices, Checkpoint(end, block, range(start, start + offset))
