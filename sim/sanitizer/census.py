"""The pool's books: every block is in a table or in the free queue, and never in both."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from sim.caches.groups import NULL_BLOCK, Blocks
from sim.findings import Finding, FindingKind
from sim.sanitizer.memory import Memory
from sim.sanitizer.story.words import entry
from sim.trace.events import Cause, Copy, EndStep, FreeQueue
from sim.trace.request import Request
from sim.trace.slots import copied

_CAUSES = {
    Cause.FINISHED: ", which has finished",
    Cause.PREEMPTED: ", which is preempted",
    Cause.ABORTED: ", which is aborted",
    Cause.FAILED: ", whose load has failed",
}


class Census:
    """An engine may hold a block back until the last work that can touch it has ended."""

    def __init__(self, memory: Memory, has_transfers: bool) -> None:
        self._memory, self._ownership = memory, memory.ownership
        self.has_transfers = has_transfers
        self.perhaps_leaked: int | None = None
        """The last free queue lacked this block, which only a transfer could account for."""
        self._copied: set[int] = set()
        """These blocks take part in a copy whose batch has not ended."""
        self._finished: list[Request] = []
        """These requests have ended, and their tables were not yet freed."""
        self._freed_at: dict[int, str] = {}
        self._is_wrong = False

    def note_finish(self, request: Request) -> None:
        if any(request in held for held in self._ownership.holdings):
            self._finished.append(request)

    def note_copy(self, copy: Copy) -> None:
        runs = copied(copy, self._memory.groups[copy.group], copy.sources + copy.destinations)
        self._copied.update(run.block for run in runs)

    def end_step(self, event: EndStep) -> None:
        if event.tokens and self._copied:  # The copies of a step without a batch run with the next.
            self._copied = set()

    def check(self, event: FreeQueue) -> Finding | None:
        """Books that are wrong stay wrong, so this reports once."""
        if self._is_wrong:
            return None
        self._freed_at.update(event.freed_at)
        if event.blocks is None:
            finding = self._count(event)
        else:
            finding = self._listing(event, event.blocks) or self._under_a_row(event, event.blocks)
        if event.drained:
            self.perhaps_leaked = None
        if not finding and (event.drained or not event.in_flight):
            kept = self._kept_after_end(event.drained)
            if self.has_transfers and not event.drained:
                self.perhaps_leaked = kept[0] if kept else self._first_missing(event)
            elif kept:
                block, request = kept
                claim = f"block {block} has leaked: {request.id} has ended, but still holds it"
                finding = self._leak(event.step, block, claim, request)
        self._is_wrong = finding is not None
        return finding

    def _kept_after_end(self, all_ended: bool) -> tuple[int, Request] | None:
        """Return a block that a request still holds after its end, and that request."""
        tables = self._ownership.holdings
        ended = [one for held in tables for one in held] if all_ended else self._finished
        holdings = [held[one] for one in ended for held in tables if one in held]
        self._finished = list(dict.fromkeys(holding.request for holding in holdings))
        for holding in holdings:
            for block in filter(None, (*holding.table, *holding.outside)):
                return block, holding.request
        return None

    def _first_missing(self, event: FreeQueue) -> int | None:
        """Return the lowest block without an owner that the free queue may lack."""
        unowned = self._unowned()
        if event.blocks is None and (event.count or 0) >= len(unowned):
            return None
        return min(set(unowned).difference(event.blocks or ()), default=None)

    def _unowned(self) -> list[int]:
        cached, apart = self._ownership.cached, not self._memory.pool.cached_are_free
        held = enumerate(self._ownership.holder)
        return [
            block for block, holder in held if block and not (holder or (apart and cached[block]))
        ]

    def _held_back(self, event: FreeQueue) -> Container[int]:
        freed = self._ownership.freed
        if event.drained:
            return ()
        if self.has_transfers:  # A transfer may hold any block, for as long as it takes.
            busy = event.in_flight or any(self._ownership.holdings)
            return range(len(freed) if busy else 0)
        if not event.in_flight:
            return self._copied
        recent = {block for block, free in enumerate(freed) if free and free.step == event.step}
        return recent | self._copied

    def _listing(self, event: FreeQueue, queue: Blocks) -> Finding | None:
        step, free = event.step, Counter(queue)
        if NULL_BLOCK in free:
            claim = "the null block is in the free queue, so it can be handed out"
            return self._freed_wrongly(step, NULL_BLOCK, claim)
        for block, times in free.items():
            claim = f"block {block} is in the free queue"
            if holder := self._ownership.first_holder(block):
                name = holder.request.id
                finding = self._freed_wrongly(step, block, f"{claim}, but {name} still holds it")
                return replace(finding, request=name, group=holder.group)
            if self._ownership.cached[block] and not self._memory.pool.cached_are_free:
                return self._freed_wrongly(
                    step, block, f"{claim}, but the prefix cache still holds it"
                )
            if times > 1:
                return self._freed_wrongly(step, block, f"{claim} twice")
        held_back = self._held_back(event)
        lost = [block for block in self._unowned() if not (block in free or block in held_back)]
        if not lost:
            return None
        usable = self._memory.pool.num_blocks - 1
        how = f"nothing runs, yet only {len(free):,} of {usable:,} blocks are free"
        if any(self._ownership.holdings):
            how = "it is neither in a table nor in the free queue"
        return self._leak(step, lost[0], f"block {lost[0]} has leaked: {how}")

    def _count(self, event: FreeQueue) -> Finding | None:
        unowned, held_back, count = self._unowned(), self._held_back(event), event.count or 0
        if sum(block not in held_back for block in unowned) <= count <= len(unowned):
            return None
        fault = "a block has leaked" if count < len(unowned) else "a block is freed twice or early"
        claim = f"{fault}: {len(unowned):,} blocks are in no table, but {count:,} are free"
        return Finding(kind=FindingKind.POOL_ACCOUNTING, step=event.step, message=claim)

    def _under_a_row(self, event: FreeQueue, queue: Blocks) -> Finding | None:
        """An engine that promises deferred frees may not free what its batch in flight writes."""
        memory, step = self._memory, event.step
        for block in queue if event.in_flight and memory.pool.defers_frees else ():
            freed = self._ownership.freed[block]
            for extent in memory.shadow.page(block) if freed and freed.step == step else ():
                if extent.last_step == step:
                    name, group = extent.writer.request.id, extent.writer.group
                    claim = (
                        f"block {block} is free in spite of defer_block_free, while a step in "
                        f"flight writes it for {name}: any load that is given it races that write"
                    )
                    position = extent.base + extent.high // memory.shadow.slot_cells[group] - 1
                    race = replace(self._finding(step, block, claim), kind=FindingKind.RACE)
                    return replace(race, request=name, group=group, position=position)
        return None

    def _freed_wrongly(self, step: int, block: int, message: str) -> Finding:
        return replace(self._finding(step, block, message), source=self._freed_at.get(block))

    def _leak(self, step: int, block: int, message: str, keeper: Request | None = None) -> Finding:
        """The blame goes to the caller that got the block for its keeper, or else got it last."""
        take, hit = self._ownership.taken[block], self._ownership.hit.get(block)
        givens = [one for one in (hit, take) if one]
        given = max(givens, key=lambda one: (one.request is keeper, one.step), default=None)
        return replace(self._finding(step, block, message), source=given.source if given else None)

    def _finding(self, step: int, block: int, message: str) -> Finding:
        take, freed = self._ownership.taken[block], self._ownership.freed[block]
        remark = _CAUSES.get(freed.cause, "") if freed else ""
        happenings = [
            (take, "taken", "is taken for {}"),
            (self._ownership.hit.get(block), "hit", "is found in the prefix cache by {}"),
            (freed, "freed", "leaves the table of {}" + remark),
        ]
        history = [
            entry(event, verb, f"block {block} {words.format(event.request.id)}")
            for event, verb, words in happenings
            if event and take and event.step >= take.step
        ]
        return Finding(
            kind=FindingKind.POOL_ACCOUNTING,
            step=step,
            block=block,
            message=message,
            history=tuple(sorted(history, key=lambda one: one.step)),
        )
