"""The pool's books: every block is in a table or in the free queue, and never in both."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from sim.caches.groups import NULL_BLOCK
from sim.findings import Finding, HistoryEntry
from sim.sanitizer.ownership import Ownership
from sim.sanitizer.shadow import Shadow

_CAUSES = {
    "finished": ", which has finished",
    "preempted": ", which is preempted",
    "aborted": ", which is aborted",
    "failed": ", whose load has failed",
}


def take_census(
    ownership: Ownership, step: int, free_queue: list[int], held_back: Container[int]
) -> Finding | None:
    """Only a block that is `held_back` for work in flight may be neither free nor in a table."""
    holders, free = ownership.holders, Counter(free_queue)
    if NULL_BLOCK in free:
        claim = "the null block is in the free queue, so it can be handed out"
        return _finding(ownership, step, NULL_BLOCK, claim)
    for block, times in free.items():
        if holders[block]:
            holder = holders[block][0]
            claim = f"block {block} is in the free queue, but {holder.request.id} still holds it"
            return _finding(ownership, step, block, claim, holder.request.id, holder.group)
        if times > 1:
            return _finding(ownership, step, block, f"block {block} is in the free queue twice")
    lost = [
        block
        for block in range(1, len(holders))
        if not (block in free or holders[block] or block in held_back)
    ]
    if not lost:
        return None
    usable = len(holders) - 1
    how = f"nothing runs, yet only {len(free):,} of {usable:,} blocks are free"
    if any(ownership.holdings):
        how = "it is neither in a table nor in the free queue"
    return _finding(ownership, step, lost[0], f"block {lost[0]} has leaked: {how}")


def check_free_count(
    ownership: Ownership, step: int, num_free: int, held_back: Container[int]
) -> Finding | None:
    """Do what `take_census` does, for an engine that only counts its free blocks."""
    unheld = [block for block, held in enumerate(ownership.holders) if block and not held]
    if sum(block not in held_back for block in unheld) <= num_free <= len(unheld):
        return None
    fault = "a block has leaked" if num_free < len(unheld) else "a block is freed twice or early"
    claim = f"{fault}: {len(unheld):,} blocks are in no table, but {num_free:,} are free"
    return Finding(kind="pool-accounting", step=step, message=claim)


def freed_under_a_row(
    ownership: Ownership, shadow: Shadow, step: int, free_queue: list[int]
) -> Finding | None:
    """For an engine that promises deferred frees, while the batch of `step` is still in flight."""
    for block in free_queue:
        freed = ownership.freed[block]
        if freed is None or freed.step != step:
            continue
        for write in (extent.write for extent in shadow.page(block)):
            if write.last_step == step:
                claim = (
                    f"block {block} is free in spite of defer_block_free, while a step in flight "
                    f"writes it for {write.request.id}: any load that is given it races that write"
                )
                found = _finding(ownership, step, block, claim, write.request.id, write.group)
                return replace(found, kind="race", position=write.stop - 1)
    return None


def _finding(
    ownership: Ownership,
    step: int,
    block: int,
    message: str,
    request: str | None = None,
    group: int | None = None,
) -> Finding:
    take, freed = ownership.taken[block], ownership.freed[block]
    remark = _CAUSES.get(freed.cause, "") if freed else ""
    happenings = [
        (take, "taken", "is taken for"),
        (ownership.hit[block], "hit", "is found in the prefix cache by"),
        (freed, "freed", "leaves the table of"),
    ]
    history = [
        HistoryEntry(
            step=op.step,
            last_step=op.step,
            event=event,
            message=f"block {block} {words} {op.request.id}" + (remark if op is freed else ""),
        )
        for op, event, words in happenings
        if op and take and op.step >= take.step
    ]
    return Finding(
        kind="pool-accounting",
        step=step,
        request=request,
        group=group,
        block=block,
        message=message,
        history=tuple(sorted(history, key=lambda event: event.step)),
    )
