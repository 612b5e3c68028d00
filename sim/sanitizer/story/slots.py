"""A map of the faulty block, one character for each slot."""

from sim.caches.groups import ceil_div, round_down
from sim.sanitizer.reads import may_share
from sim.sanitizer.shadow import Extent
from sim.sanitizer.story.scene import Scene
from sim.trace.ops import (
    Litter,
    Read,
)


def slot_map(scene: Scene) -> str | None:
    """w: written by this request or for its prefix, !: stale and dangerous, X: the faulty slot,
    r: a rejected draft, o: other content, and a dot for zeros."""
    block = scene.fault.block
    if not block or scene.group.kind == "mamba" or scene.cache:
        return None
    width, size = scene.shadow.slot_cells[scene.op.group], scene.group.block_size
    slots = ["."] * size
    # Where extents share a slot, the worst of them shows.
    marked = [(_mark(scene, extent), extent) for extent in scene.shadow.page(block)]
    for mark, extent in sorted(marked, key=lambda entry: "wro!".index(entry[0])):
        start, stop = extent.low // width, ceil_div(extent.high, width)
        slots[start:stop] = mark * (stop - start)
    if scene.fault.kind == "stale-page" and isinstance(scene.op, Read):
        # Leftovers in kernel blocks that were not loaded are not this finding's.
        position = scene.fault.position
        low = round_down(position, scene.op.granule) - round_down(position, size)
        loaded = range(low, low + scene.op.granule)
        slots = [m if m != "!" or slot in loaded else "o" for slot, m in enumerate(slots)]
    elif scene.fault.kind != "pool-accounting":
        slots[scene.fault.position % size] = "X"
    return "".join(slots)


def _mark(scene: Scene, extent: Extent) -> str:
    write = extent.write
    if write.group != scene.op.group or isinstance(write, Litter):
        return "!" if scene.is_poison(extent, scene.op.group) else "o"
    if extent.rejected:
        return "r"
    stop = extent.base + extent.high // scene.shadow.slot_cells[write.group]
    ours = may_share(write.request, scene.op.request) >= stop
    return "w" if ours else "o"
