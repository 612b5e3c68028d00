"""A standalone draft model computes the target's tokens itself, and then one guess at a time."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from sim.engines.device.batch import Span
from sim.engines.device.graphs import launch
from sim.engines.device.kernels import Attended, Kernels
from sim.engines.device.layer import Layer
from sim.engines.vllm.cpu.drafters.base import DraftModel
from sim.engines.vllm.cpu.forward import common_length


class _Kernels(Kernels):
    """vLLM clamps a row that passes `max_model_len`, and uses none of its drafts."""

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
        by_first = {one.first: [one] for one in sequences}
        for row in self.batch.rows:
            if row.stop <= self._limit:
                own = by_first.get(row.first, [])
                super().attend(layer, own, window, sources, range(row.first, row.end))


class KvsanDraftForCausalLM(DraftModel):
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        super().__init__(vllm_config=vllm_config, prefix=prefix)
        self._kernels = partial(_Kernels, max_model_len=self.plan.config.max_model_len)
        self._rows: list[Span] = []
        self._guesses: list[Span] = []
        """The next pass has these, unless the target has run on other rows by then."""

    def forward(
        self, input_ids: Any, positions: Any, hidden_states: Any = None, inputs_embeds: Any = None
    ) -> Any:
        launch(self._begin, input_ids)
        return self._attend(len(positions))

    def _begin(self, input_ids: torch.Tensor) -> None:
        forward = self._forward
        if forward.truth is None:
            return
        spans = self._guesses
        if forward.rows() is self._rows:
            self._guesses = [one._replace(start=one.stop, stop=one.stop + 1) for one in spans]
        else:
            self._rows, self._guesses, spans, ids = forward.rows(), [], [], input_ids.tolist()
            for index, row in enumerate(self._rows):
                # Each row grows by the token that was sampled, which follows the last kept one.
                first, end = row.first + index, row.rejected_from + 1
                due = forward.truth.vocabulary.spell(row.request, row.start, end)
                true = row.start + common_length(ids[first : first + len(due)], due)
                spans.append(Span(row.request, first, row.start, row.stop + 1, true))
                self._guesses.append(Span(row.request, index, end, end + 1, true))
        forward.begin_pass(self._kernels, spans, len(input_ids))
