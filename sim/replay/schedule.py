"""A schedule sorts actions into few launches, and keeps the order of all that meets in one page.

Time goes in rounds. A round has one turn to wipe, one to copy, and for each group one to write and
one to read. An action takes the first turn of its kind after those that it depends on.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sim.caches.groups import NULL_BLOCK, Mamba, Ring
from sim.replay.script import Action, Piece, Probe, Script, Wipe, query_runs
from sim.replay.shapes import Shape, Shapes
from sim.trace.events import Copy
from sim.trace.slots import copied, loaded_blocks

_WIPE, _COPY, _GROUPS = 0, 1, 2
_LAUNCH_TILES = {Piece: 2, Wipe: 1, Copy: 1, Probe: 0}


class Schedule:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._round = _GROUPS + 2 * max(map(len, shapes.values()))
        self._batches: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        """A key has a time and a pool, and then what else one launch cannot have two of."""
        self._written = {pool: defaultdict[int, int](lambda: -1) for pool in shapes}
        self._touched = {pool: defaultdict[int, int](lambda: -1) for pool in shapes}
        """It has the last time at which each block is written or loaded."""

    def add(self, action: Action) -> None:
        pool, alike = action.pool, tuple[object, ...]()
        if isinstance(action, Wipe):
            time = self._book(_WIPE, pool, [action.block], pool, ())
            alike = action.low, action.high, action.junk
        elif isinstance(action, Piece):
            time = self._book(_GROUPS + 2 * action.group, pool, [action.block], pool, ())
            alike = action.codecs[:1]
        elif isinstance(action, Copy):
            stored = self._blocks(action, pool, action.destinations)
            loaded = self._blocks(action, action.source_pool, action.sources)
            time = self._book(_COPY, pool, stored, action.source_pool, loaded)
            alike = action.source_pool, action.group, action.unit
        else:
            read, group = action.read, self._shapes[pool][action.read.group].group
            loaded = loaded_blocks(read, group) or (NULL_BLOCK,)
            alone = loaded if isinstance(group, Ring) else ()  # A launch takes a ring only once.
            time = self._book(_GROUPS + 2 * read.group + 1, pool, alone, pool, loaded)
            alike = read.codecs[:1], read.tile, read.unit, action.window
        self._batches[time, pool, alike].append(action)

    def batches(self) -> list[list[Any]]:
        """Return the actions of each launch in turn. Those of one launch have the same type."""
        return [self._batches[key] for key in sorted(self._batches, key=lambda key: key[0])]

    def _blocks(self, copy: Copy, pool: str, pages: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(run.block for run in copied(copy, self._shapes[pool][copy.group].group, pages))

    def _book(
        self, turn: int, pool: str, stored: Sequence[int], source: str, loaded: Sequence[int]
    ) -> int:
        """Return the time of an action that stores blocks of `pool`, and loads some of `source`."""
        times = *map(self._touched[pool].__getitem__, stored), -1
        after = max((*times, *map(self._written[source].__getitem__, loaded)))
        time = after + 1 + (turn - after - 1) % self._round
        touched = self._touched[source]
        for block in loaded:
            touched[block] = max(touched[block], time)
        for block in stored:
            self._written[pool][block] = self._touched[pool][block] = time
        return time


def cost_of(script: Script, shapes: Shapes) -> float:
    """Estimate it in the interpreter's tiles. A clock would make results differ by machine."""
    schedule = Schedule(shapes)
    for action in script:
        schedule.add(action)
    launches = sum(_LAUNCH_TILES[type(batch[0])] for batch in schedule.batches())
    return launches + sum(_tiles(action, shapes[action.pool]) for action in script)


def _tiles(action: Action, shapes: Sequence[Shape]) -> float:
    if isinstance(action, Wipe):
        return shapes[0].stride / (1 << 18)
    shape = shapes[action.read.group if isinstance(action, Probe) else action.group]
    elements, is_state = shape.slot_elements, isinstance(shape.group, Mamba)
    if isinstance(action, Copy):
        return len(action.sources) * (action.unit or shape.group.page_slots) * elements / (1 << 16)
    if isinstance(action, Piece) or is_state:
        tokens = action.stop - action.start if isinstance(action, Piece) else 1
        return is_state + tokens * elements / 50_000
    read, group = action.read, shape.windowed(action.window).group
    if isinstance(group, Ring):
        return (1 + group.compress_ratio) * (2 + (read.stop - read.start) * elements / 10**6)
    tiles = 0.0
    for run in query_runs(read, group):
        keys, queries = len(group.needed(run.start, run.stop)), run.stop - run.start
        tiles += 3 * shape.kv_heads + keys * elements * (1 + queries / 32) / 40_000
    return tiles
