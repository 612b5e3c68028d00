"""A Mamba layer that keeps its states where the metadata of vLLM's builders says."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba import mamba_utils
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum

from sim.engines.device.gpu import Gpu
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import CONVOLUTION_INPUTS, Recurrence
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.layers.base import STORAGE, StandInLayer, kernels
from sim.engines.vllm.plan import STATE_BYTES, EnginePlan, LayerPlan

COPY_FUNCTIONS = mamba_utils.get_conv_copy_spec, mamba_utils.get_temporal_copy_spec
Shapes = tuple[tuple[int, ...], ...]


def state_shapes(plan: LayerPlan, drafts: int) -> Shapes:
    width = STATE_BYTES // STORAGE[plan.group.dtype].itemsize
    return (CONVOLUTION_INPUTS + drafts, width), (width,)


class Recurrent(StandInLayer, torch.nn.Module, MambaBase):  # type: ignore[misc]
    mamba_type = None

    def __init__(self, vllm_config: Any, plan: LayerPlan, prefix: str, engine: EnginePlan) -> None:
        super().__init__()
        self.plan, self.prefix, self._engine = plan, prefix, engine
        self._is_gdn = engine.mamba_backend == "gdn"
        self.mamba_type = MambaAttentionBackendEnum["GDN_ATTN" if self._is_gdn else "MAMBA2"]
        vllm_config.compilation_config.static_forward_context[prefix] = self

    def spec_changes(self) -> dict[str, Any]:
        return {}

    def get_state_shape(self) -> Shapes:
        return state_shapes(self.plan, self._engine.config.max_drafts)

    def get_state_dtype(self) -> tuple[torch.dtype, ...]:
        return (STORAGE[self.plan.group.dtype],) * 2

    def watch(self) -> None:
        convolution, state = self.kv_cache
        Gpu.current.pages.add(self.cache, [state[:, None, None]], convolution[:, :, None])

    def run(self, hidden: torch.Tensor) -> None:
        if metadata := get_forward_context().attn_metadata:
            launch(self._recur, metadata[self.prefix])

    def _recur(self, metadata: Any) -> None:
        if running := kernels():
            for indices, rows in (_gdn_calls if self._is_gdn else _mamba2_calls)(metadata):
                running.recur(self.cache, rows, Sources.of(indices))


Call = tuple[torch.Tensor, list[Recurrence]]
"""A kernel is called with these state indices, for these rows."""


def _gdn_calls(metadata: Any) -> Iterator[Call]:
    """Rows with drafts go to one kernel, and the rest to another."""
    others = list(range(metadata.num_actual_tokens))
    if count := metadata.num_spec_decodes:
        own, others = others, []
        if metadata.num_prefills or metadata.num_decodes:
            own, others = metadata.spec_token_indx.tolist(), metadata.non_spec_token_indx.tolist()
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
    if count := metadata.num_decodes + metadata.num_prefills:
        indices = metadata.non_spec_state_indices_tensor
        starts = metadata.non_spec_query_start_loc.tolist()[: count + 1]
        warm = metadata.has_initial_state.tolist() if metadata.num_prefills else [True] * count
        rows = zip(pairwise(starts), indices.tolist(), warm, strict=False)
        yield (
            indices,
            [Recurrence(*_among(others, *span), [block], has) for span, block, has in rows],
        )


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
            starts, kept = (
                metadata.query_start_loc_d.tolist(),
                metadata.num_accepted_tokens.tolist(),
            )
        rows = zip(pairwise(starts), indices.reshape(len(indices), -1).tolist(), kept, strict=False)
        yield (
            indices,
            [Recurrence(*span, blocks, True, accepted) for span, blocks, accepted in rows],
        )
    if metadata.num_prefills:
        indices = metadata.state_indices_tensor_p
        starts = (metadata.query_start_loc_p + metadata.num_decode_tokens).tolist()
        warm = metadata.has_initial_states_p.tolist()
        rows = zip(pairwise(starts), indices.reshape(len(indices), -1).tolist(), warm, strict=False)
        yield indices, [Recurrence(*span, blocks[:1], has) for span, blocks, has in rows]
