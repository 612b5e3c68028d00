"""Compare what the model is given with what the scheduler meant, and make a batch of it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from sim.engines.device.batch import Batch, Span
from sim.engines.device.gpu import Gpu
from sim.engines.device.kernels import Kernels
from sim.engines.device.sources import Sources
from sim.engines.device.vocabulary import Vocabulary
from sim.engines.model import Drafter
from sim.engines.step import Row
from sim.trace import events
from sim.trace.events import UNKNOWN_TOKEN, Input
from sim.trace.request import Request


@dataclass
class Truth:
    """This is what a node's workers should be computing."""

    vocabulary: Vocabulary
    drafter: Drafter
    judges_drafter: bool = True
    """What EAGLE's head reads must be right, and not only where it writes."""
    rows: dict[str, Row] = field(default_factory=dict)
    """The step that was last scheduled has these, under vLLM's names for their requests."""
    positions: dict[Request, int] = field(default_factory=dict)
    """Each request that has run since its admission has computed so many true tokens."""
    right_drafts: dict[Request, int] = field(default_factory=dict)
    """So many of a request's drafts are right, until a row verifies them."""
    tables: dict[Request, list[list[int]]] = field(default_factory=dict)
    """The scheduler has these block tables, one for each group."""
    batches: dict[tuple[object, ...], Batch] = field(default_factory=dict)
    """All ranks give a token of this step the same tag, since a transfer may join their heads."""


class _WritesOnly(Kernels):
    def attend(self, *arguments: Any, **options: Any) -> None:
        pass


class Forward:
    """One worker's model calls this as it begins a pass."""

    current: ClassVar["Forward"]
    """It belongs to the worker that is loading its model."""

    def __init__(self, gpu: Gpu, is_first_rank: bool) -> None:
        self._gpu, self._is_first_rank = gpu, is_first_rank
        self.truth: Truth | None = None
        """There is none while the engine starts."""
        self.order: Callable[[], list[str]] = list
        self._spans: list[Span] = []
        self._draft_passes = 0

    def begin(self, input_ids: torch.Tensor, positions: torch.Tensor, hidden: torch.Tensor) -> None:
        """Leave each token's true successor in `hidden`, for the sampler."""
        gpu, truth = self._gpu, self.truth
        if truth is None:
            return
        gpu.pages.compare(gpu.compute)
        if self._is_first_rank:
            truth.batches.clear()
        ids, places = input_ids.tolist(), positions.tolist()
        successors: list[int] = []
        self._spans, self._draft_passes = [], 0
        for name in self.order():
            row, first = truth.rows[name], len(successors)
            request, start, stop = row.request, row.computed, row.computed + row.tokens
            due, given = (
                truth.vocabulary.spell(request, start, stop + 1),
                ids[first : first + row.tokens],
            )
            right = common_length(given, due)
            row.accepted = max(0, right - (row.tokens - row.drafts))
            kept = truth.positions[request] = stop - row.drafts + row.accepted
            if self._is_first_rank:
                if row.drafts and not row.admitted:
                    truth.right_drafts.pop(request, None)
                about = start, stop, row.drafts, row.accepted, row.samples
                gpu.log.events.append(events.Row(gpu.log.step, gpu.pool, request, *about))
            placed = common_length(places[first : first + kept - start], list(range(start, kept)))
            if (wrong := min(right, placed)) < kept - start:
                place = places[first + wrong] if first + wrong < len(places) else -1
                source = Sources.of(positions if placed == wrong else input_ids)
                self.misfed(request, start + wrong, place, right > wrong, source)
            self._spans.append(Span(request, first, start, stop, kept))
            successors += due[1:]
        hidden.view(torch.int32).numpy()[: len(successors), 0] = successors[: len(hidden)]
        gpu.kernels = Kernels(gpu.log, gpu.compute, self._batch(truth, self._spans, len(ids)))

    def begin_drafting(self, input_ids: torch.Tensor, positions: torch.Tensor) -> None:
        """EAGLE's head first runs on the model's own rows, and then on one guess for each."""
        gpu, truth = self._gpu, self.truth
        if truth is None:
            return
        ids, places, spans = input_ids.tolist(), positions.tolist(), []
        for index, row in enumerate(self._spans):
            if self._draft_passes:
                place = places[index]
                spans.append(Span(row.request, index, place, place + 1, row.rejected_from))
            else:
                # A position goes with the next token, and is a guess unless that is the true one.
                due = truth.vocabulary.spell(row.request, row.start + 1, row.rejected_from + 1)
                right = common_length(ids[row.first : row.first + len(due)], due)
                spans.append(row._replace(rejected_from=row.start + right))
        self._draft_passes += 1
        kernels = Kernels if truth.judges_drafter else _WritesOnly
        gpu.kernels = kernels(gpu.log, gpu.compute, self._batch(truth, spans, len(ids)))

    def rows(self) -> list[Span]:
        """Return the rows of the model's latest pass."""
        return self._spans

    def begin_pass(self, kernels: Callable[..., Kernels], spans: list[Span], size: int) -> None:
        """Let a draft model's layers work on these spans."""
        assert self.truth
        gpu = self._gpu
        gpu.kernels = kernels(gpu.log, gpu.compute, self._batch(self.truth, spans, size))

    def guesses(self) -> list[list[int]]:
        """Return each row's drafts, of which the scenario says how many are right."""
        if (truth := self.truth) is None:
            return []
        step, vocabulary, guesses = self._gpu.log.step, truth.vocabulary, []
        for span in self._spans:
            row = Row(span.request, span.rejected_from, 0, 0, False, True)
            row.drafts = truth.drafter.proposed(row, step)
            if span.request not in truth.right_drafts and row.drafts:
                truth.right_drafts[span.request] = truth.drafter.accepted(row, step + 1)
            right = min(truth.right_drafts.get(span.request, 0), row.drafts)
            ids = vocabulary.spell(span.request, row.computed + 1, row.computed + 1 + right)
            guesses.append(ids + [vocabulary.wrong] * (row.drafts - right))
        return guesses

    def _batch(self, truth: Truth, spans: list[Span], size: int) -> Batch:
        if (key := (self._draft_passes, size, *spans)) not in truth.batches:
            truth.batches[key] = Batch(spans, size, self._gpu.log.tags)
        return truth.batches[key]

    def misfed(
        self, request: Request, start: int, position: int, has_its_token: bool, source: str | None
    ) -> None:
        token = request.tokens.runs(start, start + 1)[0][0] if has_its_token else UNKNOWN_TOKEN
        log, about = self._gpu.log, (request, start, position, token, request.identity)
        log.events.append(Input(log.step, self._gpu.pool, *about, source=source))


def common_length(given: list[int], due: list[int]) -> int:
    if given == due[: len(given)]:
        return len(given)
    return next(
        place for place, (one, other) in enumerate(zip(given, due, strict=False)) if one != other
    )
