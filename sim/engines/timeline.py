"""The clock that all nodes and wires of a server share."""

from collections import deque
from collections.abc import Generator, Iterator

import simpy

from sim.engines.model import step_cost_us
from sim.engines.step import Step

Process = Generator[simpy.Event, None, None]


class Timeline:
    """Time is in whole microseconds. Without `step_us`, the cost model sets a step's duration."""

    def __init__(self, step_us: int | None) -> None:
        self.env = simpy.Environment()
        self.step_us = step_us
        self.shortest_step_us = step_us or step_cost_us(0)
        self.decided: deque[Step] = deque()

    def run(self) -> Iterator[Step]:
        """Yield every node's Steps, in order of time."""
        env, decided = self.env, self.decided
        while True:
            try:
                env.step()
            except simpy.core.EmptySchedule:
                return
            except Exception as copy:  # simpy raises a copy, without its attributes or its line.
                original = copy.__cause__ or copy
                raise original from original.__cause__
            if decided:
                yield decided.popleft()
