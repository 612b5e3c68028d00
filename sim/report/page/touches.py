"""This module says what an event does to which slots, in the words that the page's scripts know."""

from collections.abc import Iterator, Mapping, Set
from enum import StrEnum
from typing import Any, NamedTuple, TypeGuard

from sim.caches.groups import Group
from sim.trace.events import Access, Copy, Event, Pool, Read, Transfer, Write, Zero
from sim.trace.request import Request
from sim.trace.slots import SlotRun, copied, loaded, locate, masked, nodes, touched, touched_blocks

Json = dict[str, Any]

LONGEST_NAME = 60


class Verb(StrEnum):
    """It says what an event does to a request or a slot."""

    ARRIVE = "arrive"
    ABORT = "abort"
    PREEMPT = "preempt"
    STALL = "stall"
    ALLOCATE = "allocate"
    HIT = "hit"
    FREE = "free"
    WRITE = "write"
    GARBAGE = "garbage"
    READ = "read"
    MASKED = "masked"
    """A kernel loads the slot, and gives it no weight."""
    ZERO = "zero"
    SPILL = "spill"
    """The zeroing of the block before runs on into this one."""
    COPY = "copy"
    SEND = "send"
    FILL = "fill"
    """A transfer sends the slots of its source, and fills those of its destination."""
    LAND = "land"
    """What a connector has loaded arrives in the block."""
    INPUT = "input"
    HEAR = "hear"
    ROWS = "rows"
    """It stands for all reads and writes of a batch."""


class Touch(NamedTuple):
    verb: Verb
    pool: str
    group: int
    run: SlotRun
    rejected_from: int = 0
    """The positions that a write stores from here on are rejected drafts."""

    def to_json(self) -> Json:
        slots = self.run.slots
        return {"verb": self.verb, "group": self.group, "low": slots.start, "high": slots.stop}


def is_transfer(event: Event) -> TypeGuard[Copy | Transfer]:
    return isinstance(event, Transfer) or (isinstance(event, Copy) and event.is_transfer)


def touches(event: Read | Write | Copy | Transfer, pools: Mapping[str, Pool]) -> Iterator[Touch]:
    if isinstance(event, Transfer):
        size = pools[event.pool].groups[0].page_slots  # A whole page is whole in any group's slots.
        for verb, blocks in ((Verb.SEND, event.reads), (Verb.FILL, event.writes)):
            yield from (Touch(verb, event.pool, 0, SlotRun(one, 0, 0, size)) for one in blocks)
        return
    if isinstance(event, Copy):
        ends = (
            (Verb.SEND, event.source_pool, event.sources),
            (Verb.FILL, event.pool, event.destinations),
        )
        for verb, pool, pages in ends:
            for run in copied(event, pools[pool].groups[event.group], pages):
                yield Touch(verb, pool, event.group, run)
        return
    group, place = pools[event.pool].groups[event.group], (event.pool, event.group)
    if isinstance(event, Read):
        yield from (Touch(Verb.READ, *place, run) for run in loaded(event, group))
        if group.is_attention:
            yield from (Touch(Verb.MASKED, *place, run) for run in masked(event, group))
    elif tree := event.tree:
        for run in locate(event, group, event.start, event.rejected_from):
            yield Touch(Verb.WRITE, *place, run, run.stop)
        for node, run in nodes(event, tree, group):
            yield Touch(Verb.WRITE, *place, run, run.stop if node in tree.accepted else run.start)
    else:
        for run in touched(event, group):
            yield Touch(Verb.WRITE, *place, run, event.rejected_from)


def may_touch(event: Read | Write, blocks: Set[int]) -> bool:
    """Rule out most rows of a large batch, without working out their slots."""
    return bool(event.unit) or not blocks.isdisjoint(event.blocks)


def blocks_of(
    event: Access | Zero | Copy | Transfer, pools: Mapping[str, Pool]
) -> Iterator[tuple[str, int]]:
    """Yield each block that the event touches, with the name of its pool."""
    if isinstance(event, Copy | Transfer):
        return ((touch.pool, touch.run.block) for touch in touches(event, pools))
    if isinstance(event, Zero):
        return ((event.pool, block) for block in event.blocks)
    group = pools[event.pool].groups[event.group]
    return ((event.pool, block) for block in touched_blocks(event, group))


def closing(row: Access, ring: Group) -> range:
    """Return the first positions that this row compresses into one key, if there are any."""
    first = ring.first_needed(row.start)
    stop = first + ring.compress_ratio
    return range(first, stop if stop <= row.stop else first)


def mover(event: Read | Write | Copy | Transfer) -> str | None:
    """Return the name of the request for which slots are touched, if the event has one."""
    return None if isinstance(event, Transfer) or not event.request else name_of(event.request)


def name_of(request: Request) -> str:
    return short_name(request.id)


def short_name(name: str) -> str:
    """Cut a very long name, because it stands in every frame."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
