"""The stand-in for the model: how long a step takes, and what becomes of drafts."""

from bisect import bisect_right
from collections.abc import Iterator
from hashlib import blake2b
from itertools import accumulate, count, cycle
from operator import mul

from sim.config.schema import Scenario, Speculative
from sim.engines.step import Row
from sim.trace.request import Request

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
        chances = accumulate([scenario.workload.acceptance] * self._speculative.k, mul)
        self._bounds = sorted(chance * 2**52 for chance in chances)
        """A draw of 52 bits keeps one draft for each of these that it stays below."""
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
        return min(row.drafts, next(self.draws(row.request, step)))

    def draws(self, request: Request, first_step: int) -> Iterator[int]:
        """Yield how many of all its drafts a request without a script keeps, step after step."""
        bounds, most = self._bounds, self._speculative.k
        if pattern := self._speculative.accept:
            for turn in count(first_step + request.index):
                yield min(most, pattern[turn % len(pattern)])
        text = b"(%d, %d, %%d)" % (self._seed, request.index)
        for step in count(first_step):
            draw = int.from_bytes(blake2b(text % step, digest_size=8).digest()) >> 12
            yield most - bisect_right(bounds, draw)
