"""The order between channels: what a transfer waits for, and what the scheduler has heard end."""

from collections.abc import Callable

from sim.engines.layout import Layout
from sim.trace.ops import DEVICE, SCHEDULER, Mark, Op, Transfer


class Channels:
    def __init__(self, layout: Layout, overlapping: bool, send: Callable[[Op], None]) -> None:
        self._waits_for_compute = layout.policies.load_order
        self._overlapping, self._send = overlapping, send
        self._in_flight: Mark | None = None

    def hear(self, ended: list[Transfer], now: int) -> None:
        if ended:
            self._send(Mark(now, channel=SCHEDULER, waits_for=tuple(ended)))

    def issue(self, transfers: list[Transfer], now: int) -> None:
        """After the step's zeroing is queued, and before its rows are."""
        queued = Mark(now)
        self._send(queued)
        for transfer in transfers:
            is_load = transfer.destination_pool == DEVICE
            if is_load and self._waits_for_compute(transfer.channel.split()[0]):
                transfer.waits_for = (queued,)
            self._send(transfer)

    def drain(self, now: int) -> None:
        """The scheduler waits for all that compute has queued."""
        self._send(end := Mark(now))
        self._send(Mark(now, channel=SCHEDULER, waits_for=(end,)))

    def end_step(self, now: int) -> None:
        """With steps in flight, the scheduler now waits only for the one before."""
        done: Mark | None
        done = end = Mark(now)
        self._send(end)
        if self._overlapping:
            done, self._in_flight = self._in_flight, end
        if done:
            self._send(Mark(now, channel=SCHEDULER, waits_for=(done,)))
