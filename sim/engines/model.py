"""The stand-in for the model: how long a step takes, and what becomes of drafts."""

from itertools import cycle

from sim.config.schema import Scenario, Speculative
from sim.engines.step import Row
from sim.trace.request import Request
from sim.trace.tokens import stable_hash

STEP_BASE_US = 8000
TOKEN_US = 50


def step_cost_us(tokens: int) -> int:
    """A step has a fixed cost for reading the weights, and a cost for each token."""
    return STEP_BASE_US + TOKEN_US * tokens


class Drafter:
    """It follows the scenario's patterns, or else draws from its seed.

    A draw depends on the request and the step alone, so a fix does not reshuffle the others.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._speculative = scenario.config.speculative or Speculative(k=0)
        self._acceptance = scenario.workload.acceptance
        self._seed = scenario.seed
        self._scripts = {
            index: cycle(spec.accept) for index, spec in enumerate(scenario.requests) if spec.accept
        }

    def proposed(self, row: Row, step: int) -> int:
        pattern, most = self._speculative.propose, self._speculative.k
        return min(most, pattern[(step + row.request.index) % len(pattern)]) if pattern else most

    def has_own_script(self, request: Request) -> bool:
        return request.index in self._scripts

    def has_script(self, request: Request) -> bool:
        """Tell whether the scenario states what this request accepts, so that nothing is drawn."""
        return request.index in self._scripts or bool(self._speculative.accept)

    def accepted(self, row: Row, step: int) -> int:
        if row.admitted or not row.drafts:
            return 0
        if script := self._scripts.get(row.request.index):
            return min(row.drafts, next(script))
        return self.draw(row.request, row.drafts, step)

    def draw(self, request: Request, drafts: int, step: int) -> int:
        """Return how many drafts a request without a script of its own keeps in this step."""
        if pattern := self._speculative.accept:
            return min(drafts, pattern[(step + request.index) % len(pattern)])
        draw = (stable_hash(self._seed, request.index, step) >> 10) / (1 << 52)
        accepted, chance = 0, self._acceptance
        while accepted < drafts and draw < chance:
            accepted += 1
            chance *= self._acceptance
        return accepted
