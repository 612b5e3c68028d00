"""What happened to the faulty block, as far as the shadow remembers."""

from sim.caches.groups import NULL_BLOCK, ceil_div
from sim.findings import HistoryEntry
from sim.sanitizer.reads import first_needed
from sim.sanitizer.shadow import Extent
from sim.sanitizer.story import codecs
from sim.sanitizer.story.scene import Scene
from sim.sanitizer.words import FREED_BECAUSE, event, positions
from sim.trace.ops import (
    HOST,
    NO_STATE,
    PADDING,
    Access,
    Litter,
    Read,
    Release,
    StateRead,
    StateWrite,
    Take,
    Transfer,
)


def history(scene: Scene) -> tuple[HistoryEntry, ...]:
    block, found = scene.fault.block, scene.fault.found
    events: list[HistoryEntry] = []
    if scene.fault.kind == "ring-overwrite":
        events += _ring_writes(scene)
    elif first := scene.hit_before_ring():
        what = f"{scene.name} is admitted with a hit of {first.start} tokens, and an empty ring"
        events.append(event(first, "hit", what))
    elif block:
        events += _page_events(scene, block, found)
    elif drop := scene.holding.last_drop:
        column = scene.fault.position // scene.group.block_size
        column = (scene.op.column if isinstance(scene.op, StateRead) else column) - drop.column
        if 0 <= column < len(drop.blocks):
            what = f"block {drop.blocks[column]} is dropped from {scene.name}'s table"
            events.append(event(drop, "freed", what))
    return (*events, _last_event(scene))


def _page_events(scene: Scene, block: int, found: Extent | None) -> list[HistoryEntry]:
    """What is remembered of the page. The numbers are the order of events within a step."""
    owners, zero = scene.ownership, scene.shadow.zeroed[block]
    take, freed, hit = owners.taken[block], owners.freed[block], owners.hit[block]
    since, load = take.step if take else 0, scene.shadow.received.get(block)
    ranked: list[tuple[int, HistoryEntry]] = []
    if freed:
        ranked.append((5 if freed.cause == "finished" else 0, _freed(scene, freed, block)))
    if take:
        zeroed = zero is not None and zero.step >= since
        filled = zeroed or (load is not None and load.step >= since and not load.failed)
        stale = found is not None and found.write.step < since and not filled
        ranked.append((1, _taken(scene, take, block, "; it is not zeroed" if stale else "")))
    if hit and hit.step >= since:
        what = f"{hit.request.id} finds block {block} in the prefix cache"
        if _was_wrong_when(scene, hit, block, found):
            what += ", though it does not hold this prefix"
            ranked += [(0, one) for one in _preemption_before(scene, hit, freed)]
        ranked.append((2, event(hit, "hit", what)))
    if zero and zero.step >= since:
        part = "" if zero.reach >= 1 else ", but only in part"
        part = part if block in zero.blocks else f" by the zeroing of block {block - 1}"
        ranked.append((3, event(zero, "zeroed", f"block {block} is zeroed{part}")))
    if (copy := scene.shadow.copied.get(block)) and copy.step >= since:
        what = f"block {copy.source} is copied onto block {block}"
        ranked.append((3, event(copy, "copied", what)))
    if load and load.step >= since:
        ranked.append((3, _loaded(scene, load, block)))
    if found:
        ranked.append((-1 if isinstance(found.write, Litter) else 4, _written(scene, found, block)))
    ranked.sort(key=lambda entry: (entry[1].last_step, entry[0]))
    return [one for _, one in ranked]


def _was_wrong_when(scene: Scene, hit: Take, block: int, found: Extent | None) -> bool:
    changes = found and found.write, scene.shadow.zeroed[block], scene.shadow.copied.get(block)
    ends = [op.last_step if isinstance(op, Access) else op.step for op in changes if op]
    return scene.fault.kind == "wrong-read" and max(ends, default=-1) < hit.step


def _preemption_before(scene: Scene, hit: Take, told: Release | None) -> list[HistoryEntry]:
    """Of a request with the same prefix, which may have cached more than it computed."""
    last = scene.ownership.last_preemption
    if last is None or last.step > hit.step or (told and told.request is last.request):
        return []
    if last.request.content.common_prefix(hit.request.content) <= scene.fault.position:
        return []
    return [event(last, "freed", f"{last.request.id} is preempted, and gives up its blocks")]


