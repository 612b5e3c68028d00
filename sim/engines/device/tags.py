"""The stand-in kernels store a tag where real ones store a token's keys and values.

Every token that is computed gets a tag of its own, so bytes tell their origin wherever they go.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sim.trace.events import Content
from sim.trace.request import Request

ZEROS, JUNK = 0, -1
"""A slot without a tag holds one of these."""


class Computed(NamedTuple):
    request: Request
    position: int
    rejected: bool


class Tags:
    def __init__(self, first: int = 1) -> None:
        """Lower tags than `first` are junk, as those that an earlier run left in host memory."""
        self._first = self.next = first
        self._requests: list[Request] = []
        self._firsts, self._starts, self._rejected_from = array("q"), array("q"), array("q")

    def add(self, request: Request, start: int, stop: int, rejected_from: int) -> int:
        """Return the tag of a row's first token. Those of the others count up from it."""
        first = self.next
        self.next += stop - start
        self._requests.append(request)
        self._firsts.append(first)
        self._starts.append(start)
        self._rejected_from.append(rejected_from)
        return first

    def find(self, tag: int) -> Computed | None:
        if not self._first <= tag < self.next:
            return None
        row = bisect_right(self._firsts, tag) - 1
        position = self._starts[row] + tag - self._firsts[row]
        return Computed(self._requests[row], position, position >= self._rejected_from[row])

    def contents(self, slots: Sequence[int]) -> Iterator[Content]:
        """Describe a page by runs of slots that hold one request's positions in order."""
        found = [self.find(tag) for tag in slots]
        first = 0
        for slot in range(1, len(slots) + 1):
            head = found[first]
            due = head and head._replace(position=head.position + slot - first)
            if slot < len(slots) and found[slot] == due and bool(slots[slot]) == bool(slots[first]):
                continue
            if slots[first] != ZEROS:
                yield Content(first, slot - first, *head) if head else Content(first, slot - first)
            first = slot
