"""Sort a stretch of a run into few launches, keeping the order of all that meets in one page.

Time goes in rounds. In each there is one turn to zero, one to copy, and for each group one to
write and one to read. An action takes the first turn of its kind after those that it depends on.
"""

from collections import defaultdict
from collections.abc import Iterable

from sim.replay.script import Piece, Probe
from sim.trace.ops import Copy

_ZERO, _COPY, _GROUPS = 0, 1, 2

Turn = tuple[int, int]
"""A time, and the `id` of the codecs: rows under other scales need a launch of their own."""


class Schedule:
    def __init__(self, groups: int, blocks: int) -> None:
        self.wipes: dict[int, list[int]] = defaultdict(list)
        self.copies: dict[int, list[Copy]] = defaultdict(list)
        self.stores: list[dict[Turn, list[Piece]]] = [defaultdict(list) for _ in range(groups)]
        self.probes: list[dict[Turn, list[Probe]]] = [defaultdict(list) for _ in range(groups)]
        self._round = _GROUPS + 2 * groups
        self._written = [-1] * blocks
        self._touched = [-1] * blocks
        """The last time at which each block is written or loaded."""

    def wipe(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.wipes[self._write(block, _ZERO)].append(block)

    def copy(self, copy: Copy) -> None:
        time = self._write(copy.destination, _COPY, self._written[copy.source])
        self._touched[copy.source] = max(self._touched[copy.source], time)
        self.copies[time].append(copy)

    def store(self, piece: Piece) -> None:
        time = self._write(piece.block, _GROUPS + 2 * piece.group)
        self.stores[piece.group][time, id(piece.codecs)].append(piece)

    def probe(self, probe: Probe, loaded: list[int], alone: bool = False) -> None:
        """`alone` keeps it from sharing a launch with another read of the same block."""
        group, touched = probe.read.group, self._touched
        after = max(map((touched if alone else self._written).__getitem__, loaded), default=-1)
        time = self._next(_GROUPS + 2 * group + 1, after)
        for block in loaded:
            if touched[block] < time:
                touched[block] = time
        self.probes[group][time, id(probe.read.codecs)].append(probe)

    def _write(self, block: int, turn: int, after: int = -1) -> int:
        time = self._next(turn, max(after, self._touched[block]))
        self._written[block] = self._touched[block] = time
        return time

    def _next(self, turn: int, after: int) -> int:
        return after + 1 + (turn - after - 1) % self._round
