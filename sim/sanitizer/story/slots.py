"""A map of the faulty block, with one character for each slot."""

from sim.caches.groups import ceil_div
from sim.findings import FindingKind
from sim.sanitizer.reads import may_share
from sim.sanitizer.shadow import Extent
from sim.sanitizer.story.scene import Scene
from sim.trace.events import Read


def slot_map(scene: Scene) -> str | None:
    """In the map, w is written by this request or for its prefix, ! is stale and dangerous, X is
    the faulty slot, r is a rejected draft, o is other content, and a dot is zeros."""
    block = scene.fault.block
    if not block or scene.is_state or scene.cache:
        return None
    width = scene.shadow.slot_cells[scene.event.group]
    slots = ["."] * scene.group.block_size
    # Where extents share a slot, the worst of them shows.
    marked = [(_mark(scene, extent), extent) for extent in scene.shadow.page(block)]
    for mark, extent in sorted(marked, key=lambda entry: "wro!".index(entry[0])):
        start, stop = extent.low // width, ceil_div(extent.high, width)
        slots[start:stop] = mark * (stop - start)
    if scene.fault.kind is FindingKind.STALE_PAGE and isinstance(scene.event, Read):
        # Leftovers in kernel blocks that were not loaded are not this finding's.
        low = scene.slot - scene.fault.position % scene.event.tile
        loaded = range(low, low + scene.event.tile)
        slots = [m if m != "!" or slot in loaded else "o" for slot, m in enumerate(slots)]
    elif scene.fault.kind is not FindingKind.POOL_ACCOUNTING:
        slots[scene.slot] = "X"
    return "".join(slots)


def _mark(scene: Scene, extent: Extent) -> str:
    writer, group = extent.writer, scene.event.group
    if writer.group != group or writer.holding is None:
        return "!" if scene.is_poison(writer, group) else "o"
    if extent.rejected:
        return "r"
    stop = extent.base + extent.high // scene.shadow.slot_cells[group]
    return "w" if may_share(writer.request, scene.event.request) >= stop else "o"
