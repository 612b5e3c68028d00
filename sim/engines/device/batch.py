"""A batch says which request and position each of the model's input tokens stands for."""

from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sim.engines.device.tags import Tags
from sim.trace.request import PADDED_ROW, Request


class Span(NamedTuple):
    """The tokens from number `first` on are a request's positions `start` to `stop`."""

    request: Request
    first: int
    start: int
    stop: int
    rejected_from: int

    @property
    def end(self) -> int:
        """Return the number of the token that follows them."""
        return self.first + self.stop - self.start

    def cut(self, first: int, end: int) -> "Span":
        start, stop = self.start + first - self.first, self.start + end - self.first
        return Span(self.request, first, start, stop, min(max(self.rejected_from, start), stop))


class Batch:
    def __init__(self, rows: list[Span], size: int, tags: Tags) -> None:
        """The rows lie side by side from token 0 on, and the rest of `size` is padding."""
        self.rows = rows
        self.tokens = rows[-1].end if rows else 0
        padding = [Span(PADDED_ROW, token, 0, 1, 1) for token in range(self.tokens, size)]
        self._spans = rows + padding
        self._firsts = [span.first for span in self._spans]
        firsts = [
            tags.add(one.request, one.start, one.stop, one.rejected_from) for one in self._spans
        ]
        first = firsts[0] if firsts else 0
        self.tags = np.arange(first, first + max(size, self.tokens), dtype=np.uint32)

    def spans(self, first: int, end: int) -> Iterator[Span]:
        """Yield the rows, or the parts of rows, that tokens `first` to `end` belong to."""
        end = min(end, len(self.tags))
        place = bisect_right(self._firsts, first) - 1
        while 0 <= first < end:
            span = self._spans[place]
            last = min(end, span.end)
            yield span if (first, last) == (span.first, span.end) else span.cut(first, last)
            first, place = last, place + 1
