"""The cross-check's own record of the accesses that have not ended, and of what orders them.

The sanitizer keeps vector clocks. This keeps plain sets of Ops, so the two share no arithmetic.
"""

from collections import defaultdict
from collections.abc import Iterator

from sim.caches.groups import NULL_BLOCK
from sim.replay.orders import Meeting
from sim.replay.script import needed_blocks, split_by_page
from sim.replay.shapes import Pools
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

Place = tuple[str, int]
"""A place is a pool and one of its blocks."""


class Pending:
    """An Op is pending from its issue until the scheduler has waited for it."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        self._behind: dict[tuple[str, str], set[Op]] = defaultdict(set)
        """These are the pending Ops that the next Op on each channel follows."""
        self._implied: dict[Op, set[Op]] = {}
        """Whoever waits for one of these Ops has waited for all of its set."""
        self._places: dict[Op, list[Place]] = {}
        self._users: dict[Place, dict[Op, bool]] = defaultdict(dict)
        """Each place has its pending Ops, and whether they write to it."""

    def issue(self, op: Op, pool: str) -> list[Meeting]:
        """Return each pending access that conflicts with this Op, and that it does not follow."""
        if isinstance(op, TableEdit):
            return []
        awaited = set[Op]().union(*(self._implied.get(one, ()) for one in op.waits_for))
        if op.channel == SCHEDULER:
            self._end(awaited)
            return []
        # Each pool's node has a compute stream of its own.
        behind = self._behind[op.channel, pool if op.channel == COMPUTE else ""]
        behind |= awaited
        behind.add(op)
        if isinstance(op, Mark | Transfer):
            self._implied[op] = set(behind)
        meetings, places = [], self._places.setdefault(op, [])
        for where, blocks, writes in self._footprint(op, pool):
            for block in sorted(set(blocks) - {NULL_BLOCK}):
                users = self._users[where, block]
                meetings += [
                    Meeting(other, op, where, block)
                    for other, wrote in users.items()
                    if (writes or wrote) and other not in behind
                ]
                users[op] = writes
                places.append((where, block))
        return meetings

    def _end(self, ended: set[Op]) -> None:
        for op in ended:
            self._implied.pop(op, None)
            for place in self._places.pop(op, ()):
                self._users[place].pop(op, None)
        for channel, behind in list(self._behind.items()):
            behind -= ended
            if not behind:
                del self._behind[channel]

    def _footprint(self, op: Op, pool: str) -> Iterator[tuple[str, list[int], bool]]:
        """Yield a pool, blocks and whether they are written. What is read comes first."""
        groups = self._pools[pool].groups
        if isinstance(op, Read | StateRead):
            yield pool, needed_blocks(op, groups[op.group]), False
        elif isinstance(op, Write | StateWrite):
            yield pool, [piece.block for piece in split_by_page(op, groups[op.group])], True
        elif isinstance(op, Zero):
            yield pool, op.blocks, True
        elif isinstance(op, Copy):
            yield pool, [op.source], False
            yield pool, [op.destination], True
        elif isinstance(op, Transfer):
            ends = (op.source_pool, op.sources, False), (op.destination_pool, op.destinations, True)
            for name, pages, writes in ends:
                per_block = self._pools[name].groups[op.group].page_slots // op.unit
                yield name, [page // per_block for page in pages if page != PADDING], writes
