"""Serve prompts: the scheduler's Steps go to the sanitizer, and through the worker to the model."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import torch

from sim.engines.builtin.assembly import assemble
from sim.engines.layout import Layout, resolve
from sim.engines.step import Step
from sim.engines.worker import Worker
from sim.result import Result
from sim.search.model.caches import Setup, build_scenario, group_layers
from sim.search.model.checkpoint import Model
from sim.search.model.contagion import Contagion, FirstNaN
from sim.search.model.forward import ForwardPass
from sim.search.model.pool import ReferencePool, TritonPool
from sim.search.runner import Inspection, Progress, tapped
from sim.status import Status
from sim.workload.feed import Feed


@dataclass
class Completion:
    request: str
    tokens: list[int]
    """The prompt, and then what the model has said so far."""
    nan: FirstNaN | None = None
    logits: dict[int, torch.Tensor] = field(default_factory=dict)
    """By position, if they were asked for."""


def serve(
    model: Model,
    setup: Setup,
    prompts: Sequence[Sequence[int]],
    max_tokens: int,
    *,
    keep_logits: bool = False,
    progress: Progress | None = None,
) -> tuple[list[Completion], Result]:
    """Decode greedily. Returns what the model said, and what the sanitizer says of those Steps.

    No token stops a request early, so the schedule does not depend on what the model says.
    """
    scenario = build_scenario(setup, model.shape, prompts, max_tokens)
    # A model cannot catch up on rows later: no request dozes, and the worker holds nothing back.
    layout = replace(resolve(scenario), stride=1)
    completions = list(map(Completion, scenario.request_ids, map(list, prompts)))
    runner = _Runner(model, layout, completions, keep_logits)
    with ExitStack() as cleanup:
        feed = Feed(scenario, cleanup)
        inspection = Inspection(scenario, layout, feed, None, progress)
        steps = assemble(scenario, layout, feed.step_us, doze=False).steps(feed.requests())
        inspection.replay(tapped(steps, runner.execute), keep_going=True)
    blank = Result(scenario=scenario.name, status=Status.CLEAN, expected="clean", engine="builtin")
    result = inspection.conclude(blank)
    for completion in completions:
        completion.nan = runner.contagion.first_nan(completion.request, result.findings)
    return completions, result


class _Runner:
    def __init__(
        self, model: Model, layout: Layout, completions: list[Completion], keep_logits: bool
    ) -> None:
        pool_type = ReferencePool if model.device == "cpu" else TritonPool
        self._pool = pool_type(layout, model.shape, model.network.device)
        self._groups = group_layers(model.shape)
        self._network = model.network
        self._completions = completions
        self._keep_logits = keep_logits
        self._worker = Worker(layout, False, lambda op: self._pass.add(op))
        self.contagion = Contagion(model.name, layout.groups, self._groups)

    def execute(self, step: Step) -> None:
        self._pass = ForwardPass(self._pool, self._groups)
        self._worker.execute(step)
        self.contagion.zero(step.zero)
        batch = [
            (self._completions[row.request.index], position)
            for row in self._pass.writes[0]
            for position in range(row.start, row.stop)
        ]
        assert len(batch) == step.tokens
        if not batch:
            return
        tokens = [completion.tokens[position] for completion, position in batch]
        wanted = [
            index
            for index, (completion, position) in enumerate(batch)
            if self._keep_logits or position == len(completion.tokens) - 1
        ]
        predictions = self._pass.run(self._network, tokens, wanted)
        self.contagion.observe(self._pass.writes, self._pass.finite())
        for index, logits in zip(wanted, predictions, strict=True):
            completion, position = batch[index]
            if self._keep_logits:
                completion.logits[position] = logits
            if position == len(completion.tokens) - 1:
                completion.tokens.append(int(logits.argmax()))
