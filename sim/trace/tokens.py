"""A request's true tokens, held as runs so that no work is done per token."""

from bisect import bisect_right
from collections.abc import Iterable
from hashlib import blake2b

ENDLESS = 1 << 62

Span = tuple[int, int, int]
"""A first position, a count, and a tint for those positions."""


class Tokens:
    """The prompt's runs of consecutive ids, then the output counting up from `out_base`.

    In run `i`, position `p` holds token `p + offsets[i]`. Neighbours with equal offsets are
    merged, so equal prefixes have equal runs however they were written down.
    """

    __slots__ = ("_stems", "offsets", "starts")

    def __init__(self, prompt: Iterable[tuple[int, int]], out_base: int) -> None:
        self.starts: list[int] = []
        self.offsets: list[int] = []
        self._stems: list[int] = []
        position = 0
        for first, count in (*prompt, (out_base, ENDLESS)):
            if count and (not self.offsets or self.offsets[-1] != first - position):
                self.starts.append(position)
                self.offsets.append(first - position)
            position += count
        self.starts.append(ENDLESS)

    def common_prefix(self, other: "Tokens") -> int:
        """How many leading tokens the two have in common."""
        for run, (mine, theirs) in enumerate(zip(self.offsets, other.offsets, strict=False)):
            if mine != theirs:
                return self.starts[run]
            if self.starts[run + 1] != other.starts[run + 1]:
                return min(self.starts[run + 1], other.starts[run + 1])
        return ENDLESS

    def runs(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Positions `start` to `stop`, as runs (first token, count)."""
        runs = []
        run = bisect_right(self.starts, start) - 1
        while start < stop:
            end = min(stop, self.starts[run + 1])
            runs.append((start + self.offsets[run], end - start))
            start, run = end, run + 1
        return runs

    def tinted(self, tint: int, spans: Iterable[Span] = ()) -> "Tokens":
        """Tokens that equal another's only where the tints do too. Spans come in order."""
        runs, position = [], 0
        for start, count, own in (*spans, (ENDLESS, 0, 0)):
            for low, high, shade in ((position, start, 0), (start, start + count, own + 1)):
                above_ids = (shade << 64 | tint) << 64
                runs += [(first + above_ids, length) for first, length in self.runs(low, high)]
            position = start + count
        return Tokens(runs[:-1], out_base=runs[-1][0])

    def prefix_id(self, position: int, salt: int = 0) -> int:
        """One of `prefix_ids`."""
        stems = self._stems or self._hash_runs()
        return (stems[bisect_right(self.starts, position) - 1] ^ salt) + position

    def prefix_ids(self, start: int, stop: int, stride: int = 1, salt: int = 0) -> list[range]:
        """For each position in `range(start, stop, stride)`, an id of the tokens up to it.

        Ids count up within a run, so they come as one range per run. They fit 63 bits if the
        salt fits 62.
        """
        stems = self._stems or self._hash_runs()
        run, ranges = bisect_right(self.starts, start) - 1, []
        while start < stop:
            stem = stems[run] ^ salt
            run += 1
            end = self.starts[run]
            if start < end:
                ranges.append(range(stem + start, stem + (end if end < stop else stop), stride))
                start += len(ranges[-1]) * stride
        return ranges

    def _hash_runs(self) -> list[int]:
        stem = 0
        for start, offset in zip(self.starts, self.offsets, strict=False):
            stem = stable_hash(stem, start, offset)
            self._stems.append(stem)
        return self._stems


def stable_hash(*values: object) -> int:
    """62 well-mixed bits, the same on every machine for numbers, strings and tuples of them."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest()) >> 2
