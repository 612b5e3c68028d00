"""The stories of a table, a zeroing or a copy that reaches where it must not."""

from sim.caches.groups import NULL_BLOCK, Group
from sim.findings import Finding, FindingKind, HistoryEntry
from sim.sanitizer.fault import Fault, Reason
from sim.sanitizer.ownership import Ownership
from sim.sanitizer.story.words import entry, positions
from sim.trace.events import Allocate, Copy, Zero


def tell_overflow(fault: Fault, event: Allocate, group: Group) -> Finding:
    name, columns = event.request.id, event.column + len(event.blocks)
    claim = f"{name} needs {columns} columns, but the worker's table has {group.table_width}"
    column = fault.position // group.block_size
    what = f"the {group.kind} group puts block {fault.block} in column {column}"
    return _finding(fault, event, claim, entry(event, "taken", what))


def tell_zero(fault: Fault, event: Zero, ownership: Ownership) -> Finding:
    beyond = fault.block or NULL_BLOCK
    if fault.reason is not Reason.SPILL:
        claim = f"block {beyond} is zeroed, though the prefix cache holds it"
        null = "the null block is zeroed, as if it had been handed out"
        return _finding(fault, None, claim if beyond else null)
    block, where = beyond - 1, "off the end of the pool"
    takes = {block: ownership.taken[block]}
    if fault.rival:
        where = f"into {fault.rival.request.id}'s block {beyond}"
        takes = {beyond: ownership.taken[beyond], **takes}
    history = [
        entry(take, "taken", f"block {taken} is taken for {take.request.id}")
        for taken, take in takes.items()
        if take
    ]
    what = f"block {block} is zeroed, each layer for more bytes than its page has"
    claim = f"zeroing block {block} runs {where}"
    return _finding(fault, takes[block], claim, *history, entry(event, "zeroed", what))


def tell_copy(fault: Fault, copy: Copy) -> Finding:
    name = copy.request.id if copy.request else None
    if fault.kind is FindingKind.BLOCK_SIZE_MISMATCH:
        whose, unit = f"{name}'s load" if name else "a copy", f"pages of {copy.unit} slots"
        claim = (
            f"{whose} pairs the sender's {len(copy.sources)} pages with "
            f"{len(copy.destinations)} of the receiver's"
        )
        what = f"{name}'s {positions(copy.start, copy.stop)} are to be loaded in {unit}"
        return _finding(fault, copy, claim, *[entry(copy, "transferred", what)] * bool(name))
    source = f"{name}'s slots are" if name else f"block {copy.sources[0]} is"
    target = f"block {fault.block}, which is free" if fault.block else "the null block"
    target = f"{fault.rival.request.id}'s block {fault.block}" if fault.rival else target
    verb = "loaded" if copy.is_transfer else "copied"
    return _finding(fault, copy, f"{source} {verb} onto {target}")


def _finding(
    fault: Fault, subject: Allocate | Copy | None, claim: str, *history: HistoryEntry
) -> Finding:
    request = subject.request if subject else None
    return Finding(
        kind=fault.kind,
        step=fault.event.step,
        request=request.id if request else None,
        group=subject.group if subject and request else None,
        position=fault.position if request else None,
        block=fault.block,
        message=claim,
        history=history,
    )
