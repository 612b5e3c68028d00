"""What happened to the faulty block, as far as the shadow remembers."""

from dataclasses import replace

from sim.caches.groups import NULL_BLOCK, Mamba, Ring, ceil_div
from sim.findings import FindingKind, HistoryEntry
from sim.sanitizer.fault import Reason
from sim.sanitizer.shadow import Extent, Received
from sim.sanitizer.story import codecs
from sim.sanitizer.story.scene import Scene
from sim.sanitizer.story.words import entry, freed, loaded, positions
from sim.trace.events import PADDING, Access, Allocate, Cause, Free, Read, Tier, Write
from sim.trace.slots import page_of


def history(scene: Scene) -> tuple[HistoryEntry, ...]:
    fault, entries = scene.fault, []
    if fault.kind is FindingKind.RING_OVERWRITE:
        entries = _ring_writes(scene)
    elif first := scene.hit_before_ring():
        what = f"{scene.name} is admitted with a hit of {first.start} tokens, and an empty ring"
        entries = [entry(first, "hit", what)]
    elif fault.block:
        entries = _of_the_page(scene, fault.block, fault.found)
    elif scene.holding and (drop := scene.holding.last_free):
        place = fault.position // scene.group.block_size - drop.column
        if 0 <= place < len(drop.blocks):
            what = f"block {drop.blocks[place]} is dropped from {scene.name}'s table"
            entries = [entry(drop, "freed", what)]
    return (*entries, _of_the_event(scene))


def _of_the_page(scene: Scene, block: int, found: Extent | None) -> list[HistoryEntry]:
    """The numbers give the order of the entries within a step."""
    owners, zero = scene.ownership, scene.shadow.zeroed[block]
    take, free, hit = owners.taken[block], owners.freed[block], owners.hit.get(block)
    since, received = take.step if take else 0, scene.shadow.received.get(block)
    zero = zero if zero and zero.step >= since else None
    received = received if received and received.copy.step >= since else None
    load = scene.load()
    ranked = [(3, one) for one in _transfer_into(scene, block, since)]
    if free:
        has_window = scene.groups[free.group].is_attention and scene.groups[free.group].frees_early
        ranked.append((5 if free.cause is Cause.FINISHED else 0, freed(free, block, has_window)))
    if take and take is not scene.event:
        filled = zero or (received and not received.copy.failed) or (load and load.step >= since)
        stale = found is not None and found.last_step < since and not filled
        ranked.append((1, _taken(scene, take, block, "; it is not zeroed" if stale else "")))
    if hit and hit.step >= since:
        what = f"{hit.request.id} finds block {block} in the prefix cache"
        changes = found and found.last_step, zero and zero.step, received and received.copy.step
        unchanged = all(step is None or step < hit.step for step in changes)  # type: ignore[operator]
        unchanged = unchanged and not (load and load.step >= hit.step)
        if scene.fault.kind is FindingKind.WRONG_READ and unchanged:
            what += ", though it does not hold this prefix"
            ranked += [(0, one) for one in _preemption_before(scene, hit, free)]
        ranked.append((2, entry(hit, "hit", what)))
    if zero:
        part = "" if zero.reach >= 1 else ", but only in part"
        part = part if block in zero.blocks else f" by the zeroing of block {block - 1}"
        ranked.append((3, entry(zero, "zeroed", f"block {block} is zeroed{part}")))
    if received:
        ranked.append((3, _received(scene, received, block)))
    if load:
        ranked.append((3 if load.block == block else 2, loaded(load, scene.groups[load.group])))
    elif found:
        ranked.append((4 if found.writer.holding else -1, _written(scene, found, block)))
    ranked.sort(key=lambda one: (one[1].last_step, one[0]))
    return [one for _, one in ranked]


def _transfer_into(scene: Scene, block: int, since: int) -> list[HistoryEntry]:
    """Tell of a load that was begun for the block's present owner, and has brought nothing."""
    transfer = scene.shadow.awaited.get(block)
    if transfer is None or transfer.step < since:
        return []
    end = "fails" if transfer.failed else "begins, but nothing has arrived"
    return [entry(transfer, "transferred", f"a load into block {block} {end}")]


def _preemption_before(scene: Scene, hit: Allocate, told: Free | None) -> list[HistoryEntry]:
    """A preempted request with the same prefix may have cached more than it computed."""
    last = scene.ownership.last_preemption
    if last is None or last.step > hit.step or (told and told.request is last.request):
        return []
    if last.request.content.common_prefix(hit.request.content) <= scene.fault.position:
        return []
    return [entry(last, "freed", f"{last.request.id} is preempted, and gives up its blocks")]


