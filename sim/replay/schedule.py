"""A schedule sorts actions into few launches, and keeps the order of all that meets in one page.

Time goes in rounds. A round has one turn to zero, one to copy, and for each group one to write and
one to read. An action takes the first turn of its kind after those that it depends on.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

from sim.replay.script import Piece, Probe

_ZERO, _COPY, _GROUPS = 0, 1, 2

Turn = tuple[int, ...]
"""It begins with a time. The rest tells apart what cannot share a launch, such as other codecs."""


class Schedule:
    def __init__(self, groups: int) -> None:
        self.wipes: dict[int, list[int]] = defaultdict(list)
        self.copies: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self.stores: dict[int, dict[Turn, list[Piece]]] = defaultdict(partial(defaultdict, list))
        self.probes: dict[tuple[int, int], dict[Turn, list[Probe]]]
        self.probes = defaultdict(partial(defaultdict, list))
        """They are filed by group and window."""
        self._round = _GROUPS + 2 * groups
        self._written: dict[int, int] = defaultdict(lambda: -1)
        self._touched: dict[int, int] = defaultdict(lambda: -1)
        """It has the last time at which each block is written or loaded."""

    def wipe(self, blocks: Iterable[int]) -> None:
        for block in blocks:
            self.wipes[self._write(block, _ZERO)].append(block)

    def copy(self, source: int, destination: int) -> None:
        time = self._write(destination, _COPY, self._written[source])
        self._touched[source] = max(self._touched[source], time)
        self.copies[time].append((source, destination))

    def store(self, piece: Piece) -> None:
        time = self._write(piece.block, _GROUPS + 2 * piece.group)
        self.stores[piece.group][time, id(piece.codecs)].append(piece)

    def probe(self, probe: Probe, loaded: Sequence[int], alone: bool) -> None:
        """`alone` keeps it from sharing a launch with another read of the same block."""
        read, touched = probe.read, self._touched
        after = max(map((touched if alone else self._written).__getitem__, loaded), default=-1)
        time = self._next(_GROUPS + 2 * read.group + 1, after)
        for block in loaded:
            if touched[block] < time:
                touched[block] = time
        turn = time, id(read.codecs), read.tile, read.unit
        self.probes[read.group, probe.window][turn].append(probe)

    def _write(self, block: int, turn: int, after: int = -1) -> int:
        time = self._next(turn, max(after, self._touched[block]))
        self._written[block] = self._touched[block] = time
        return time

    def _next(self, turn: int, after: int) -> int:
        return after + 1 + (turn - after - 1) % self._round
