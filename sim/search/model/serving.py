"""Serve prompts. The engine's events go to the sanitizer, and then drive the model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from sim.result import Result
from sim.sanitizer import Sanitizer
from sim.search.model.caches import Setup, build_scenario, group_layers
from sim.search.model.checkpoint import Model
from sim.search.model.contagion import Contagion, FirstNaN
from sim.search.model.pool import ReferencePool, TritonPool
from sim.search.runner import Options, Progress, observed_run
from sim.trace.events import EndStep, Event, Read, Start, Write, Zero


@dataclass
class Completion:
    request: str
    tokens: list[int]
    """It has the prompt, and then what the model has said so far."""
    nan: FirstNaN | None = None
    logits: dict[int, torch.Tensor] = field(default_factory=dict)
    """They are kept for each position, if they were asked for."""


def serve(
    model: Model,
    setup: Setup,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    *,
    keep_logits: bool = False,
    progress: Progress | None = None,
) -> tuple[list[Completion], Result]:
    """Decode greedily, and return what the model said together with the sanitizer's result.

    No token stops a request early, so the schedule does not depend on what the model says.
    """
    scenario = build_scenario(setup, model.shape, prompts, max_tokens)
    completions = list(map(Completion, scenario.request_ids, map(list, prompts)))
    runner = ModelRunner(model, completions, keep_logits)
    result = observed_run(scenario, runner, Options(keep_going=True, progress=progress))
    for completion in completions:
        completion.nan = runner.contagion.first.get(completion.request)
    return completions, result


class ModelRunner:
    """It watches the events, and runs one forward pass for each step.

    A step's accesses come group by group. A model needs them layer by layer, so they wait here.
    """

    row_by_row, may_ask_later = True, False
    """A model cannot catch up on decode rows later, since each needs the token before it."""

    def __init__(self, model: Model, completions: list[Completion], keep_logits: bool) -> None:
        self._model, self._completions, self._keep_logits = model, completions, keep_logits
        self._layers = group_layers(model.shape)
        self._reads: list[list[Read]] = [[] for _ in self._layers]
        self.writes: list[list[Write]] = [[] for _ in self._layers]
        """There is a list for each group. Every group has the same rows, in the same order."""

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        model, (pool,) = self._model, start.pools
        pool_type = ReferencePool if model.device == "cpu" else TritonPool
        self._pool = pool_type(pool, model.shape, model.network.device)
        self.contagion = Contagion(model.name, pool.groups, sanitizer)

    def see(self, event: Event) -> None:
        if isinstance(event, Zero):  # A step zeroes before it writes.
            self._pool.zero(list(event.blocks))
            self.contagion.zero(event.blocks)
        elif isinstance(event, Write):
            self.writes[event.group].append(event)
        elif isinstance(event, Read):
            self._reads[event.group].append(event)
        elif isinstance(event, EndStep) and event.tokens:
            self._forward()
            self.writes, self._reads = [[] for _ in self._layers], [[] for _ in self._layers]

    def attend(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor
    ) -> torch.Tensor:
        group = next(index for index, layers in enumerate(self._layers) if layer in layers)
        place, rows = self._layers[group].index(layer), self.writes[group]
        output = self._prepared[group](place, query, key, value)
        sides = torch.cat([query, key, value], dim=1), output
        finite = torch.stack([side.isfinite().flatten(1).all(dim=1) for side in sides]).cpu()
        by_row = torch.split(finite, [row.stop - row.start for row in rows], dim=1)
        for row, tokens in zip(rows, by_row, strict=True):
            self.contagion.observe(row, layer, place, *tokens.tolist())
        return output

    def _forward(self) -> None:
        self._prepared = list(map(self._pool.prepare, self.writes, self._reads))
        batch = [
            (self._completions[row.request.index], position)
            for row in self.writes[0]
            for position in range(row.start, row.stop)
        ]
        tokens = [completion.tokens[position] for completion, position in batch]
        wanted = [
            index
            for index, (completion, position) in enumerate(batch)
            if self._keep_logits or position == len(completion.tokens) - 1
        ]
        positions = [position for _, position in batch]
        predictions = self._model.logits(tokens, positions, wanted, self.attend)
        for index, logits in zip(wanted, predictions, strict=True):
            completion, position = batch[index]
            if self._keep_logits:
                completion.logits[position] = logits
            if position == len(completion.tokens) - 1:
                completion.tokens.append(int(logits.argmax()))
