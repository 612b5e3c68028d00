"""The cross-check keeps its own record of who holds each block."""

from collections import defaultdict

from sim.caches.groups import NULL_BLOCK
from sim.findings import FindingKind
from sim.trace.events import Allocate, Cache, Copy, Event, Evict, Free, Pool, Read, Write, Zero
from sim.trace.request import Request
from sim.trace.slots import addressed, copied, touched, touched_blocks

Hazards = dict[FindingKind, str]
"""For each kind of finding that the facts bear out, it says what happened."""
Holder = tuple[Request, int]
"""A request holds blocks in one group."""


class Owners:
    """It follows the block tables of one pool, and shares no state with the sanitizer."""

    def __init__(self, pool: Pool) -> None:
        self._groups, self._num_blocks = pool.groups, pool.num_blocks
        self._holders: dict[int, list[Holder]] = {}
        """Each block that is in a table has its holders, in the order of their coming."""
        self._tables: dict[Holder, set[int]] = defaultdict(set)
        self._released_to: dict[Holder, int] = {}
        """A holder has released no block from this position on."""
        self._cached: set[int] = set()
        self.last_written: dict[int, int] = {}
        """This is the last step in which a row wrote to each block."""

    def is_held(self, block: int) -> bool:
        return block in self._holders

    def given_up(self, read: Read) -> set[int]:
        """Return the needed blocks that the reader has released, or that nobody owns.

        Another owner's block may serve, as in cascade attention.
        """
        holder, group = (read.request, read.group), self._groups[read.group]
        foreign = set(touched_blocks(read, group)).difference(self._tables.get(holder, ()))
        released_to = self._released_to.get(holder, 0)
        return {
            run.block
            for run in (touched(read, group) if foreign else ())
            if run.block in foreign
            and (
                run.start < released_to
                or not (self.is_held(run.block) or run.block in self._cached)
            )
        }

    def follow(self, event: Event) -> Hazards:
        """Take note of any event but a read, and return what is wrong with it."""
        match event:
            case Write():
                return self._write(event)
            case Allocate():
                return self._allocate(event)
            case Free():
                return self._free(event)
            case Zero():
                return self._zero(event)
            case Copy():
                return self._copy(event)
            case Cache():
                self._cached.update(filter(None, event.blocks))
            case Evict():
                self._cached.difference_update(event.blocks)
        return {}

    def _allocate(self, event: Allocate) -> Hazards:
        hazards: Hazards = {}
        for block in filter(None, event.blocks):
            if not event.hit and (self.is_held(block) or block in self._cached):
                what = (
                    f"{event.request.id} is given block {block}, which {self._owner(block)} holds"
                )
                hazards.setdefault(FindingKind.POOL_ACCOUNTING, what)
            self._holders.setdefault(block, []).append((event.request, event.group))
        self._tables[event.request, event.group].update(filter(None, event.blocks))
        if event.column + len(event.blocks) > self._groups[event.group].table_width > 0:
            hazards[FindingKind.INDEX_OVERFLOW] = (
                f"{event.request.id}'s table outgrows the worker's"
            )
        return hazards

    def _free(self, event: Free) -> Hazards:
        hazards: Hazards = {}
        holder = event.request, event.group
        table = self._tables[holder]
        for block in filter(None, event.blocks):
            if block not in table:
                what = f"{event.request.id} frees block {block}, which it does not hold"
                hazards.setdefault(FindingKind.POOL_ACCOUNTING, what)
                continue
            holders = self._holders[block]
            holders.remove(holder)
            if holder not in holders:  # A faulty table may name a block twice.
                table.remove(block)
            if not holders:
                del self._holders[block]
        end = (event.column + len(event.blocks)) * self._groups[event.group].block_size
        self._released_to[holder] = max(end, self._released_to.get(holder, 0))
        if event.cause.is_final and not table:
            del self._tables[holder], self._released_to[holder]
        return hazards

    def _write(self, write: Write) -> Hazards:
        group = self._groups[write.group]
        blocks = touched_blocks(write, group)
        self.last_written.update(dict.fromkeys(blocks, write.step))
        for block in blocks:
            if not self._may_fill(block, (write.request, write.group)):
                return {FindingKind.WILD_WRITE: f"{write.request.id} writes to {self._name(block)}"}
        if addressed(write, group).stop < write.stop:
            return {FindingKind.WILD_WRITE: f"{write.request.id} writes past the end of its table"}
        return {}

    def _copy(self, copy: Copy) -> Hazards:
        if len(copy.sources) != len(copy.destinations):
            return {FindingKind.BLOCK_SIZE_MISMATCH: "a copy's page lists do not pair up"}
        targets = () if copy.is_transfer else copy.destinations
        for block, *_ in copied(copy, self._groups[copy.group], targets):
            is_stray = copy.request and not self._may_fill(block, (copy.request, copy.group))
            if block == NULL_BLOCK or is_stray:
                return {FindingKind.WILD_WRITE: f"a page is copied onto {self._name(block)}"}
        return {}

    def _zero(self, zero: Zero) -> Hazards:
        in_service = self._tables or self.last_written
        if NULL_BLOCK in zero.blocks and (in_service or len(zero.blocks) < self._num_blocks):
            return {FindingKind.WILD_WRITE: "the null block is zeroed"}
        beyond = {block + 1 for block in zero.blocks} - set(zero.blocks) if zero.reach > 1 else ()
        for block in sorted(beyond):
            if block == self._num_blocks or self.is_held(block):
                what = f"the zeroing of block {block - 1} runs past its page"
                return {FindingKind.WILD_WRITE: what}
        return {}

    def _may_fill(self, block: int, holder: Holder) -> bool:
        """Of a shared block's holders, only the first may fill it."""
        return self.is_held(block) and self._holders[block][0] == holder

    def _owner(self, block: int) -> str:
        if self.is_held(block):
            return self._holders[block][0][0].id
        return "the prefix cache" if block in self._cached else "nobody"

    def _name(self, block: int) -> str:
        return f"block {block}, which {self._owner(block)} holds" if block else "the null block"
