"""The cross-check keeps its own record of who holds each block."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from sim.caches.groups import NULL_BLOCK
from sim.findings import FindingKind
from sim.replay.verdict import Ground, Grounds
from sim.trace import events
from sim.trace.events import Allocate, Cause, Copy, Event, Free, FreeQueue, Pool, Read, Write, Zero
from sim.trace.request import Request
from sim.trace.slots import addressed, copied, touched, touched_blocks

Holder = tuple[Request, int]
"""A request holds blocks in one group."""


class _Hazard(NamedTuple):
    """The facts bear out this kind of finding. With a `refusal`, a launcher rejects `what`."""

    kind: FindingKind
    what: str
    refusal: str = ""


class Owners:
    """It follows the block tables of one pool, and shares no state with the sanitizer."""

    def __init__(self, pool: Pool, grounds: Grounds) -> None:
        self._groups, self._num_blocks, self._grounds = pool.groups, pool.num_blocks, grounds
        self._has_kernels = bool(pool.tiles)
        self._holders: dict[int, list[Holder]] = {}
        """Each block that is in a table has its holders, in the order of their coming."""
        self._tables: dict[Holder, set[int]] = defaultdict(set)
        self._released_to: dict[Holder, int] = {}
        """A holder has released no block from this position on."""
        self._cached: set[int] = set()
        self._last_written: dict[int, int] = {}
        """This is the last step in which a row wrote to each block."""
        self.wrongly_free: set[tuple[str, int | None]] = set()
        """Each entry is a kind of finding, and a block that was free too early."""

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
            if run.block in foreign and (run.start < released_to or not self._is_owned(run.block))
        }

    def weigh(self, event: Event, predicted: FindingKind | None) -> None:
        """Follow any event but a read, and set the sanitizer's word on it against the tables."""
        hazards, add, when = list(self._follow(event)), self._grounds.add, f"at step {event.step}"
        for kind, what, refusal in hazards:
            if refusal and predicted:
                add(Ground.REFUSED_EVENT, f"{what} {when} is refused: {refusal}")
            elif refusal:
                add(Ground.OUTPUT_DIFFERS, f"with no finding, {what} {when} is refused: {refusal}")
            elif kind == predicted:
                add(Ground.UNREAD_DAMAGE, f"{when}, {what}, but no read has met the damage yet")
            elif not (predicted or isinstance(event, Zero | Copy)):  # Their harm shows in a read.
                add(Ground.EVIDENCE_DIFFERS, f"with no finding, {what} {when}")
        if predicted and all(hazard.kind != predicted for hazard in hazards):
            claim = f"the {events.NAMES[type(event)]} event {when} is a {predicted}"
            add(Ground.EVIDENCE_DIFFERS, f"{claim}, but the block tables show no such fault")

    def _follow(self, event: Event) -> Iterator[_Hazard]:
        match event:
            case Write():
                yield from self._write(event)
            case Allocate():
                yield from self._allocate(event)
            case Free():
                yield from self._free(event)
            case Zero():
                yield from self._zero(event)
            case Copy():
                yield from self._copy(event)
            case events.Cache():
                self._cached.update(filter(None, event.blocks))
            case events.Evict():
                self._cached.difference_update(event.blocks)
            case FreeQueue():
                for block in event.blocks or ():
                    if block in self._holders:
                        self.wrongly_free.add((FindingKind.POOL_ACCOUNTING, block))
                    elif event.in_flight and self._last_written.get(block) == event.step:
                        self.wrongly_free.add((FindingKind.RACE, block))

    def _allocate(self, event: Allocate) -> Iterator[_Hazard]:
        name, holder = event.request.id, (event.request, event.group)
        for block in filter(None, event.blocks):
            if self._is_owned(block) and not event.hit:
                yield _Hazard(FindingKind.POOL_ACCOUNTING, f"{name} is given {self._name(block)}")
            self._holders.setdefault(block, []).append(holder)
            self._tables[holder].add(block)
        columns, width = event.column + len(event.blocks), self._groups[event.group].table_width
        if columns > width > 0:
            why = f"{columns} columns do not fit a table of {width}"
            yield _Hazard(FindingKind.INDEX_OVERFLOW, f"{name}'s table", why)

    def _free(self, event: Free) -> Iterator[_Hazard]:
        holder = event.request, event.group
        table = self._tables[holder]
        for block in filter(None, event.blocks):
            if block not in table:
                what = f"{event.request.id} frees block {block}, which it does not hold"
                yield _Hazard(FindingKind.POOL_ACCOUNTING, what)
                continue
            holders = self._holders[block]
            holders.remove(holder)
            if holder not in holders:  # A faulty table may name a block twice.
                table.remove(block)
            if not holders:
                del self._holders[block]
        end = (event.column + len(event.blocks)) * self._groups[event.group].block_size
        end = 0 if event.cause is Cause.REPLACED else end
        self._released_to[holder] = max(end, self._released_to.get(holder, 0))
        if event.cause.is_final and not table:
            del self._tables[holder], self._released_to[holder]

    def _write(self, write: Write) -> Iterator[_Hazard]:
        name, group = write.request.id, self._groups[write.group]
        for block in touched_blocks(write, group):
            self._last_written[block] = write.step
            if not self._may_fill(block, (write.request, write.group)):
                yield _Hazard(FindingKind.WILD_WRITE, f"{name} writes to {self._name(block)}")
        if addressed(write, group).stop < write.stop:
            why = f"position {write.stop - 1:,} has no slot"
            yield _Hazard(FindingKind.WILD_WRITE, f"{name}'s write", why)

    def _copy(self, copy: Copy) -> Iterator[_Hazard]:
        if len(copy.sources) != len(copy.destinations):
            what = f"{copy.request.id}'s transfer" if copy.request else "the copy"
            why = f"{len(copy.sources)} source pages do not pair with {len(copy.destinations)}"
            yield _Hazard(FindingKind.BLOCK_SIZE_MISMATCH, what, why)
        elif self._has_kernels or not copy.is_transfer:
            for block, *_ in copied(copy, self._groups[copy.group], copy.destinations):
                if block == NULL_BLOCK or not self._may_receive(block, copy):
                    what = f"a page is copied onto {self._name(block)}"
                    yield _Hazard(FindingKind.WILD_WRITE, what)

    def _zero(self, zero: Zero) -> Iterator[_Hazard]:
        in_service = self._tables or self._last_written
        if NULL_BLOCK in zero.blocks and (in_service or len(zero.blocks) < self._num_blocks):
            yield _Hazard(FindingKind.WILD_WRITE, "the null block is zeroed")
        for block in sorted(self._cached.intersection(zero.blocks).difference(self._holders)):
            yield _Hazard(FindingKind.WILD_WRITE, f"{self._name(block)}, is zeroed")
        beyond = {block + 1 for block in zero.blocks} - set(zero.blocks) if zero.reach > 1 else ()
        for block in sorted(beyond):
            if block == self._num_blocks:
                why = "it runs past the end of the pool"
                yield _Hazard(FindingKind.WILD_WRITE, "the zeroing", why)
            elif block in self._holders:
                what = f"the zeroing of block {block - 1} runs past its page"
                yield _Hazard(FindingKind.WILD_WRITE, what)

    def _is_owned(self, block: int) -> bool:
        return block in self._holders or block in self._cached

    def _may_fill(self, block: int, holder: Holder) -> bool:
        """Of a shared block's holders, only the first may fill it."""
        return block in self._holders and self._holders[block][0] == holder

    def _may_receive(self, block: int, copy: Copy) -> bool:
        if copy.request is None:
            return True
        holder = copy.request, copy.group
        if copy.is_transfer:
            return holder in self._holders.get(block, [holder])
        return self._may_fill(block, holder)

    def _name(self, block: int) -> str:
        owner = "the prefix cache" if block in self._cached else "nobody"
        if block in self._holders:
            owner = self._holders[block][0][0].id
        return f"block {block}, which {owner} holds" if block else "the null block"