def _written(scene: Scene, extent: Extent, block: int) -> HistoryEntry:
    write = extent.write
    if isinstance(write, Litter):
        return event(write, "written", f"{write.request.id} leaves junk in every block")
    stop = extent.base + ceil_div(extent.high, scene.shadow.slot_cells[write.group])
    what = positions(extent.first_position, stop)
    what = f"rejected drafts at {what}" if extent.rejected else what
    if isinstance(write, StateWrite):
        what = f"state after {extent.base + 1} tokens"
    copy = scene.shadow.copied.get(block)
    load = scene.shadow.received.get(block)
    moved = load and not load.failed and load.step >= write.last_step
    where = "" if moved or (copy and copy.step > write.last_step) else f" to block {block}"
    if scene.cache and (miscoding := scene.fault.miscoding):
        where += f", {codecs.describe(scene.cache, miscoding.written)}"
    return HistoryEntry(
        step=extent.first_step,
        last_step=write.last_step,
        event="written",
        request=write.request.id,
        message=f"{scene.label(write.group)} writes {write.request.id}'s {what}{where}",
    )


def _freed(scene: Scene, release: Release, block: int) -> HistoryEntry:
    because = FREED_BECAUSE[release.cause].format(release.request.id)
    group = scene.groups[release.group]
    if release.cause == "window" and not (group.window or group.chunk):
        because = f"leaves {release.request.id}'s table"
    return event(release, "freed", f"block {block} {because} and returns to the pool")


def _taken(scene: Scene, take: Take, block: int, remark: str = "") -> HistoryEntry:
    what = f"{scene.label(take.group)} takes block {block} for {take.request.id}{remark}"
    return event(take, "taken", what)


def _ring_writes(scene: Scene) -> list[HistoryEntry]:
    """The ring being taken, the write of the needed position, and the write over it."""
    position, block, found = scene.fault.position, scene.fault.block, scene.fault.found
    assert block
    assert found
    take, slot = scene.ownership.taken[block], position % scene.group.block_size
    events = [_taken(scene, take, block)] if take else []
    for write in reversed(scene.holding.ring_writes or ()):
        if write is not found.write and write.start <= position < write.rejected_from:
            what = f"{_row(scene, write)}; position {position} belongs in slot {slot}"
            events.append(event(write, "written", what))
            break
    what = f"{_row(scene, found.write)}; position {found.base + slot} lands in slot {slot}"
    return [*events, event(found.write, "written", what)]


def _row(scene: Scene, write: Access) -> str:
    what = f"{scene.name} writes {positions(write.start, write.stop)}"
    rejected = write.stop - write.rejected_from
    if rejected == 1:
        return f"{what} (the last draft is rejected)"
    return f"{what} (the last {rejected} drafts are rejected)" if rejected else what


def _last_event(scene: Scene) -> HistoryEntry:
    op, group, position = scene.op, scene.group, scene.fault.position
    if isinstance(op, Take):
        return _taken(scene, op, scene.fault.block or NULL_BLOCK, " as well")
    if isinstance(op, StateRead):
        what = f"goes on from the state in column {op.column} of its table"
        what = "loads no state" if op.column == NO_STATE else what
        return event(op, "read", f"{scene.name} {what} for {scene.label(op.group)}")
    if not isinstance(op, Read):
        return event(op, "written", f"{scene.name} writes {positions(op.start, op.stop)}")
    if group.kind == "ring":
        first = position - position % group.compress_ratio
        members = positions(first, first + group.compress_ratio)
        slot = position % group.block_size
        what = f"compresses {members}, and reads slot {slot} as position {position}"
    elif scene.fault.kind == "stale-page":
        unit = "kernel block" if op.granule == group.kernel_block_size else "tile"
        unit = "page" if op.granule == group.block_size else f"{unit} of {op.granule}"
        what = f"writes {positions(op.start, op.stop)}, and attention loads the whole {unit}"
    else:
        needed = positions(first_needed(group, op.start), op.stop)
        what = f"attends to {needed} in {scene.label(op.group)}"
        block = scene.fault.block
        if block and scene.holding not in scene.ownership.holders[block]:
            what += f", through a table that names block {block}, which it does not hold"
        if scene.cache and (miscoding := scene.fault.miscoding):
            what += f", and decodes {codecs.describe(scene.cache, miscoding.read)}"
    return event(op, "read", f"{scene.name} {what}")


def _loaded(scene: Scene, load: Transfer, block: int) -> HistoryEntry:
    source = "host memory" if load.source_pool == HOST else f"the {load.source_pool} node"
    per_block = scene.groups[load.group].page_slots // load.unit
    pairs = zip(load.sources, load.destinations, strict=False)
    pages = [str(page) for page, to in pairs if to // per_block == block and page != PADDING]
    whose = f"its page{'s' * (len(pages) > 1)} {', '.join(pages[:8])}" if pages else "zeros"
    end = f"fills block {block} with {whose}{' and more' * (len(pages) > 8)}"
    end = f"fails, and leaves block {block} as it was" if load.failed else end
    what = f"{load.request.id}'s load from {source} {end}"
    return HistoryEntry(step=load.step, last_step=load.last_step, event="transferred", message=what)
