"""This module chooses token ids for vLLM, which from 0.35 on keeps them in 32 bits."""

from sim.trace.request import Request

SIZE = 1 << 31
_HALF = SIZE // 2
_SPREAD = (1 << 24) + 1  # Odd, so multiplying by it keeps different numbers different.


class Vocabulary:
    """Ids below 2**30 stay as they are. Larger ones, such as a request's own, are renumbered.

    At any one position, two requests then have the same id exactly if they have the same token.
    That takes one entry for each run, not for each token.
    """

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}

    def spell(self, request: Request, start: int, stop: int) -> list[int]:
        ids: list[int] = []
        for first, count in request.tokens.runs(start, stop):
            small = range(first, min(first + count, _HALF))
            ids += small
            if len(small) < count:
                base = self._numbers.setdefault(first - start, len(self._numbers)) * _SPREAD + start
                ids += [_HALF + token % _HALF for token in range(base + len(small), base + count)]
            start += count
        return ids

    def stop_ids(self, request: Request) -> list[int]:
        """The stop token's own id, unless that also comes earlier in the output."""
        if not request.stop_after or request.stop_after > request.max_tokens:
            return []
        start = request.prompt_length
        *earlier, last = self.spell(request, start, start + request.stop_after)
        taken = set(earlier)
        while last in taken:
            last = (last + 1) % SIZE
        return [last]
