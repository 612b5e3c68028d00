"""A finding's first line: who needed what, and what was there."""

from sim.caches.groups import NULL_BLOCK
from sim.findings import FindingKind
from sim.sanitizer.fault import Reason
from sim.sanitizer.story import codecs
from sim.sanitizer.story.scene import Scene
from sim.trace.events import Free, Read
from sim.trace.request import NOBODY, Request

_PARTS_OF_IDENTITY = ("another adapter", "another salt", "other weights", "other media")


def claim(scene: Scene) -> str:
    fault, event, name = scene.fault, scene.event, scene.name
    position, block, found = fault.position, fault.block, fault.found
    if fault.miscoding and scene.cache:
        return codecs.claim(name, scene.cache, fault.miscoding)
    if fault.kind is FindingKind.STALE_PAGE and found:
        writer = found.writer.request
        if not writer.finite:
            return f"{name} loads the leftovers of {writer.id}, which can be NaN, in block {block}"
        written, read = scene.groups[found.writer.group].dtype, scene.group.dtype
        return f"{name} loads {written} leftovers as {read} in block {block}"
    if fault.kind is FindingKind.POOL_ACCOUNTING:
        if isinstance(event, Free):
            return f"{name} frees block {block}, which it does not hold"
        owner = fault.rival.request.id if fault.rival else "the prefix cache"
        return f"{name} is given block {block}, which {owner} still holds"
    subject = f"its state after {position + 1} tokens" if scene.is_state else f"position {position}"
    if isinstance(event, Read):
        if scene.is_state and not event.start:
            subject = "a state of zeros to start from"
        return _of_a_read(scene, event, subject)
    if fault.rival and fault.rival.request is event.request and fault.rival.group != event.group:
        own, other = scene.label(event.group), scene.label(fault.rival.group)
        return f"{name} writes {subject} of {own} into block {block}, which it holds for {other}"
    if fault.rival:
        return f"{name} writes {subject} into {fault.rival.request.id}'s block {block}"
    place = "into the null block" if block == NULL_BLOCK else "past the end of its table"
    if block:
        is_cached = scene.ownership.cached[block]
        place = f"into block {block}, which {'the prefix cache holds' if is_cached else 'is free'}"
    return f"{name} writes {subject} {place}"


def _of_a_read(scene: Scene, read: Read, subject: str) -> str:
    fault, name, group = scene.fault, scene.name, scene.group
    if fault.reason is Reason.LENGTH and not (scene.is_state and not read.length):
        due = group.needed(read.start, read.stop).stop
        held = f"{due} position{'s' * (due != 1)}"
        return f"{name} has {held} in its cache, but its kernel is told of {read.length}"
    if fault.reason is Reason.WINDOW:
        due = group.first_needed(fault.position)
        window = f"a window of {read.window}" if read.window else "no window"
        return f"{name}'s {subject} must attend from position {due}, but its kernel has {window}"
    if fault.reason is Reason.MASK:
        return f"{name}'s draft at {subject} attends to other drafts than its ancestors"
    if fault.kind is FindingKind.RING_OVERWRITE and fault.found:
        later = fault.found.base + scene.slot
        culprit = f"its rejected draft at {later}" if fault.found.rejected else f"position {later}"
        ring = f"a ring of {group.block_size}"
        return f"{name} needs {subject} from {ring}, but {culprit} overwrote it"
    if first := scene.hit_before_ring():
        return (
            f"{name} needs {subject} from its ring, but a prefix hit of {first.start} tokens "
            f"skipped it, in the middle of a group of {group.compress_ratio}"
        )
    load = scene.load() if fault.reason is Reason.CONTENT else None
    when = f", loaded in step {load.step}" if load else ""
    return f"{name} needs {subject}, but {_what_was_there(scene)}{when}"


def _what_was_there(scene: Scene) -> str:
    block, found, reason = scene.fault.block, scene.fault.found, scene.fault.reason
    if reason is Reason.LENGTH:
        return "it starts from zeros"
    if reason is Reason.RELEASED:
        return f"it has released block {block}, which the worker's table still names"
    if reason is Reason.UNOWNED:
        return f"the worker's table names block {block}, which is free"
    if block is None:
        is_before = isinstance(scene.event, Read) and scene.fault.position < scene.event.base
        return "its table starts after it" if is_before else "its table ends before it"
    if block == NULL_BLOCK:
        return "its table has the null block there"
    if found is None and (scene.shadow.zeroed[block] or scene.load()):
        return f"block {block} holds only zeros there"
    if found is None:
        return f"its slot in block {block} was never written"
    writer = found.writer.request
    if writer is NOBODY:
        return f"block {block} holds bytes there that belong to no position"
    if writer.is_dummy:
        return f"block {block} holds the leftovers of {writer.id} there"
    if found.writer.group != scene.event.group:
        return f"block {block} holds {writer.id}'s data for {scene.label(found.writer.group)} there"
    if scene.is_state:
        drafts = ", rejected drafts among them" if found.rejected else ""
        return f"block {block} holds {writer.id}'s state after {found.base + 1} tokens{drafts}"
    held, what = found.base + scene.slot, "rejected draft at" if found.rejected else "position"
    why = _difference(writer, scene.event.request, held)
    return f"block {block} holds {writer.id}'s {what} {held} there{why}"


def _difference(writer: Request, reader: Request, position: int) -> str:
    """Say what sets two requests apart at a position up to which their tokens are the same."""
    if writer.tokens.common_prefix(reader.tokens) <= position:
        return ""
    pairs = zip(_PARTS_OF_IDENTITY, writer.identity, reader.identity, strict=True)
    parts = [name for name, theirs, ours in pairs if theirs != ours]
    return f": the same tokens, with {' and '.join(parts)}" if parts else ""
