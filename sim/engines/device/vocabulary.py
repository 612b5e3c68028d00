"""Give the tokens of a workload ids that a stand-in model can sample."""

from itertools import pairwise

from sim.trace.request import Request

LARGEST = 4096
_RESERVED = 3
"""No true token is 0, which stale buffers hold, or the stop token, or the wrong draft."""


class Vocabulary:
    """Two requests have equal ids exactly as far as they have equal tokens.

    An id is its token, wrapped around, so a key that leaves out the prefix collides. But where runs
    branch off from one prefix, each begins with another id. A prompt's ids are never sampled, so
    they may exceed `size`.
    """

    def __init__(self, size: int, first_id: int = 0) -> None:
        """Prompts begin with ids from `size + first_id` on."""
        self.size, self.stop, self.wrong = size, size - 2, size - 1
        self._period, self._first_id = size - _RESERVED, first_id
        self._runs: dict[int, int] = {}
        """Each run has its first id, under the id of its prefix."""
        self._branches: dict[int, set[int]] = {}
        """Each prefix has the ids that follow it."""
        self.is_ambiguous = False
        """More outputs have branched off from one prefix than there are ids."""

    @staticmethod
    def size_for(requests: int) -> int:
        return min(LARGEST, max(64, 1 << (requests + 2 * _RESERVED).bit_length()))

    def add(self, request: Request) -> None:
        tokens, period = request.tokens, self._period
        for run, (start, offset) in enumerate(zip(tokens.starts, tokens.offsets, strict=False)):
            if (key := tokens.prefix_id(start)) in self._runs:
                continue
            prefix = tokens.prefix_id(start - 1) if start else 0
            going_on = 1 + (tokens.offsets[run - 1] + start) % period
            taken = self._branches.setdefault(prefix, {going_on} if start else set())
            ids = (1 + (offset + start + more) % period for more in range(period))
            first_id = next((one for one in ids if one not in taken), 0) if start else 0
            if not first_id:
                is_sampled = start >= request.prompt_length
                first_id = 1 if is_sampled else self.size + self._first_id + len(taken)
                self.is_ambiguous |= is_sampled
            taken.add(first_id)
            self._runs[key] = first_id

    def spell(self, request: Request, start: int, stop: int) -> list[int]:
        """Return the ids of a request's true tokens at these positions."""
        ids: list[int] = []
        tokens, period = request.tokens, self._period
        for (first, end), shift in zip(pairwise(tokens.starts), tokens.offsets, strict=True):
            if first < stop and start < end:
                ids += [self._runs[tokens.prefix_id(first)]] * (first >= start)
                later = range(shift + max(start, first + 1), shift + min(stop, end))
                ids += [1 + number % period for number in later]
        if (
            request.stop_after
            and start <= (last := request.prompt_length + request.stop_after - 1) < stop
        ):
            ids[last - start] = self.stop
        return ids
