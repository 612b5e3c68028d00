"""Who holds each block, and how it last changed hands."""

from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass, field

from sim.caches.codecs import Codecs
from sim.caches.groups import NULL_BLOCK, Blocks
from sim.sanitizer.shadow import Writer
from sim.trace.events import NO_COLUMN, Allocate, Cause, Free, Read, Write
from sim.trace.request import Request


@dataclass(slots=True, eq=False)
class Holding:
    """This is what one request holds in one group, from its admission until it frees its table."""

    request: Request
    group: int
    writer: Writer
    table: list[int] = field(default_factory=list)
    """Allocate and Free events make this table. A kernel may be given another."""
    outside: Blocks = ()
    """It also holds these blocks, which have no column or have lost theirs to another."""
    checked_from: int = 0
    checked_to: int = 0
    """These positions were found right where `table` has them, and are untouched since."""
    dropped_to: int = 0
    """No column from this one on has lost its block."""
    last_free: Free | None = None
    leftovers_in: int = NULL_BLOCK
    """This is the last block in which a read met another's leftovers."""
    first_ring_read: Read | None = None
    ring_writes: deque[Write] | None = None

    def writing_with(self, codecs: Codecs) -> Writer:
        if self.writer.codecs is not codecs and self.writer.codecs != codecs:
            self.writer = Writer(self.request, self.group, codecs, self.writer.holding)
        return self.writer

    def has(self, blocks: Blocks, column: int) -> bool:
        """Say whether `table` has these blocks from this column on."""
        return list(blocks) == self.table[column : column + len(blocks)]

    def wrote(self, writer: Writer) -> bool:
        return writer.holding is self.writer.holding


class Holdings(dict[Request, Holding]):
    """It has the holdings of one group, and makes each when it is first looked up."""

    def __init__(self, group: int) -> None:
        self._group = group

    def __missing__(self, request: Request) -> Holding:
        writer = Writer(request, self._group, (), object())
        holding = self[request] = Holding(request, self._group, writer)
        return holding


class Ownership:
    def __init__(self, num_groups: int, num_blocks: int) -> None:
        self.holdings = [Holdings(group) for group in range(num_groups)]
        self.holder: list[Holding | Counter[Holding] | None] = [None] * num_blocks
        """A block that is in several tables has a count for each, in the order of their coming."""
        self.cached = bytearray(num_blocks)
        """It is 1 for each block that the prefix cache holds."""
        self.taken: list[Allocate | None] = [None] * num_blocks
        """This is the last time that each block was handed out to be written."""
        self.hit: dict[int, Allocate] = {}
        self.freed: list[Free | None] = [None] * num_blocks
        self.last_preemption: Free | None = None
        self.handovers = [[0] * num_groups for _ in range(num_groups)]
        """For each group, it counts the blocks that it took over from each group."""

    def holders(self, block: int) -> Collection[Holding]:
        holder = self.holder[block]
        return (holder,) if isinstance(holder, Holding) else holder or ()

    def first_holder(self, block: int) -> Holding | None:
        return next(iter(self.holders(block)), None)

    def allocate(self, event: Allocate, holding: Holding) -> int | None:
        """Return the place in the event of the first new block that still had an owner."""
        blocks, table = event.blocks, holding.table
        if event.column == len(table):
            table += blocks
        elif event.column == NO_COLUMN:
            holding.outside += blocks
        else:
            holding.outside += tuple(filter(None, table[event.column : event.column + len(blocks)]))
            table += [NULL_BLOCK] * (event.column - len(table))
            table[event.column : event.column + len(blocks)] = blocks
        if event.hit:
            for block in filter(None, blocks):
                self._join(block, holding)
                self.hit[block] = event
            return None
        holder, taken, cached = self.holder, self.taken, self.cached
        clash, taken_from = None, self.handovers[event.group]
        for block in blocks:
            if holder[block] is None and block:
                if (earlier := taken[block]) is not None:
                    taken_from[earlier.group] += 1
                holder[block] = holding
                taken[block] = event
                if cached[block] and clash is None:
                    clash = blocks.index(block)
            elif block:
                if clash is None:
                    place = blocks.index(block)
                    clash = blocks.index(block, place + 1) if taken[block] is event else place
                self._join(block, holding)
        return clash

    def free(self, event: Free, holding: Holding) -> int | None:
        """Return the first block that the request did not hold."""
        holder, freed, stray = self.holder, self.freed, None
        blocks, table = event.blocks, holding.table
        for block in filter(None, blocks):
            if holder[block] is holding:
                holder[block] = None
                freed[block] = event
            elif not self._leave(block, holding):
                stray = stray or block
        if event.cause is Cause.PREEMPTED:
            self.last_preemption = event
        if holding.outside:
            holding.outside = tuple(block for block in holding.outside if block not in blocks)
        if event.column == NO_COLUMN:
            return stray
        if event.cause in (Cause.WINDOW, Cause.REPLACED):
            table[event.column : event.column + len(blocks)] = [NULL_BLOCK] * len(blocks)
        elif not holding.outside and (list(blocks) == table or not any(set(table) - set(blocks))):
            del self.holdings[event.group][event.request]
        else:
            gone = set(blocks)
            table[:] = [NULL_BLOCK if block in gone else block for block in table]
        return stray

    def _join(self, block: int, holding: Holding) -> None:
        holder = self.holder[block]
        if holder is None:
            self.holder[block] = holding
        elif isinstance(holder, Holding):
            self.holder[block] = Counter((holder, holding))
        else:
            holder[holding] = holder.get(holding, 0) + 1

    def _leave(self, block: int, holding: Holding) -> bool:
        holders = self.holder[block]
        if not isinstance(holders, Counter) or holding not in holders:
            return False
        if holders[holding] > 1:
            holders[holding] -= 1
        else:
            holders.pop(holding)
        if len(holders) == 1 == holders.total():
            (self.holder[block],) = holders
        return True
