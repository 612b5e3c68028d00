"""The story of a race: the two accesses, and how the block changed hands between them."""

from collections.abc import Mapping

from sim.caches.groups import Mamba
from sim.findings import Finding, HistoryEntry
from sim.sanitizer.fault import Fault, Race
from sim.sanitizer.memory import Memory
from sim.sanitizer.ownership import Ownership
from sim.sanitizer.story.words import entry, freed, positions
from sim.trace.events import Access, Copy, Event, Pool, Transfer, Work, Zero
from sim.trace.names import name_of, place_of, stream_kind
from sim.trace.slots import touched


def tell_race(fault: Fault, race: Race, memory: Memory, pools: Mapping[str, Pool]) -> Finding:
    """`memory` is that of the pool in which the two meet."""
    earlier, later, block = race.earlier, fault.event, fault.block or 0
    sides = [one for one in (later, earlier) if isinstance(one, Access | Copy) and one.request]
    subject = sides[0] if sides else None
    position = subject.start if subject else None
    if isinstance(subject, Access):
        runs = touched(subject, memory.groups[subject.group])
        position = next((run.start for run in runs if run.block == block), position)
    unheard = ", and the scheduler has not yet heard it end"
    first = _happening(earlier, race.earlier_writes, block, pools, unheard)
    last = _happening(later, race.later_writes, block, pools, ", without waiting for that")
    return Finding(
        kind=fault.kind,
        step=later.step,
        request=subject.request.id if subject and subject.request else None,
        group=subject.group if subject else None,
        position=position,
        block=block,
        message=(
            f"{name_of(later, pools)} and {name_of(earlier, pools)} meet in block {block}, "
            "and neither waits for the other"
        ),
        history=_with_handover(first, last, block, memory.ownership),
    )


def _happening(
    event: Event, writes: bool, block: int, pools: Mapping[str, Pool], remark: str
) -> HistoryEntry:
    assert isinstance(event, Work)
    stream = f"the {stream_kind(event.stream)} stream"
    if isinstance(event, Transfer):
        what = f"load into block {block}" if writes else f"send block {block} out of the pool"
        return entry(event, "transferred", f"{stream} starts to {what}{remark}")
    if isinstance(event, Copy) and event.is_transfer:
        route = f"from block {block} to {place_of(pools[event.pool])}"
        if writes:
            route = f"from {place_of(pools[event.source_pool])} into block {block}"
        load = event.request and f"{event.request.id}'s {positions(event.start, event.stop)}"
        what = f"{stream} starts to move {load or 'pages'} {route}{remark}"
        return entry(event, "transferred", what)
    verb, done = ("zero", "zeroed") if isinstance(event, Zero) else ("copy", "copied")
    what = f"block {block}"
    if isinstance(event, Access):
        verb, done = ("write", "written") if writes else ("read", "read")
        is_state = isinstance(pools[event.pool].groups[event.group], Mamba)
        part = "state" if is_state else f"row at {positions(event.start, event.stop)}"
        what += f" for {event.request.id}'s {part}"
    return entry(event, done, f"{stream} is told to {verb} {what}{remark}")


def _with_handover(
    first: HistoryEntry, last: HistoryEntry, block: int, owners: Ownership
) -> tuple[HistoryEntry, ...]:
    take, free = owners.taken[block], owners.freed[block]
    if take is None:
        return first, last
    taken = entry(take, "taken", f"block {block} is taken for {take.request.id}")
    if take.step <= first.step and first.request in (None, take.request.id):
        return taken, first, last
    between = [freed(free, block)] if free else []
    if free and free.step < first.step:  # A store starts in the step after its request ends.
        return *between, first, taken, last
    return first, *between, taken, last