def _written(scene: Scene, extent: Extent, block: int) -> HistoryEntry:
    writer, name = extent.writer, extent.writer.request.id
    stop = extent.base + ceil_div(extent.high, scene.shadow.slot_cells[writer.group])
    what = positions(extent.first_position, stop)
    what = f"rejected drafts at {what}" if extent.rejected else what
    if isinstance(scene.groups[writer.group], Mamba):
        what = f"state after {extent.base + 1} tokens"
    received = scene.shadow.received.get(block)
    if not received or received.copy.failed or received.copy.step < extent.last_step:
        what += f" to block {block}"
    if scene.cache and (miscoding := scene.fault.miscoding):
        what += f", {codecs.describe(scene.cache, miscoding.written)}"
    message = f"{scene.label(writer.group)} writes {name}'s {what}"
    return HistoryEntry(
        step=extent.first_step,
        last_step=extent.last_step,
        event="written",
        message=message if writer.holding else f"{name} leaves junk in every block",
        request=name,
    )


def _taken(scene: Scene, take: Allocate, block: int, remark: str = "") -> HistoryEntry:
    what = f"{scene.label(take.group)} takes block {block} for {take.request.id}{remark}"
    return entry(take, "taken", what)


def _received(scene: Scene, received: Received, block: int) -> HistoryEntry:
    copy = received.copy
    pairs = zip(copy.sources, copy.destinations, strict=False)
    group = scene.groups[copy.group]
    pages = [str(page) for page, to in pairs if page_of(copy, group, to).block == block]
    pages = [page for page in pages if page != str(PADDING)]
    listed = ", ".join(pages[:8]) + " and more" * (len(pages) > 8)
    if not copy.is_transfer:
        what = f"block {listed} is" if not copy.unit else f"the slots of page {listed} are"
        return entry(copy, "copied", f"{what} copied onto block {block}")
    is_host = scene.pools[copy.source_pool].tier is Tier.HOST
    source = "host memory" if is_host else f"the {copy.source_pool} node"
    whose = f"its page{'s' * (len(pages) > 1)} {listed}" if pages else "zeros"
    end = f"fails, and leaves block {block} as it was"
    end = end if copy.failed else f"fills block {block} with {whose}"
    load = f"{copy.request.id}'s load" if copy.request else "a load"
    told = entry(copy, "transferred", f"{load} from {source} {end}")
    return replace(told, last_step=received.last_step)


def _ring_writes(scene: Scene) -> list[HistoryEntry]:
    """Tell of the ring being taken, of the needed position's write, and of the write over it."""
    position, block, found = scene.fault.position, scene.fault.block, scene.fault.found
    assert block
    assert found
    assert scene.holding
    take, slot, writes = scene.ownership.taken[block], scene.slot, scene.holding.ring_writes or ()
    entries = [_taken(scene, take, block)] if take else []
    over = [write for write in writes if write.step == found.last_step][-1:]
    under = [w for w in writes if w not in over and w.start <= position < w.rejected_from][-1:]
    for write in under:
        what = f"{_row(scene, write)}; position {position} belongs in slot {slot}"
        entries.append(entry(write, "written", what))
    for write in over:
        what = f"{_row(scene, write)}; position {found.base + slot} lands in slot {slot}"
        entries.append(entry(write, "written", what))
    return entries


def _row(scene: Scene, write: Access) -> str:
    what = f"{scene.name} writes {positions(write.start, write.stop)}"
    rejected = write.stop - write.rejected_from
    if rejected == 1:
        return f"{what} (the last draft is rejected)"
    return f"{what} (the last {rejected} drafts are rejected)" if rejected else what


def _of_the_event(scene: Scene) -> HistoryEntry:
    event, block = scene.event, scene.fault.block
    if isinstance(event, Allocate):
        return _taken(scene, event, block or NULL_BLOCK, " as well")
    if isinstance(event, Read):
        return entry(event, "read", f"{scene.name} {_reading(scene, event)}")
    if isinstance(event, Write):
        return entry(event, "written", f"{scene.name} writes {positions(event.start, event.stop)}")
    return entry(event, "freed", f"{scene.name} frees block {block}")


def _reading(scene: Scene, read: Read) -> str:
    fault, group, label = scene.fault, scene.group, scene.label(read.group)
    if scene.is_state:
        source = f"block {read.blocks[0]}" if read.blocks else "a column past its table"
        loads = read.length or read.blocks
        return f"{f'goes on from the state in {source}' if loads else 'loads no state'} for {label}"
    if isinstance(group, Ring):
        first = group.first_needed(fault.position)
        members = positions(first, first + group.compress_ratio)
        return f"compresses {members}, and reads slot {scene.slot} as position {fault.position}"
    if fault.kind is FindingKind.STALE_PAGE:
        unit = "kernel block" if read.tile == group.kernel_block_size else "tile"
        unit = "page" if read.tile == group.block_size else f"{unit} of {read.tile}"
        return f"writes {positions(read.start, read.stop)}, and attention loads the whole {unit}"
    what = f"attends to {positions(group.first_needed(read.start), read.stop)} in {label}"
    if fault.reason is Reason.LENGTH:
        what += f", with a sequence length of {read.length}"
    elif fault.block and scene.holding not in scene.ownership.holders(fault.block):
        what += f", through a table that names block {fault.block}, which it does not hold"
    if scene.cache and fault.miscoding:
        what += f", and decodes {codecs.describe(scene.cache, fault.miscoding.read)}"
    return what
