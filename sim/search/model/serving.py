"""This module serves prompts. The engine's events go both to the sanitizer and to the model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch

from sim.engines.builtin.assembly import assemble
from sim.engines.layout import resolve
from sim.engines.worker import Server
from sim.result import Result
from sim.sanitizer import Sanitizer
from sim.search.model.caches import Setup, build_scenario, group_layers
from sim.search.model.checkpoint import Model
from sim.search.model.contagion import Contagion, FirstNaN
from sim.search.model.forward import ForwardPass
from sim.search.model.pool import ReferencePool, TritonPool
from sim.search.runner import Inspection, Progress
from sim.status import Status
from sim.trace.events import EndStep, Event, Read, Start, Write, Zero
from sim.workload.feed import Feed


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
    layout, runner = resolve(scenario), _ModelRunner(model, completions, keep_logits)
    with ExitStack() as cleanup:
        feed, server = Feed(scenario, cleanup), Server(scenario, layout, tells_of_cache=True)
        inspection = Inspection(server.start, feed, progress=progress, watcher=runner)
        engine = assemble(scenario, layout, feed.step_us, runner.row_by_row)
        inspection.replay(server.events(engine.steps(feed.requests())), keep_going=True)
    blank = Result(scenario=scenario.name, status=Status.CLEAN, expected="clean", engine="builtin")
    result = inspection.conclude(blank)
    for completion in completions:
        completion.nan = runner.contagion.first_nan(completion.request, result.findings)
    return completions, result


class _ModelRunner:
    """It watches the events, and runs one forward pass for each step."""

    row_by_row = True
    """A model cannot catch up on decode rows later, since each needs the token before it."""

    def __init__(self, model: Model, completions: list[Completion], keep_logits: bool) -> None:
        self._model, self._completions, self._keep_logits = model, completions, keep_logits
        self._layers = group_layers(model.shape)

    def start(self, start: Start, sanitizer: Sanitizer) -> None:
        model, (pool,) = self._model, start.pools
        pool_type = ReferencePool if model.device == "cpu" else TritonPool
        self._pool = pool_type(pool, model.shape, model.network.device)
        self._pass = ForwardPass(self._pool, self._layers)
        self.contagion = Contagion(model.name, pool.groups, self._layers)

    def see(self, event: Event) -> None:
        if isinstance(event, Zero):  # A step zeroes before it writes.
            self._pool.zero(list(event.blocks))
            self.contagion.zero(event.blocks)
        elif isinstance(event, Write | Read):
            self._pass.add(event)
        elif isinstance(event, EndStep) and event.tokens:
            self._run_pass()
            self._pass = ForwardPass(self._pool, self._layers)

    def _run_pass(self) -> None:
        batch = [
            (self._completions[row.request.index], position)
            for row in self._pass.writes[0]
            for position in range(row.start, row.stop)
        ]
        tokens = [completion.tokens[position] for completion, position in batch]
        wanted = [
            index
            for index, (completion, position) in enumerate(batch)
            if self._keep_logits or position == len(completion.tokens) - 1
        ]
        predictions = self._pass.run(self._model.network, tokens, wanted)
        self.contagion.observe(self._pass.writes, self._pass.finite())
        for index, logits in zip(wanted, predictions, strict=True):
            completion, position = batch[index]
            if self._keep_logits:
                completion.logits[position] = logits
            if position == len(completion.tokens) - 1:
                completion.tokens.append(int(logits.argmax()))
