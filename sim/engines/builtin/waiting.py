"""The waiting queue, in either policy's order."""

import heapq
from itertools import count

from sim.engines.builtin.sequence import Sequence


def urgency(sequence: Sequence) -> tuple[int, int]:
    """Under the priority policy, lower is served first and preempted last."""
    return sequence.request.priority, sequence.request.index


class WaitingQueue:
    """This is a heap. A request that ends while it waits is skipped when it reaches the top."""

    def __init__(self, by_priority: bool) -> None:
        self._by_priority = by_priority
        self._heap: list[tuple[tuple[int, int], Sequence]] = []
        self._tickets = count(1)
        self.size = 0

    def push(self, sequence: Sequence, front: bool = False) -> None:
        ticket = next(self._tickets)
        place = urgency(sequence) if self._by_priority else (0, -ticket if front else ticket)
        heapq.heappush(self._heap, (place, sequence))
        self.size += 1

    def head(self) -> Sequence:
        while self._heap[0][1].ended:
            heapq.heappop(self._heap)
        return self._heap[0][1]

    def pop(self) -> None:
        heapq.heappop(self._heap)
        self.size -= 1

    def note_ended(self) -> None:
        self.size -= 1
