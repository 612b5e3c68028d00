"""Tell when a request can never finish, so that no run hangs."""

from sim.core.request import Request
from sim.core.step import Step
from sim.engine.core import Core
from sim.scenario.schema import Config

FUTILE_ATTEMPTS = 8
"""A retry can start from a longer prefix hit, so one failure proves nothing."""


class Watchdog:
    """Blames the oldest request if it gets nowhere with the whole pool to itself."""

    def __init__(self, config: Config, core: Core) -> None:
        self._config = config
        self._core = core
        self._was_busy = False
        self._suspect: Request | None = None
        self._progress = (0, 0)
        self._futile = 0

    def hopeless(self, step: Step) -> tuple[Request, str] | None:
        """Call after every step. Returns the request and the reason."""
        was_busy, self._was_busy = self._was_busy, bool(step.tokens)
        if step.tokens or not self._core.live_requests():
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
        return request, (
            f"alone in the pool's {self._config.num_blocks - 1:,} usable blocks, it was preempted "
            f"{self._futile} times in a row without getting past token {progress[1]:,}"
        )
