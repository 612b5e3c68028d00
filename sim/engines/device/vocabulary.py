"""Give the tokens of a workload ids that a stand-in model can sample."""

from sim.trace.request import Request

LARGEST = 4096
_RESERVED = 3
"""No true token is 0, which stale buffers hold, or the stop token, or the wrong draft."""


class Vocabulary:
    """Two requests have equal ids exactly as far as they have equal tokens.

    Ids count up within a run of tokens, and wrap around. Where runs branch off from one prefix,
    each begins with another id. A prompt's ids are never sampled, so they may exceed `size`.
    """

    def __init__(self, size: int, first_id: int = 0) -> None:
        """Prompts begin with ids from `size + first_id` on."""
        self.size, self.stop, self.wrong = size, size - 2, size - 1
        self._period, self._first_id = size - _RESERVED, first_id
        self._runs: dict[int, tuple[int, int]] = {}
        """Each run stands under the id of its prefix, with its shift and its first id."""
        self._branches: dict[int, int] = {}
        self.is_ambiguous = False
        """More outputs have branched off from one prefix than there are ids."""

    @staticmethod
    def size_for(requests: int) -> int:
        return min(LARGEST, max(64, 1 << (requests + 2 * _RESERVED).bit_length()))

    def add(self, request: Request) -> None:
        tokens, shift = request.tokens, 0
        for start in tokens.starts[:-1]:
            if (known := self._runs.get(key := tokens.prefix_id(start))) is None:
                prefix = tokens.prefix_id(start - 1) if start else 0
                branch = self._branches[prefix] = self._branches.get(prefix, 0) + 1
                known = shift + branch, 1 + (shift + branch + start) % self._period
                if start >= request.prompt_length:
                    self.is_ambiguous |= branch >= self._period
                elif not start or branch >= self._period:
                    known = known[0], self.size + self._first_id + branch
                self._runs[key] = known
            shift = known[0]

    def spell(self, request: Request, start: int, stop: int) -> list[int]:
        """Return the ids of a request's true tokens at these positions."""
        ids: list[int] = []
        tokens, period = request.tokens, self._period
        for first, end in zip(tokens.starts, tokens.starts[1:], strict=False):
            if first < stop and start < end:
                shift, first_id = self._runs[tokens.prefix_id(first)]
                ids += [first_id] * (first >= start)
                later = range(shift + max(start, first + 1), shift + min(stop, end))
                ids += [1 + number % period for number in later]
        if (
            request.stop_after
            and start <= (last := request.prompt_length + request.stop_after - 1) < stop
        ):
            ids[last - start] = self.stop
        return ids
