"""From a Fault to a Finding: the claim, the history of the page, and a map of its slots."""

from sim.core.findings import Event, Finding
from sim.core.groups import NULL_BLOCK, ceil_div, round_down
from sim.core.ops import (
    HOST,
    NO_STATE,
    Access,
    Litter,
    Read,
    Release,
    StateRead,
    StateWrite,
    Take,
    Transfer,
)
from sim.core.request import Request
from sim.sanitizer import codec_story
from sim.sanitizer.fault import Fault
from sim.sanitizer.reads import first_needed, may_share
from sim.sanitizer.sanitizer import Sanitizer
from sim.sanitizer.shadow import Extent
from sim.sanitizer.words import FREED_BECAUSE, event, positions

_PARTS_OF_IDENTITY = ("another adapter", "another salt", "other weights", "other media")


def tell(fault: Fault, sanitizer: Sanitizer) -> Finding:
    """Call it before the sanitizer sees another Op."""
    if fault.told:
        return fault.told
    story = _Story(fault, sanitizer)
    return Finding(
        kind=fault.kind,
        step=fault.op.step,
        request=fault.op.request.id,
        group=fault.op.group,
        position=fault.position,
        block=fault.block,
        message=story.claim(),
        history=story.history(),
        slots=story.slot_map(),
        layer=story.cache.layer if story.cache else None,
    )


def _loaded(load: Transfer, block: int) -> Event:
    source = "host memory" if load.source_pool == HOST else f"the {load.source_pool} node"
    what = f"{load.request.id}'s load from {source} "
    what += f"fails, and leaves block {block} as it was" if load.failed else f"fills block {block}"
    return Event(step=load.step, last_step=load.last_step, event="transferred", message=what)


def _difference(writer: Request, reader: Request, position: int) -> str:
    """What sets two requests apart at a position up to which their tokens are the same."""
    if writer.tokens.common_prefix(reader.tokens) <= position:
        return ""
    pairs = zip(_PARTS_OF_IDENTITY, writer.identity, reader.identity, strict=True)
    parts = [name for name, theirs, ours in pairs if theirs != ours]
    return f": the same tokens, with {' and '.join(parts)}" if parts else ""


