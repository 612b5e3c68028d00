"""ShareGPT's JSON has `conversations`, or `messages` that end with an answer.

Every answer is a request, whose prompt is all that came before, with the conversation's `system`
and `tools`. It arrives 5 s after the answer before it ends. Arrivals do not wait for the run, so
that end is estimated at one `step_ms`, or 25 ms, for each output token. Two texts share a prefix in
whole pieces of 64 tokens, or in whole messages.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import count

from sim.config.limits import MAX_TOKENS
from sim.workload.arrival import Arrival
from sim.workload.reading import Entry, Reading, first_token_of
from sim.workload.turns import length_of, media_of, preamble_of, read_messages

PAUSE_US = 5_000_000
"""This is the time between the end of an answer and the next question."""


class ShareGpt:
    """Each answer is a request, whose prompt is all that was said before it."""

    def __init__(self, field: str, reading: Reading) -> None:
        self._field = field
        self._reading = reading
        self._waiting: list[tuple[int, int, Arrival]] = []
        self._order = count()

    def rows(self, entry: Entry) -> Iterator[Arrival]:
        """Later turns wait for their time, so rows leave in order and a limit ends the reading."""
        reading = self._reading
        messages = read_messages(self._field, entry.get(self._field), reading)
        if not messages or not messages[-1][0]:
            unwritten = reading.workload.output_length or 0
            messages.append((True, [(first_token_of(str(next(self._order))), unwritten)]))
        start = time = reading.invented_time()
        history = preamble_of(entry, reading) + media_of(entry, reading)
        length = length_of(history)
        for is_answer, runs in messages:
            tokens = length_of(runs)
            if is_answer:
                shared = tuple(history) if length < MAX_TOKENS else ()
                row = Arrival(time, length, tokens, shared, output_base=runs[0][0] if runs else 0)
                heapq.heappush(self._waiting, (time, next(self._order), row))
                time += tokens * reading.step_us + PAUSE_US
            history += runs
            length += tokens
        return self.due(start)

    def due(self, now: float = math.inf) -> Iterator[Arrival]:
        """Yield the waiting rows that arrive by `now`."""
        while self._waiting and self._waiting[0][0] <= now:
            yield heapq.heappop(self._waiting)[2]
