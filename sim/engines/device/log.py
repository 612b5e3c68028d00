"""All the GPUs and nodes of a run write their events into one log."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sim.engines.device.tags import Tags
from sim.trace.events import Event


@dataclass
class Log:
    step: int = 0
    events: list[Event] = field(default_factory=list)
    tags: Tags = field(default_factory=Tags)
    is_concurrent: bool = False
    """Only a run with a connector tells of the order between streams."""
    latency: Callable[[], int] = lambda: 0
    """It draws the number of steps after which a transfer lands."""
    checkpoints: int = 0
    """So many times has a prefill stored a state that is not its last."""
    streams: int = 0
    markers: int = 0
    """These two count the names that have been given out."""

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events
