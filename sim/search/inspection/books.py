"""Hold an engine's free queue to its block tables, step by step."""

from collections.abc import Container

from sim.config.schema import Scenario
from sim.engines.step import Step
from sim.findings import Finding
from sim.sanitizer.census import check_free_count, freed_under_a_row, take_census
from sim.sanitizer.sanitizer import Sanitizer
from sim.trace.ops import DEVICE


class Books:
    """An engine may hold a block back until the last batch that can touch it has ended."""

    def __init__(self, scenario: Scenario) -> None:
        self._config = scenario.config
        self._has_transfers = scenario.transfer is not None
        self._copied: set[int] = set()
        """These blocks take part in a copy whose batch has not ended."""
        self._are_wrong = False

    def in_flight(self, step: Step) -> bool:
        return self._config.async_scheduling and step.tokens > 0

    def check(self, step: Step, sanitizer: Sanitizer) -> Finding | None:
        """Call this after every step. Books that are wrong stay wrong, so it reports once."""
        if step.copies or self._copied:
            # The copies of a step without a batch run with the next one.
            waiting = self._copied if not step.tokens else set()
            self._copied = waiting | {block for pair in step.copies for block in pair}
        if self._are_wrong or (step.free_queue is None and step.num_free is None):
            return None
        ownership, held_back = sanitizer.ownership, self._held_back(step, sanitizer)
        if step.free_queue is None:
            finding = check_free_count(ownership, step.index, step.num_free or 0, held_back)
        else:
            finding = take_census(ownership, step.index, step.free_queue, held_back)
            promised = self._config.defer_block_free and step.pool == DEVICE
            if not finding and promised and self.in_flight(step) and step.finished:
                shadow = sanitizer.shadow
                finding = freed_under_a_row(ownership, shadow, step.index, step.free_queue)
        self._are_wrong = finding is not None
        return finding

    def _held_back(self, step: Step, sanitizer: Sanitizer) -> Container[int]:
        freed = sanitizer.ownership.freed
        if self._has_transfers:  # A transfer may hold any block, for as long as it takes.
            busy = self.in_flight(step) or any(sanitizer.ownership.holdings)
            return range(len(freed) if busy else 0)
        if not self.in_flight(step):
            return self._copied
        recent = {block for block, op in enumerate(freed) if op and op.step == step.index}
        return recent | self._copied
