"""The address that an engine computed, beside the one that the request's block table gives."""

from sim.caches.groups import NULL_BLOCK, Group, Mamba, Ring
from sim.findings import Address, Place
from sim.sanitizer.fault import Fault, Reason
from sim.sanitizer.memory import Memory
from sim.sanitizer.ownership import Holding
from sim.sanitizer.reads import may_share
from sim.trace.events import Access, Event, Load, Read, Write
from sim.trace.slots import locate

_OF_NO_SLOT = (Reason.LENGTH, Reason.WINDOW, Reason.MASK)


def address_of(fault: Fault, culprit: Event, memory: Memory) -> Address | None:
    """`culprit` is the event that is blamed for the fault. It may be the fault's own."""
    event = fault.event
    if not isinstance(event, Read | Write) or event.tree or event.request.is_dummy:
        return None
    if fault.race or fault.miscoding or fault.reason in _OF_NO_SLOT:
        return None
    group = memory.groups[event.group]
    holding = memory.ownership.holdings[event.group].get(event.request)
    access, position, computed = _blamed_access(fault, event, culprit, group)
    if not isinstance(group, Mamba):
        right = _by_the_table(holding, group, position)
    elif not (isinstance(access, Read) and access.start and holding):
        return None  # Any of a request's blocks may take a state, so none is the right one.
    elif not (right := _of_the_state(holding, position, memory)):
        return None
    return Address(
        access={Read: "read", Write: "write", Load: "load"}[type(access)],
        step=access.step,
        request=event.request.id,
        position=position,
        is_state=isinstance(group, Mamba),
        computed=computed,
        right=right,
    )


def _blamed_access(
    fault: Fault, event: Read | Write, culprit: Event, group: Group
) -> tuple[Event, int, Place | None]:
    """A read may meet the damage of an earlier write or load, whose address is the one to show."""
    place, found = _located(event, group, fault.position), fault.found
    if isinstance(culprit, Write) and not culprit.tree:
        is_own = (culprit.request, culprit.group) == (event.request, event.group)
        went_to = _located(culprit, group, fault.position)
        if is_own and culprit.start <= fault.position < culprit.stop and went_to != place:
            return culprit, fault.position, went_to
    if isinstance(culprit, Write | Load) and place and found and group.is_attention:
        held = found.base + place.slot
        is_own = found.writer.group == event.group and not found.rejected
        is_own = is_own and may_share(found.writer.request, event.request) > held
        if is_own and held != fault.position:  # It put another position in this one's slot.
            return culprit, held, place
    return event, fault.position, place


def _located(access: Access, group: Group, position: int) -> Place | None:
    runs = locate(access, group, position, position + 1)
    return next((Place(run.block, run.slots.start) for run in runs), None)


def _by_the_table(holding: Holding | None, group: Group, position: int) -> Place | None:
    column, slot = divmod(position, group.block_size)
    column = 0 if isinstance(group, Ring) else column
    table = holding.table if holding else []
    block = table[column] if 0 <= column < len(table) else NULL_BLOCK
    return None if block == NULL_BLOCK else Place(block, slot)


def _of_the_state(holding: Holding, position: int, memory: Memory) -> Place | None:
    """Return the request's block that holds its state after this position, if one does."""
    for block in filter(None, (*holding.table, *holding.outside)):
        for extent in memory.shadow.page(block):
            writer = extent.writer
            is_due = (writer.group, extent.base) == (
                holding.group,
                position,
            ) and not extent.rejected
            if is_due and may_share(writer.request, holding.request) > position:
                return Place(block, 0)
    return None
