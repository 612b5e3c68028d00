"""Tell when a request can never finish, so that no run hangs."""

from sim.core.step import Step
from sim.engine.scheduler import Scheduler
from sim.engine.sequence import Sequence
from sim.scenario.schema import Config

FUTILE_ATTEMPTS = 8
"""A retry can start from a longer prefix hit, so one failure proves nothing."""


class Watchdog:
    """Blames the head of the waiting queue if it gets nowhere with the whole pool to itself."""

    def __init__(self, config: Config, scheduler: Scheduler) -> None:
        self._config = config
        self._scheduler = scheduler
        self._was_busy = False
        self._suspect: Sequence | None = None
        self._furthest = (0, 0)
        self._futile = 0

    def hopeless(self, step: Step) -> tuple[Sequence, str] | None:
        """Call after every step."""
        was_busy, self._was_busy = self._was_busy, bool(step.tokens)
        scheduler = self._scheduler
        if step.tokens or scheduler.running.all or not scheduler.waiting.size:
            return None
        head = scheduler.waiting.head()
        if step.preempted:
            return self._count_attempt(head)
        if was_busy and self._config.async_scheduling:
            return None  # The batch just delivered may have freed blocks.
        return head, self._why_not_admitted(head)

    def _count_attempt(self, head: Sequence) -> tuple[Sequence, str] | None:
        reached = head.known, head.furthest
        if head is not self._suspect or reached > self._furthest:
            self._suspect, self._furthest, self._futile = head, reached, 0
        self._futile += 1
        if self._futile < FUTILE_ATTEMPTS:
            return None
        return head, (
            f"alone in the pool's {self._config.num_blocks - 1:,} usable blocks, it was preempted "
            f"{self._futile} times in a row without getting past token {self._furthest[1]:,}"
        )

    def _why_not_admitted(self, head: Sequence) -> str:
        config, blocks = self._config, self._scheduler.blocks
        budget = config.max_num_batched_tokens
        hit = blocks.cache.lookup(head)
        tokens = head.known - hit.length
        demand = blocks.admission_demand(head, min(tokens, budget), hit)
        if demand > blocks.pool.num_free:
            return (
                f"its {head.known:,} tokens need {demand:,} blocks, and the idle pool has "
                f"{blocks.pool.num_free:,} (block 0 is the null block)"
            )
        if tokens == 1:
            return (
                f"its one new token is padded with {config.max_drafts} drafts, which a batch of "
                f"{budget:,} tokens in {blocks.pool.num_free:,} blocks cannot hold"
            )
        return (
            f"chunked_prefill is off, and its {tokens:,} tokens exceed "
            f"max_num_batched_tokens = {budget:,}"
        )
