"""The cross-check's own record of who holds each block, and what it says about a write."""

from collections.abc import Sequence

from sim.caches.groups import NULL_BLOCK, Group
from sim.replay.script import split_by_page
from sim.trace.ops import Access, Copy, Op, Release, StateWrite, Take, Transfer, Write, Zero
from sim.trace.request import Request

Hazards = dict[str, str]
"""For each kind of finding that the facts bear out, what happened."""


class Owners:
    """It follows the block tables of one pool, and shares no state with the sanitizer."""

    def __init__(self, groups: Sequence[Group], num_blocks: int) -> None:
        self._groups, self._num_blocks = groups, num_blocks
        self._holders: dict[int, list[tuple[Request, int]]] = {}
        """Each block that is in a table has its requests and groups, in the order of arrival."""
        self._tables: dict[tuple[Request, int], set[int]] = {}
        self.last_written: dict[int, int] = {}
        """This is the last step in which a row wrote to each block."""

    def is_held(self, block: int) -> bool:
        return block in self._holders

    def not_held(self, op: Access, blocks: list[int]) -> set[int]:
        """Return those of the blocks that are not in the table of the Op's request and group."""
        return set(blocks).difference(self._tables.get((op.request, op.group), ()))

    def follow(self, op: Op) -> Hazards:
        """Take note of any Op but a read, and return what is wrong with it."""
        if isinstance(op, Write | StateWrite):
            return self._write(op)
        if isinstance(op, Take):
            return self._take(op)
        if isinstance(op, Zero):
            return self._zero(op)
        if isinstance(op, Release):
            self._release(op)
        elif isinstance(op, Copy) and op.destination == NULL_BLOCK:
            return {"wild-write": f"block {op.source} is copied onto the null block"}
        elif isinstance(op, Transfer) and len(op.sources) != len(op.destinations):
            return {"block-size-mismatch": f"{op.request.id}'s page lists do not pair up"}
        return {}

    def _take(self, op: Take) -> Hazards:
        hazards: Hazards = {}
        for block in filter(None, op.blocks):
            holders = self._holders.setdefault(block, [])
            if holders and not op.hit:
                what = f"{op.request.id} is given block {block}, which {holders[0][0].id} holds"
                hazards.setdefault("pool-accounting", what)
            holders.append((op.request, op.group))
        self._tables.setdefault((op.request, op.group), set()).update(filter(None, op.blocks))
        if op.column + len(op.blocks) > self._groups[op.group].table_width > 0:
            hazards["index-overflow"] = f"{op.request.id}'s table outgrows the worker's"
        return hazards

    def _release(self, op: Release) -> None:
        holder = op.request, op.group
        for block in filter(None, op.blocks):
            holders = self._holders[block]
            holders.remove(holder)
            if holder not in holders:  # A faulty table may name a block twice.
                self._tables[holder].remove(block)
            if not holders:
                del self._holders[block]
        if op.cause != "window":
            self._tables.pop(holder, None)

    def _write(self, op: Write | StateWrite) -> Hazards:
        """Of a shared block's holders, only the first may fill it."""
        where, reached = None, op.start
        for piece in split_by_page(op, self._groups[op.group]):
            block, reached = piece.block, piece.stop
            self.last_written[block] = op.last_step
            holders = self._holders.get(block)
            if where or (holders and holders[0] == (op.request, op.group)):
                continue
            where = "to the null block"
            if block != NULL_BLOCK:
                where = f"to block {block}, which {holders[0][0].id if holders else 'nobody'} holds"
        if not where and reached < op.stop:
            where = "past the end of its table"
        return {"wild-write": f"{op.request.id} writes {where}"} if where else {}

    def _zero(self, op: Zero) -> Hazards:
        at_start_up = len(op.blocks) >= self._num_blocks and not (self._tables or self.last_written)
        if NULL_BLOCK in op.blocks and not at_start_up:
            return {"wild-write": "the null block is zeroed"}
        beyond = {block + 1 for block in op.blocks}.difference(op.blocks) if op.reach > 1 else ()
        for block in sorted(beyond):
            if block == self._num_blocks or self.is_held(block):
                return {"wild-write": f"the zeroing of block {block - 1} runs past its page"}
        return {}
