"""The first steps of a run are kept, so that most pages need not run the engine again."""

from msgspec.structs import replace

from sim.sanitizer import Sanitizer
from sim.search.runner import Watcher
from sim.trace.events import Copy, DecodeRun, EndStep, Event, Garbage, Start, TableEdit, Work, Zero

EVENTS_KEPT = 10_000
"""An event with many blocks counts as several."""
SMALL_POOL = 1 << 14
"""The kept steps use no block beyond this, so their replay costs the same on a pool of any size."""


class Opening:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._events: list[tuple[Event, Event | None]] = []
        """Each event comes with what it does to the small pool, if it does anything."""
        self._room = EVENTS_KEPT
        self.steps, self.last_step = 0, -1
        """So many steps are kept whole, and this is the highest of them."""

    def keep(self, event: Event) -> bool:
        """Keep the next event if that is possible, and say whether it was."""
        if isinstance(event, DecodeRun):  # The steps so far lack its rows.
            self.steps, self.last_step = 0, -1
            return False
        applied = event if isinstance(event, TableEdit | Work) else None
        if isinstance(event, Garbage | Zero):  # At start-up, these cover the whole pool.
            applied = replace(event, blocks=tuple(filter(SMALL_POOL.__gt__, event.blocks)))
        blocks = getattr(applied or event, "blocks", None) or ()
        blocks = event.sources + event.destinations if isinstance(event, Copy) else blocks
        self._room -= 1 + len(blocks) // 16
        if self._room < 0 or (applied and max(blocks, default=0) >= SMALL_POOL):
            return False
        self._events.append((event, applied))
        if isinstance(event, EndStep):
            self.steps, self.last_step = self.steps + 1, max(self.last_step, event.step)
        return True

    def replay(self, watcher: Watcher) -> None:
        start = self._start
        pools = (replace(pool, num_blocks=min(pool.num_blocks, SMALL_POOL)) for pool in start.pools)
        sanitizer = Sanitizer(Start(0, start.pool, tuple(pools)))
        watcher.start(start, sanitizer)
        for event, applied in self._events:
            if applied:
                sanitizer.apply(applied)
            watcher.see(event)
