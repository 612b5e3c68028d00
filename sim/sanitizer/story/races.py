"""From a Race to a Finding: the two accesses, and how the block changed hands between them."""

from sim.findings import Finding, HistoryEntry
from sim.sanitizer.ownership import Ownership
from sim.sanitizer.races import Race, Touch
from sim.sanitizer.words import FREED_BECAUSE, event, positions
from sim.trace.ops import (
    COMPUTE,
    DEVICE,
    HOST,
    Access,
    StateRead,
    StateWrite,
    Transfer,
    Zero,
    name_of,
)

_PLACES = {DEVICE: "the device", HOST: "host memory"}


def tell_race(race: Race, ownership: Ownership, block_sizes: list[int]) -> Finding:
    """`ownership` and `block_sizes` are those of the pool in which they meet."""
    earlier, later, block = race
    transfer = later.op if isinstance(later.op, Transfer) else earlier.op
    assert isinstance(transfer, Transfer)
    subject = later.op if isinstance(later.op, Access) else transfer
    position = subject.start
    if isinstance(subject, Access) and block in subject.table:
        position = subject.table.index(block) * block_sizes[subject.group]
        position = max(position, subject.start) if later.writes else position
    first = _happening(earlier, block, ", and the scheduler has not yet heard it end")
    last = _happening(later, block, ", without waiting for that")
    return Finding(
        kind="race",
        step=later.op.step,
        request=subject.request.id,
        group=subject.group,
        position=position,
        block=block,
        message=(
            f"{name_of(later.op)} and {name_of(earlier.op)} meet in block {block}, "
            "and neither waits for the other"
        ),
        history=_with_handover(first, last, race, ownership),
    )


def _happening(touch: Touch, block: int, remark: str) -> HistoryEntry:
    op = touch.op
    if isinstance(op, Transfer):
        source, destination = (
            _PLACES.get(pool, f"the {pool} node") for pool in (op.source_pool, op.destination_pool)
        )
        route = f"from {source} into block {block}" if touch.writes else ""
        route = route or f"from block {block} to {destination}"
        what = f"starts to move {op.request.id}'s {positions(op.start, op.stop)} {route}"
        return event(op, "transferred", f"the {op.channel.split()[0]} channel {what}{remark}")
    kind, what = "zeroed" if isinstance(op, Zero) else "copied", f"block {block}"
    if isinstance(op, Access):
        kind = "written" if touch.writes else "read"
        part = "state" if isinstance(op, StateRead | StateWrite) else "row at " + _row(op)
        what += f" for {op.request.id}'s {part}"
    verb = {"zeroed": "zero", "copied": "copy", "written": "write", "read": "read"}[kind]
    return event(op, kind, f"the {COMPUTE} channel is told to {verb} {what}{remark}")


def _row(op: Access) -> str:
    return positions(op.start, op.stop)


def _with_handover(
    first: HistoryEntry, last: HistoryEntry, race: Race, owners: Ownership
) -> tuple[HistoryEntry, ...]:
    block, between = race.block, []
    take, freed = owners.taken[block], owners.freed[block]
    if take is None:
        return first, last
    taken = event(take, "taken", f"block {block} is taken for {take.request.id}")
    earlier = race.earlier.op
    owner = earlier.request if isinstance(earlier, Access | Transfer) else take.request
    if take.step <= first.step and owner is take.request:
        return taken, first, last
    if freed:
        because = FREED_BECAUSE[freed.cause].format(freed.request.id)
        between.append(event(freed, "freed", f"block {block} {because} and returns to the pool"))
    if freed and freed.step < first.step:  # A store starts in the step after its request ends.
        return *between, first, taken, last
    return first, *between, taken, last
