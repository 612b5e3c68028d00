"""How the output of a read stands to the truth."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import torch

from sim.replay.script import Probe

TOLERANCE = 2e-4
"""Of an output row's RMS. Both sides start from the same rounded K and V, so only fp32's error
remains, about 2e-6. One wrong slot in 100,000 moves an output by about 5e-3."""


class Outcome(NamedTuple):
    outputs: int = 0
    nonfinite: int = 0
    wrong: int = 0
    """Finite, but outside the tolerance."""
    refusal: str | None = None
    masked: bool = False
    """The kernel that ran loads no slot that it does not need, whatever the scenario says."""
    error: float = float("nan")
    """For one layer's slice: against unrounded keys and values, as a share of the output's RMS."""

    @property
    def right(self) -> bool:
        return not (self.nonfinite or self.wrong or self.refusal)


class Ledger:
    """Any number of outcomes in bounded memory: of those that a verdict treats alike, one."""

    def __init__(self) -> None:
        self._earliest: dict[object, tuple[Probe, Outcome]] = {}
        self._counts: Counter[object] = Counter()

    def note(self, probe: Probe, outcome: Outcome) -> None:
        read, sort = probe.read, None
        if probe.predicted or not outcome.right:
            symptoms = bool(outcome.nonfinite), bool(outcome.wrong), bool(outcome.refusal)
            sort = probe.pool, read.group, probe.predicted, symptoms, outcome.masked, probe.excuse
        self._counts[sort] += 1
        if sort not in self._earliest or read.step < self._earliest[sort][0].read.step:
            self._earliest[sort] = probe, outcome

    def entries(self) -> Iterator[tuple[Probe, Outcome, int]]:
        """Earliest first, each with the number of reads that it stands for."""
        for sort in sorted(self._earliest, key=lambda sort: self._earliest[sort][0].read.step):
            yield *self._earliest[sort], self._counts[sort]


def misses(got: torch.Tensor, due: torch.Tensor) -> torch.Tensor:
    """[entry, 2]: for each entry of the first dimension, its non-finite and its wrong outputs."""
    allowed = TOLERANCE * due.square().mean(dim=-1, keepdim=True).sqrt()
    finite = got.isfinite()
    wrong = ~((got - due).abs() <= allowed) & finite  # No output matches a truth that is NaN.
    return torch.stack([(~finite).flatten(1).sum(dim=1), wrong.flatten(1).sum(dim=1)], dim=1)
