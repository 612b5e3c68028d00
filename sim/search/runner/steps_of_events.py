"""Show an engine's events as Steps, from which a failing run's requests are listed."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace as replace_fields

from sim.engines.step import Row, Step
from sim.sanitizer import Sanitizer
from sim.trace import events
from sim.trace.request import Request


class StepsOfEvents:
    """This watcher shows the arrivals and the rows of each step, as a Step has them."""

    row_by_row = may_ask_later = False

    def __init__(self, watch: Callable[[Step], None]) -> None:
        self._watch = watch
        self._steps: defaultdict[str, Step] = defaultdict(lambda: Step(0))
        self._admitted: set[Request] = set()

    def start(self, start: events.Start, sanitizer: Sanitizer) -> None:
        pass

    def see(self, event: events.Event) -> None:
        if isinstance(event, events.Arrive):
            self._steps[event.pool].arrived.append(event.request)
        elif isinstance(event, events.Admit):
            self._admitted.add(event.request)
        elif isinstance(event, events.Row):
            admitted = event.request in self._admitted
            self._admitted.discard(event.request)
            about = event.drafts, admitted, event.samples, event.accepted
            self._steps[event.pool].rows.append(
                Row(event.request, event.start, event.stop - event.start, *about)
            )
        elif isinstance(event, events.EndStep | events.Crash):
            step = self._steps.pop(event.pool, None) or Step(0)
            in_use = event.blocks_in_use if isinstance(event, events.EndStep) else 0
            self._watch(
                replace_fields(step, index=event.step, pool=event.pool, blocks_in_use=in_use)
            )