class _Story:
    def __init__(self, fault: Fault, sanitizer: Sanitizer) -> None:
        assert not isinstance(fault.op, Transfer)
        self._fault = fault
        self._op = fault.op
        self._name = fault.op.request.id
        self._groups = sanitizer.groups
        self._group = sanitizer.groups[fault.op.group]
        self._shadow = sanitizer.shadow
        self._ownership = sanitizer.ownership
        self._is_poison = sanitizer.reads.is_poison
        self._holding = sanitizer.ownership.holding(fault.op.request, fault.op.group)
        self.cache = self._group.caches[fault.miscoding.cache] if fault.miscoding else None

    def claim(self) -> str:
        kind, _, position, block, found, rival, miscoding, _ = self._fault
        name = self._name
        if miscoding and self.cache:
            return codec_story.claim(name, self.cache, miscoding)
        if kind == "stale-page" and found and not found.write.request.finite:
            junk = found.write.request.id
            return f"{name} loads the leftovers of {junk}, which can be NaN, in block {block}"
        if kind == "stale-page" and found:
            written, read = self._groups[found.write.group].dtype, self._group.dtype
            return f"{name} loads {written} leftovers as {read} in block {block}"
        if kind == "pool-accounting" and rival:
            return f"{name} is given block {block}, which {rival.request.id} still holds"
        subject = f"position {position}"
        if self._group.kind == "mamba":
            subject = f"its state after {position + 1} tokens"
        if isinstance(self._op, StateRead) and not self._op.start:
            subject = "a state of zeros to start from"
        if kind == "wild-write":
            if rival:
                return f"{name} writes {subject} into {rival.request.id}'s block {block}"
            place = "into the null block" if block == NULL_BLOCK else "past the end of its table"
            place = f"into block {block}, which is free" if block else place
            return f"{name} writes {subject} {place}"
        if kind == "ring-overwrite" and found:
            later = found.base + position % self._group.block_size
            culprit = f"its rejected draft at {later}" if found.rejected else f"position {later}"
            return (
                f"{name} needs position {position} from a ring of {self._group.block_size}, "
                f"but {culprit} overwrote it"
            )
        if first := self._hit_before_ring():
            return (
                f"{name} needs {subject} from its ring, but a prefix hit of {first.start} tokens "
                f"skipped it, in the middle of a group of {self._group.compress_ratio}"
            )
        return f"{name} needs {subject}, but {self._what_was_there()}"

    def history(self) -> tuple[Event, ...]:
        block, found = self._fault.block, self._fault.found
        events: list[Event] = []
        if self._fault.kind == "ring-overwrite":
            events += self._ring_writes()
        elif first := self._hit_before_ring():
            what = f"{self._name} is admitted with a hit of {first.start} tokens, and an empty ring"
            events.append(event(first, "hit", what))
        elif block:
            events += self._page_events(block, found)
        elif drop := self._holding.last_drop:
            column = self._fault.position // self._group.block_size
            column = (self._op.column if isinstance(self._op, StateRead) else column) - drop.column
            if 0 <= column < len(drop.blocks):
                what = f"block {drop.blocks[column]} is dropped from {self._name}'s table"
                events.append(event(drop, "freed", what))
        return (*events, self._last_event())

    def slot_map(self) -> str | None:
        """w: written by this request or for its prefix, !: stale and dangerous, X: the faulty slot,
        r: a rejected draft, o: other content, and a dot for zeros."""
        block = self._fault.block
        if not block or self._group.kind == "mamba" or self.cache:
            return None
        width, size = self._shadow.slot_cells[self._op.group], self._group.block_size
        slots = ["."] * size
        # Where extents share a slot, the worst of them shows.
        marked = [(self._mark(extent), extent) for extent in self._shadow.page(block)]
        for mark, extent in sorted(marked, key=lambda entry: "wro!".index(entry[0])):
            start, stop = extent.low // width, ceil_div(extent.high, width)
            slots[start:stop] = mark * (stop - start)
        if self._fault.kind == "stale-page" and isinstance(self._op, Read):
            # Leftovers in kernel blocks that were not loaded are not this finding's.
            position = self._fault.position
            low = round_down(position, self._op.granule) - round_down(position, size)
            loaded = range(low, low + self._op.granule)
            slots = [m if m != "!" or slot in loaded else "o" for slot, m in enumerate(slots)]
        elif self._fault.kind != "pool-accounting":
            slots[self._fault.position % size] = "X"
        return "".join(slots)

    def _hit_before_ring(self) -> Read | None:
        """The ring's first row, if the faulty position lies before it."""
        first = self._holding.first_ring_read
        return first if first and self._fault.position < first.start else None

    def _mark(self, extent: Extent) -> str:
        write = extent.write
        if write.group != self._op.group or isinstance(write, Litter):
            return "!" if self._is_poison(extent, self._op.group) else "o"
        if extent.rejected:
            return "r"
        stop = extent.base + extent.high // self._shadow.slot_cells[write.group]
        ours = may_share(write.request, self._op.request) >= stop
        return "w" if ours else "o"

    def _what_was_there(self) -> str:
        block, found = self._fault.block, self._fault.found
        if isinstance(self._op, StateRead) and self._op.column == NO_STATE:
            return "it starts from zeros"
        if self._fault.rival:
            return f"it has released block {block}, which the worker's table still names"
        if block is None:
            return "its table ends before it"
        if block == NULL_BLOCK:
            return "its table has the null block there"
        if found is None and self._shadow.zeroed[block]:
            return f"block {block} holds only zeros there"
        if found is None:
            return f"its slot in block {block} was never written"
        owner = found.write.request.id
        if found.write.request.index < 0:
            return f"block {block} holds the leftovers of {owner} there"
        if found.write.group != self._op.group:
            return f"block {block} holds {owner}'s data for {self._label(found.write.group)} there"
        if self._group.kind == "mamba":
            drafts = ", rejected drafts among them" if found.rejected else ""
            return f"block {block} holds {owner}'s state after {found.base + 1} tokens{drafts}"
        held = found.base + self._fault.position % self._group.block_size
        what = "rejected draft at" if found.rejected else "position"
        why = _difference(found.write.request, self._op.request, held)
        return f"block {block} holds {owner}'s {what} {held} there{why}"

    def _page_events(self, block: int, found: Extent | None) -> list[Event]:
        """What is remembered of the page. The numbers are the order of events within a step."""
        owners, zero = self._ownership, self._shadow.zeroed[block]
        take, freed, hit = owners.taken[block], owners.freed[block], owners.hit[block]
        since, load = take.step if take else 0, self._shadow.received.get(block)
        ranked: list[tuple[int, Event]] = []
        if freed:
            ranked.append((5 if freed.cause == "finished" else 0, self._freed(freed, block)))
        if take:
            zeroed = zero is not None and zero.step >= since
            filled = zeroed or (load is not None and load.step >= since and not load.failed)
            stale = found is not None and found.write.step < since and not filled
            ranked.append((1, self._taken(take, block, "; it is not zeroed" if stale else "")))
        if hit and hit.step >= since:
            what = f"{hit.request.id} finds block {block} in the prefix cache"
            if self._was_wrong_when(hit, block, found):
                what += ", though it does not hold this prefix"
                ranked += [(0, one) for one in self._preemption_before(hit, freed)]
            ranked.append((2, event(hit, "hit", what)))
        if zero and zero.step >= since:
            ranked.append((3, event(zero, "zeroed", f"block {block} is zeroed")))
        if (copy := self._shadow.copied.get(block)) and copy.step >= since:
            what = f"block {copy.source} is copied onto block {block}"
            ranked.append((3, event(copy, "copied", what)))
        if load and load.step >= since:
            ranked.append((3, _loaded(load, block)))
        if found:
            ranked.append(
                (-1 if isinstance(found.write, Litter) else 4, self._written(found, block))
            )
        ranked.sort(key=lambda entry: (entry[1].last_step, entry[0]))
        return [one for _, one in ranked]

    def _was_wrong_when(self, hit: Take, block: int, found: Extent | None) -> bool:
        changes = found and found.write, self._shadow.zeroed[block], self._shadow.copied.get(block)
        ends = [op.last_step if isinstance(op, Access) else op.step for op in changes if op]
        return self._fault.kind == "wrong-read" and max(ends, default=-1) < hit.step

    def _preemption_before(self, hit: Take, told: Release | None) -> list[Event]:
        """Of a request with the same prefix, which may have cached more than it computed."""
        last = self._ownership.last_preemption
        if last is None or last.step > hit.step or (told and told.request is last.request):
            return []
        if last.request.content.common_prefix(hit.request.content) <= self._fault.position:
            return []
        return [event(last, "freed", f"{last.request.id} is preempted, and gives up its blocks")]

    def _written(self, extent: Extent, block: int) -> Event:
        write = extent.write
        if isinstance(write, Litter):
            return event(write, "written", f"{write.request.id} leaves junk in every block")
        stop = extent.base + ceil_div(extent.high, self._shadow.slot_cells[write.group])
        what = positions(extent.first_position, stop)
        what = f"rejected drafts at {what}" if extent.rejected else what
        if isinstance(write, StateWrite):
            what = f"state after {extent.base + 1} tokens"
        copy = self._shadow.copied.get(block)
        load = self._shadow.received.get(block)
        moved = load and not load.failed and load.step >= write.last_step
        where = "" if moved or (copy and copy.step > write.last_step) else f" to block {block}"
        if self.cache and (miscoding := self._fault.miscoding):
            where += f", {codec_story.describe(self.cache, miscoding.written)}"
        return Event(
            step=extent.first_step,
            last_step=write.last_step,
            event="written",
            message=f"{self._label(write.group)} writes {write.request.id}'s {what}{where}",
        )

    def _freed(self, release: Release, block: int) -> Event:
        because = FREED_BECAUSE[release.cause].format(release.request.id)
        group = self._groups[release.group]
        if release.cause == "window" and not (group.window or group.chunk):
            because = f"leaves {release.request.id}'s table"
        return event(release, "freed", f"block {block} {because} and returns to the pool")

    def _taken(self, take: Take, block: int, remark: str = "") -> Event:
        what = f"{self._label(take.group)} takes block {block} for {take.request.id}{remark}"
        return event(take, "taken", what)

    def _ring_writes(self) -> list[Event]:
        """The ring being taken, the write of the needed position, and the write over it."""
        position, block, found = self._fault.position, self._fault.block, self._fault.found
        assert block
        assert found
        take, slot = self._ownership.taken[block], position % self._group.block_size
        events = [self._taken(take, block)] if take else []
        for write in reversed(self._holding.ring_writes or ()):
            if write is not found.write and write.start <= position < write.rejected_from:
                what = f"{self._row(write)}; position {position} belongs in slot {slot}"
                events.append(event(write, "written", what))
                break
        what = f"{self._row(found.write)}; position {found.base + slot} lands in slot {slot}"
        return [*events, event(found.write, "written", what)]

    def _row(self, write: Access) -> str:
        what = f"{self._name} writes {positions(write.start, write.stop)}"
        rejected = write.stop - write.rejected_from
        if rejected == 1:
            return f"{what} (the last draft is rejected)"
        return f"{what} (the last {rejected} drafts are rejected)" if rejected else what

    def _last_event(self) -> Event:
        op, group, position = self._op, self._group, self._fault.position
        if isinstance(op, Take):
            return self._taken(op, self._fault.block or NULL_BLOCK, " as well")
        if isinstance(op, StateRead):
            what = f"goes on from the state in column {op.column} of its table"
            what = "loads no state" if op.column == NO_STATE else what
            return event(op, "read", f"{self._name} {what} for {self._label(op.group)}")
        if not isinstance(op, Read):
            return event(op, "written", f"{self._name} writes {positions(op.start, op.stop)}")
        if group.kind == "ring":
            first = position - position % group.compress_ratio
            members = positions(first, first + group.compress_ratio)
            slot = position % group.block_size
            what = f"compresses {members}, and reads slot {slot} as position {position}"
        elif self._fault.kind == "stale-page":
            unit = "kernel block" if op.granule == group.kernel_block_size else "tile"
            unit = "page" if op.granule == group.block_size else f"{unit} of {op.granule}"
            what = f"writes {positions(op.start, op.stop)}, and attention loads the whole {unit}"
        else:
            needed = positions(first_needed(group, op.start), op.stop)
            what = f"attends to {needed} in {self._label(op.group)}"
            if self.cache and (miscoding := self._fault.miscoding):
                what += f", and decodes {codec_story.describe(self.cache, miscoding.read)}"
        return event(op, "read", f"{self._name} {what}")

    def _label(self, index: int) -> str:
        group = self._groups[index]
        if sum(other.kind == group.kind for other in self._groups) > 1:
            return f"group {index} ({group.kind}, {group.dtype})"
        return f"the {group.kind} group ({group.dtype})"
