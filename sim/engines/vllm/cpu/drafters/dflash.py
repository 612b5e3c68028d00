"""DFlash stores the target's hidden states as its context, and then drafts in one pass."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch

from sim.engines.device.batch import Span
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Attended, Kernels
from sim.engines.device.layer import Layer
from sim.engines.device.sources import Sources
from sim.engines.vllm.cpu.drafters.base import DraftModel
from sim.engines.vllm.cpu.forward import common_length


class _ContextKernels(Kernels):
    """A graph stores only so many tokens of the context, and another call those from `first` on."""

    def __init__(self, *arguments: Any, first: int) -> None:
        super().__init__(*arguments)
        self._first = first

    def store(
        self, layer: Layer, slot_mapping: Sequence[int], source: str | None, first: int = 0
    ) -> None:
        super().store(layer, slot_mapping, source, self._first + first)


class _QueryKernels(Kernels):
    """A query past `max_model_len` drafts nothing, so a sequence may end there."""

    def __init__(self, *arguments: Any, max_model_len: int) -> None:
        super().__init__(*arguments)
        self._limit = max_model_len

    def attend(
        self,
        layer: Layer,
        sequences: Iterable[Attended],
        window: int | None,
        sources: tuple[str | None, str | None],
        tokens: range | None = None,
    ) -> None:
        by_first = {one.first: one for one in sequences}
        for row in self.batch.rows:
            past, own = max(0, row.stop - self._limit), []
            if one := by_first.get(row.first):
                length = min(one.length, self._limit) if past else one.length
                own.append(one._replace(end=one.end - past, length=length))
            if row.start < self._limit:
                super().attend(layer, own, window, sources, range(row.first, row.end - past))


class DFlashKvsanDraft(DraftModel):
    """vLLM would put "DFlash" before a name that lacks it."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self._config, self.layers[0].is_causal = self.plan.config, False

    def combine_hidden_states(self, hidden_states: torch.Tensor) -> torch.Tensor:
        return hidden_states

    def precompute_and_store_context_kv(
        self, context_states: Any, context_positions: Any, context_slot_mapping: Any = None
    ) -> None:
        if context_slot_mapping is not None:
            launch(self._begin_context, context_states, context_positions)
            self.layers[0].store(context_slot_mapping)

    def forward(
        self, input_ids: Any, positions: Any, hidden_states: Any = None, inputs_embeds: Any = None
    ) -> Any:
        launch(self._begin_queries, len(positions))
        return self._attend(len(positions))

    def _begin_context(self, states: torch.Tensor, positions: torch.Tensor) -> None:
        """The context is a slice of the model's own rows, whose states name the next tokens."""
        forward = self._forward
        if forward.truth is None:
            return
        first, places = int(positions.storage_offset()), positions.tolist()
        end, successors = first + len(places), states.view(torch.int32)[:, 0].tolist()
        for row in forward.rows():
            low, high = max(first, row.first), min(end, row.first + row.rejected_from - row.start)
            if low >= high:
                continue
            kept, given = row.cut(low, high), slice(low - first, high - first)
            due = forward.truth.vocabulary.spell(row.request, kept.start + 1, kept.stop + 1)
            right = common_length(successors[given], due)
            placed = common_length(places[given], list(range(kept.start, kept.stop)))
            if (wrong := min(right, placed)) < len(due):
                source = Sources.of(positions if placed == wrong else states)
                place = places[given][wrong]
                forward.misfed(row.request, kept.start + wrong, place, right > wrong, source)
        forward.begin_pass(partial(_ContextKernels, first=first), forward.rows(), end)

    def _begin_queries(self, tokens: int) -> None:
        """The queries follow a row's last kept token. No later step may read what they store."""
        forward, count = self._forward, self._config.lookahead_slots
        if forward.truth is None:
            return
        spans = [
            Span(row.request, index * count, (kept := row.rejected_from), kept + count, kept)
            for index, row in enumerate(forward.rows())
        ]
        kernels = partial(_QueryKernels, max_model_len=self._config.max_model_len)
        forward.begin_pass(kernels, spans, tokens)
