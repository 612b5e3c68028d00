"""Who holds each block, and how it last changed hands."""

from collections import deque
from dataclasses import dataclass, field

from sim.trace.ops import Read, Release, Take, Write
from sim.trace.request import Request

RING_WRITES_KEPT = 16


@dataclass(slots=True, eq=False)
class Holding:
    """One request's share of one group."""

    request: Request
    group: int
    checked_from: int = 0
    checked_to: int = 0
    """These positions were found right, and nothing has touched them since."""
    table: list[int] | None = None
    granule: int = 1
    """Through which table they were read, and how many slots at a time."""
    dropped_to: int = 0
    """No position from here on has lost its block."""
    last_drop: Release | None = None
    first_ring_read: Read | None = None
    ring_writes: deque[Write] | None = None
    alone: tuple["Holding", ...] = field(default=(), repr=False)
    """The holders of a block that nobody else holds. It is compared by identity."""


class Holdings(dict[Request, Holding]):
    """Of one group. A request gets its Holding when that is first looked up."""

    def __init__(self, group: int) -> None:
        self._group = group

    def __missing__(self, request: Request) -> Holding:
        holding = self[request] = Holding(request, self._group)
        holding.alone = (holding,)
        return holding


class Ownership:
    def __init__(self, num_groups: int, num_blocks: int) -> None:
        self.holdings = [Holdings(group) for group in range(num_groups)]
        self.holders: list[tuple[Holding, ...]] = [()] * num_blocks
        """In the order in which they came."""
        self.taken: list[Take | None] = [None] * num_blocks
        """The last time that the block was handed out to be written."""
        self.hit: list[Take | None] = [None] * num_blocks
        self.freed: list[Release | None] = [None] * num_blocks
        self.last_preemption: Release | None = None
        self.handovers = [[0] * num_groups for _ in range(num_groups)]
        """For each group, how many blocks it took over from each group."""

    def holding(self, request: Request, group: int) -> Holding:
        return self.holdings[group][request]

    def take(self, op: Take, holding: Holding) -> tuple[int, Holding] | None:
        """Returns the first block that someone still held: its place, and that holder."""
        holders, taken, alone = self.holders, self.taken, holding.alone
        clash, taken_from = None, self.handovers[op.group]
        for block in filter(None, op.blocks):
            if not holders[block]:
                earlier = taken[block]
                if earlier is not None:
                    taken_from[earlier.group] += 1
                holders[block] = alone
                taken[block] = op
                continue
            if not clash:
                place = op.blocks.index(block)
                place = op.blocks.index(block, place + 1) if taken[block] is op else place
                clash = place, holders[block][0]
            holders[block] += alone
        return clash

    def share(self, op: Take, holding: Holding) -> list[Holding]:
        """Returns those that had one of the blocks to themselves."""
        holders = self.holders
        joined: list[Holding] = []
        before: tuple[Holding, ...] = ()
        after = holding.alone
        for block in filter(None, op.blocks):
            # Neighbouring blocks of a prefix have the same holders, so they share one tuple.
            if holders[block] is not before:
                before = holders[block]
                after = before + holding.alone if before else holding.alone
                if len(before) == 1:
                    joined += before
            holders[block] = after
            self.hit[block] = op
        return joined

    def release(self, op: Release, holding: Holding) -> None:
        holders, freed, alone = self.holders, self.freed, holding.alone
        before = after = alone
        for block in filter(None, op.blocks):
            if holders[block] is alone:
                holders[block] = ()
                freed[block] = op
                continue
            if holders[block] is not before:
                before = holders[block]
                place = before.index(holding)
                after = before[:place] + before[place + 1 :]
                after = after[0].alone if len(after) == 1 else after
            holders[block] = after
        if op.cause == "preempted":
            self.last_preemption = op
        if op.cause != "window":
            del self.holdings[op.group][op.request]
            holding.alone = ()  # Break the cycle, so that the request is freed at once.
