"""The ledger keeps any number of outcomes in bounded memory."""

from collections import Counter
from collections.abc import Iterator

from sim.replay.outcome import Outcome
from sim.replay.script import Probe


class Ledger:
    """Of the outcomes that a verdict treats alike, it keeps the earliest and a count."""

    def __init__(self) -> None:
        self._earliest: dict[object, tuple[Probe, Outcome]] = {}
        self._counts: Counter[object] = Counter()

    def note(self, probe: Probe, outcome: Outcome) -> None:
        read, sort = probe.read, None
        if probe.predicted or not outcome.right:
            symptoms = bool(outcome.nonfinite), bool(outcome.wrong), bool(outcome.refusal)
            sort = read.pool, read.group, probe.predicted, symptoms, outcome.masked, probe.harmless
        self._counts[sort] += 1
        if sort not in self._earliest or read.step < self._earliest[sort][0].read.step:
            self._earliest[sort] = probe, outcome

    def entries(self) -> Iterator[tuple[Probe, Outcome, int]]:
        """Yield the outcomes in the order of their steps, with how many reads each stands for."""
        for sort in sorted(self._earliest, key=lambda sort: self._earliest[sort][0].read.step):
            yield *self._earliest[sort], self._counts[sort]
