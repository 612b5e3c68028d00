"""A finding's first line: who needed what, and what was there."""

from sim.caches.groups import NULL_BLOCK
from sim.sanitizer.story import codecs
from sim.sanitizer.story.scene import Scene
from sim.trace.ops import (
    NO_STATE,
    StateRead,
)
from sim.trace.request import Request

_PARTS_OF_IDENTITY = ("another adapter", "another salt", "other weights", "other media")


def claim(scene: Scene) -> str:
    kind, _, position, block, found, rival, miscoding, _ = scene.fault
    name = scene.name
    if miscoding and scene.cache:
        return codecs.claim(name, scene.cache, miscoding)
    if kind == "stale-page" and found and not found.write.request.finite:
        junk = found.write.request.id
        return f"{name} loads the leftovers of {junk}, which can be NaN, in block {block}"
    if kind == "stale-page" and found:
        written, read = scene.groups[found.write.group].dtype, scene.group.dtype
        return f"{name} loads {written} leftovers as {read} in block {block}"
    if kind == "pool-accounting" and rival:
        return f"{name} is given block {block}, which {rival.request.id} still holds"
    subject = f"position {position}"
    if scene.group.kind == "mamba":
        subject = f"its state after {position + 1} tokens"
    if isinstance(scene.op, StateRead) and not scene.op.start:
        subject = "a state of zeros to start from"
    if kind == "wild-write":
        if rival:
            return f"{name} writes {subject} into {rival.request.id}'s block {block}"
        place = "into the null block" if block == NULL_BLOCK else "past the end of its table"
        place = f"into block {block}, which is free" if block else place
        return f"{name} writes {subject} {place}"
    if kind == "ring-overwrite" and found:
        later = found.base + position % scene.group.block_size
        culprit = f"its rejected draft at {later}" if found.rejected else f"position {later}"
        return (
            f"{name} needs position {position} from a ring of {scene.group.block_size}, "
            f"but {culprit} overwrote it"
        )
    if first := scene.hit_before_ring():
        return (
            f"{name} needs {subject} from its ring, but a prefix hit of {first.start} tokens "
            f"skipped it, in the middle of a group of {scene.group.compress_ratio}"
        )
    return f"{name} needs {subject}, but {_what_was_there(scene)}"


def _what_was_there(scene: Scene) -> str:
    block, found = scene.fault.block, scene.fault.found
    if isinstance(scene.op, StateRead) and scene.op.column == NO_STATE:
        return "it starts from zeros"
    if scene.fault.rival:
        return f"it has released block {block}, which the worker's table still names"
    if block is None:
        return "its table ends before it"
    if block == NULL_BLOCK:
        return "its table has the null block there"
    if found is None and scene.shadow.zeroed[block]:
        return f"block {block} holds only zeros there"
    if found is None:
        return f"its slot in block {block} was never written"
    owner = found.write.request.id
    if found.write.request.index < 0:
        return f"block {block} holds the leftovers of {owner} there"
    if found.write.group != scene.op.group:
        return f"block {block} holds {owner}'s data for {scene.label(found.write.group)} there"
    if scene.group.kind == "mamba":
        drafts = ", rejected drafts among them" if found.rejected else ""
        return f"block {block} holds {owner}'s state after {found.base + 1} tokens{drafts}"
    held = found.base + scene.fault.position % scene.group.block_size
    what = "rejected draft at" if found.rejected else "position"
    why = _difference(found.write.request, scene.op.request, held)
    return f"block {block} holds {owner}'s {what} {held} there{why}"


def _difference(writer: Request, reader: Request, position: int) -> str:
    """What sets two requests apart at a position up to which their tokens are the same."""
    if writer.tokens.common_prefix(reader.tokens) <= position:
        return ""
    pairs = zip(_PARTS_OF_IDENTITY, writer.identity, reader.identity, strict=True)
    parts = [name for name, theirs, ours in pairs if theirs != ours]
    return f": the same tokens, with {' and '.join(parts)}" if parts else ""
