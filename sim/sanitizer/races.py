"""The invariant of order: of two accesses to a page, one a write, one must wait for the other.

It never looks at timing. An access is pending from its issue until the scheduler has waited for it.
"""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK, Group
from sim.sanitizer.reads import first_needed
from sim.trace.ops import (
    COMPUTE,
    PADDING,
    SCHEDULER,
    Copy,
    Mark,
    Op,
    Read,
    StateRead,
    StateWrite,
    TableEdit,
    Transfer,
    Write,
    Zero,
)

Clock = dict[str, int]
"""For each channel, the number of its last Op that is known to have ended."""


class Touch(NamedTuple):
    op: Op
    channel: str
    number: int
    pool: str
    blocks: list[int]
    writes: bool


class Race(NamedTuple):
    earlier: Touch
    later: Touch
    block: int


class RaceChecker:
    """Transfers are few, so theirs are the touches that are indexed by block."""

    def __init__(self, pools: Mapping[str, Sequence[Group]]) -> None:
        self._pools = pools
        self._count = 0
        self._clocks: dict[str, Clock] = defaultdict(dict)
        self._stamps: dict[Op, Clock] = {}
        """What an Op that may be waited for follows, itself included."""
        self._awaitable: dict[str, deque[tuple[int, Op]]] = defaultdict(deque)
        self._pending: dict[str, deque[Touch]] = defaultdict(deque)
        self._moving: dict[str, dict[int, list[Touch]]] = {pool: {} for pool in pools}

    def apply(self, pool: str, op: Op) -> Race | None:
        if isinstance(op, TableEdit):
            return None
        if op.channel == SCHEDULER:
            self._retire(self._followed(op, {}))
            return None
        self._count += 1
        channel = _compute(pool) if op.channel == COMPUTE else op.channel
        clock = self._followed(op, self._clocks[channel])
        clock[channel] = self._count
        if isinstance(op, Mark | Transfer):
            self._stamps[op] = dict(clock)
            self._awaitable[channel].append((self._count, op))
        race = None
        for where, blocks, writes in self._footprint(pool, op):
            touch = Touch(op, channel, self._count, where, blocks, writes)
            race = race or self._first_conflict(touch, clock)
            self._pending[channel].append(touch)
            for block in blocks if op.channel != COMPUTE else ():
                self._moving[where].setdefault(block, []).append(touch)
        return race

    def _followed(self, op: Op, clock: Clock) -> Clock:
        for awaited in op.waits_for:
            for channel, number in self._stamps.get(awaited, {}).items():
                clock[channel] = max(clock.get(channel, 0), number)
        return clock

    def _first_conflict(self, touch: Touch, clock: Clock) -> Race | None:
        moving = self._moving[touch.pool]
        shared = (
            [(block, moving[block]) for block in moving.keys() & touch.blocks] if moving else []
        )
        if touch.op.channel != COMPUTE:
            ours = set(touch.blocks)
            for other in self._pending[_compute(touch.pool)]:
                shared += [(block, [other]) for block in ours.intersection(other.blocks)]
        races = [
            Race(other, touch, block)
            for block, others in shared
            for other in others
            if (touch.writes or other.writes) and other.number > clock.get(other.channel, 0)
        ]
        return min(races, key=lambda race: (race.earlier.number, race.block), default=None)

    def _retire(self, heard: Clock) -> None:
        for channel, number in heard.items():
            pending, awaitable = self._pending[channel], self._awaitable[channel]
            while pending and pending[0].number <= number:
                touch = pending.popleft()
                for block in touch.blocks if touch.op.channel != COMPUTE else ():
                    moving = self._moving[touch.pool]
                    moving[block] = [other for other in moving[block] if other is not touch]
                    if not moving[block]:
                        del moving[block]
            while awaitable and awaitable[0][0] <= number:
                del self._stamps[awaitable.popleft()[1]]
            if not (pending or awaitable):  # A lane of the network is used once.
                del self._pending[channel], self._awaitable[channel]
                self._clocks.pop(channel, None)

    def _footprint(self, pool: str, op: Op) -> Iterator[tuple[str, list[int], bool]]:
        """Pool, blocks, and whether they are written. Masked slots do not count as read."""
        if isinstance(op, Write | Read):
            group = self._pools[pool][op.group]
            first = first_needed(group, op.start) if isinstance(op, Read) else op.start
            columns = slice(first // group.block_size, (op.stop - 1) // group.block_size + 1)
            yield (
                pool,
                op.table[:1] if group.kind == "ring" else op.table[columns],
                type(op) is Write,
            )
        elif isinstance(op, StateWrite):
            yield pool, op.table[op.column : op.column + op.drafts + 1], True
        elif isinstance(op, StateRead):
            yield pool, op.table[op.column : op.column + 1], False
        elif isinstance(op, Zero):
            yield pool, op.blocks, True
        elif isinstance(op, Copy):
            yield from ((pool, [op.source], False), (pool, [op.destination], True))
        elif isinstance(op, Transfer):
            yield op.source_pool, self._blocks(op, op.source_pool, op.sources), False
            yield op.destination_pool, self._blocks(op, op.destination_pool, op.destinations), True

    def _blocks(self, op: Transfer, pool: str, pages: list[int]) -> list[int]:
        per_block = self._pools[pool][op.group].page_slots // op.unit
        blocks = {page // per_block for page in pages if page != PADDING}
        return sorted(blocks - {NULL_BLOCK})


def _compute(pool: str) -> str:
    """Each node has a compute channel of its own."""
    return f"{pool} {COMPUTE}"
