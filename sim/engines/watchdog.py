"""Tell when a request can never finish, so that no run hangs."""

from sim.config.schema import Config
from sim.engines.core import Steppable
from sim.engines.step import Step
from sim.trace.request import Request

FUTILE_ATTEMPTS = 8
"""A retry can start from a longer prefix hit, so one failure proves nothing."""
FUTILE_ROUNDS = 64
"""So many steps may preempt while no request gets further than it has been."""


class Watchdog:
    """It blames the oldest request if it gets nowhere with the whole pool to itself."""

    def __init__(self, config: Config, core: Steppable) -> None:
        self._config = config
        self._core = core
        self._was_busy = False
        self._suspect: Request | None = None
        self._progress = (0, 0)
        self._futile = 0
        self._rounds = 0
        self._reached: dict[Request, int] = {}

    def hopeless(self, step: Step) -> tuple[Request, str] | None:
        """Call it after every step. It returns the request and the reason."""
        was_busy, self._was_busy = self._was_busy, bool(step.tokens)
        if (step.preempted or self._reached) and (livelock := self._livelock(step)):
            return livelock
        if step.tokens or not self._core.live_requests() or self._core.waits_for_others():
            return None
        request, running, progress = self._core.oldest()
        if not running and not step.preempted:
            # Under async scheduling, the batch just delivered may have freed blocks.
            settled = not (was_busy and self._config.async_scheduling)
            return (request, self._core.why_not_admitted(request)) if settled else None
        if request is not self._suspect or progress > self._progress:
            self._suspect, self._progress, self._futile = request, progress, 0
        if running and was_busy:
            return None
        self._futile += 1
        if self._futile < FUTILE_ATTEMPTS:
            return None
        if running:
            return request, f"it is running, but {self._futile} steps in a row scheduled nothing"
        company = "alone" if len(step.preempted) == 1 else "with all the others"
        return request, (
            f"{company} in the pool's {self._config.num_blocks - 1:,} usable blocks, it was "
            f"preempted {self._futile} times in a row without getting past token {progress[1]:,}"
        )

    def _livelock(self, step: Step) -> tuple[Request, str] | None:
        """Work is done in every step, and thrown away."""
        decodes_unseen = step.tokens > sum(row.tokens for row in step.rows)
        if step.emitted or step.finished or decodes_unseen:
            self._reached, self._rounds = {}, 0
            return None
        for row in step.rows:
            if row.computed + row.tokens > self._reached.get(row.request, 0):
                self._reached[row.request], self._rounds = row.computed + row.tokens, 0
        for victim in step.preempted:
            self._reached.setdefault(victim, 0)
        self._rounds += bool(step.preempted)
        if self._rounds < FUTILE_ROUNDS:
            return None
        self._rounds = 0
        return step.preempted[-1], (
            f"{FUTILE_ROUNDS} steps have preempted it or others, and in all that time no request "
            "got further than it had been"
        )
