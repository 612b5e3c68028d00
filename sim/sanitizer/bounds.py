"""The invariants of extent: tables fit their arrays, zeroing its pages, and page lists pair up."""

from sim.caches.groups import NULL_BLOCK, Group
from sim.findings import Finding, HistoryEntry
from sim.sanitizer.fault import Fault
from sim.sanitizer.ownership import Ownership
from sim.sanitizer.words import event, positions
from sim.trace.ops import Copy, Take, Transfer, Zero


def table_overflow(op: Take, group: Group) -> Fault:
    name, columns = op.request.id, op.column + len(op.blocks)
    place = max(0, group.table_width - op.column)
    claim = f"{name} needs {columns} columns, but the worker's table has {group.table_width}"
    what = f"the {group.kind} group puts block {op.blocks[place]} in column {op.column + place}"
    position = (op.column + place) * group.block_size
    return _told("index-overflow", op, position, op.blocks[place], claim, event(op, "taken", what))


def spill(op: Zero, ownership: Ownership) -> Fault | None:
    """Zeroing that runs on into the next block, when that is in use or does not exist."""
    listed = set(op.blocks)
    for block in op.blocks:
        take, beyond = ownership.taken[block], block + 1
        off_the_end = beyond == len(ownership.holders)
        if not take or beyond in listed or not (off_the_end or ownership.holders[beyond]):
            continue
        history = [event(take, "taken", f"block {block} is taken for {take.request.id}")]
        where = "off the end of the pool"
        if not off_the_end:
            holder = ownership.holders[beyond][0].request.id
            where = f"into {holder}'s block {beyond}"
            if theirs := ownership.taken[beyond]:
                what = f"block {beyond} is taken for {theirs.request.id}"
                history.insert(0, event(theirs, "taken", what))
        what = f"block {block} is zeroed, each layer for more bytes than its page has"
        history.append(event(op, "zeroed", what))
        return _told("wild-write", take, 0, beyond, f"zeroing block {block} runs {where}", *history)
    return None


def into_the_null_block(op: Zero | Copy) -> Fault:
    """Every table pads with the null block, so it must never be written."""
    if isinstance(op, Copy):
        claim = f"block {op.source} is copied onto the null block"
    else:
        claim = "the null block is zeroed, as if it had been handed out"
    told = Finding(kind="wild-write", step=op.step, block=NULL_BLOCK, message=claim)
    return Fault("wild-write", op, 0, NULL_BLOCK, told=told)


def unpaired(op: Transfer) -> Fault:
    name, sent, expected = op.request.id, len(op.sources), len(op.destinations)
    claim = f"{name}'s load pairs the sender's {sent} pages with {expected} of the receiver's"
    what = f"{name}'s {positions(op.start, op.stop)} are to be loaded in pages of {op.unit} slots"
    return _told("block-size-mismatch", op, op.start, None, claim, event(op, "transferred", what))


def _told(
    kind: str,
    op: Take | Transfer,
    position: int,
    block: int | None,
    claim: str,
    *history: HistoryEntry,
) -> Fault:
    finding = Finding(
        kind=kind,
        step=history[-1].step,
        request=op.request.id,
        group=op.group,
        position=position,
        block=block,
        message=claim,
        history=history,
    )
    return Fault(kind, op, position, block, told=finding)
