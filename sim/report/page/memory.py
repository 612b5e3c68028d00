"""This module draws one pool for a frame: its block tables, pages and rings."""

from collections.abc import Iterable, Iterator
from itertools import islice

from sim.caches.formats import FORMATS, can_poison
from sim.caches.groups import NULL_BLOCK, Blocks, Ring, ceil_div
from sim.report.page.touches import Json, Touch, Verb, closing, may_touch, name_of, touches
from sim.sanitizer.memory import Memory
from sim.sanitizer.shadow import Extent
from sim.trace.events import NO_COLUMN, Allocate, Cause, Event, Free, Read, Write, Zero
from sim.trace.request import Request

HOLDERS_NAMED = 4
EXTENTS_DRAWN = 96

Key = tuple[Request, int]
"""It is a request and one of its groups."""
Pages = dict[tuple[str, int], list[Json]]


class PoolPicture:
    """It shows the pool as the batch left it, so a request that finishes still holds its blocks."""

    def __init__(self, memory: Memory, events: Iterable[Event], as_read: Pages) -> None:
        """`as_read` has the rings and states as they were before the step wrote over them."""
        self.pool, self._shadow, self._ownership = memory.pool, memory.shadow, memory.ownership
        self._events = [event for event in events if event.pool == self.pool.name]
        self._as_read = {
            block: page for (pool, block), page in as_read.items() if pool == self.pool.name
        }
        self._edits: dict[Key, list[Allocate | Free]] = {}
        self._finishing: dict[Key, Blocks] = {}
        for event in self._events:
            if isinstance(event, Free) and event.cause is Cause.FINISHED:
                self._finishing[event.request, event.group] = event.blocks
            elif isinstance(event, Allocate | Free) and event.column != NO_COLUMN:
                self._edits.setdefault((event.request, event.group), []).append(event)

    def requests(self) -> Iterator[Request]:
        """Yield the request of each block table."""
        for holdings in self._ownership.holdings:
            yield from (request for request, holding in holdings.items() if holding.table)

    def users_of(self, blocks: Iterable[int]) -> Iterator[Request]:
        """Yield some of the requests that hold these blocks, or that freed them in this step."""
        for block in blocks:
            yield from (holding.request for holding in islice(self._ownership.holders(block), 2))
            for event in self._events:
                if block and isinstance(event, Free) and block in event.blocks:
                    yield event.request

    def newest_blocks(self, request: Request) -> Iterator[int]:
        for group in range(len(self.pool.groups)):
            yield from filter(None, self._table_of((request, group))[-2:])

    def null_block_is_touched(self) -> bool:
        marks = self._touches({NULL_BLOCK})
        return any(touch.verb is not Verb.MASKED for touch in marks)

    def finishing_blocks(self) -> int:
        """Count the blocks that were in use until the step's finished requests freed them."""
        blocks = {block for table in self._finishing.values() for block in table if block}
        return sum(self._ownership.first_holder(block) is None for block in blocks)

    def to_json(self, requests: list[Request], blocks: list[int], moving: list[Touch]) -> Json:
        """`moving` has the slots of the transfers that are in flight."""
        drawn = {block: self._block(block) for block in blocks}
        for zero in (event for event in self._events if isinstance(event, Zero)):
            for block in drawn.keys() & zero.blocks:
                drawn[block]["zeroed"] = True
        for block in drawn.keys() & self._as_read.keys():
            drawn[block]["as_read"] = self._as_read[block]
        for touch in (*self._touches(set(drawn)), *moving):
            if touch.pool == self.pool.name and touch.run.block in drawn:
                marks, mark = drawn[touch.run.block]["touches"], touch.to_json()
                marks += [mark] * (mark not in marks)
        keys = [(request, group) for request in requests for group in range(len(self.pool.groups))]
        return {
            "tables": [table for key in keys if (table := self._table(key, drawn))],
            "blocks": list(drawn.values()),
            "rings": [ring for key in keys if (ring := self._ring(key))],
        }

    def page(self, block: int) -> list[Json]:
        holders, extents = self._holders(block), self._shadow.page(block)[:EXTENTS_DRAWN]
        return [self._extent(block, extent, holders) for extent in extents]

    def _touches(self, blocks: set[int]) -> Iterator[Touch]:
        for event in self._events:
            if isinstance(event, Read | Write) and may_touch(event, blocks):
                every = touches(event, {self.pool.name: self.pool})
                yield from (touch for touch in every if touch.run.block in blocks)

    def _table_of(self, key: Key) -> Blocks:
        holding = self._ownership.holdings[key[1]].get(key[0])
        return tuple(holding.table if holding else ()) or self._finishing.get(key, ())

    def _holders(self, block: int) -> list[Key]:
        holders = [(holding.request, holding.group) for holding in self._ownership.holders(block)]
        return holders + [key for key, table in self._finishing.items() if block and block in table]

    def _table(self, key: Key, drawn: dict[int, Json]) -> Json | None:
        """Entries whose blocks are not drawn are left out. One that has just gone is kept."""
        entries = {column: (block, "") for column, block in enumerate(self._table_of(key))}
        for edit in self._edits.get(key, ()):
            verb = Verb.FREE if isinstance(edit, Free) else Verb.HIT if edit.hit else Verb.ALLOCATE
            edited = enumerate(edit.blocks, edit.column)
            entries |= {column: (block, verb) for column, block in edited if block}
        if not entries:
            return None
        shown = [
            {"column": column, "block": block, "change": change}
            for column, (block, change) in sorted(entries.items())
            if block and block in drawn
        ]
        held = sum(bool(block) for block, _ in entries.values())
        table = {"request": name_of(key[0]), "group": key[1], "entries": shown, "held": held}
        return table | {"finishes": key in self._finishing}

    def _block(self, block: int) -> Json:
        holders = self._holders(block)
        names = [name_of(request) for request, _ in holders[:HOLDERS_NAMED]]
        return {
            "id": block,
            "holders": names,
            "more_holders": len(holders) - len(names),
            "group": holders[0][1] if holders else None,
            "page": self.page(block),
            "touches": [],
        }

    def _ring(self, key: Key) -> Json | None:
        request, index = key
        group = self.pool.groups[index]
        if not isinstance(group, Ring):
            return None
        writes = (event for event in self._events if isinstance(event, Write))
        row = next((write for write in writes if (write.request, write.group) == key), None)
        block = next(iter(row.blocks if row and not row.unit else self._table_of(key)), NULL_BLOCK)
        if block == NULL_BLOCK:
            return None
        after = self.page(block)
        ring = {"request": name_of(request), "group": index, "block": block, "after": after}
        if row is None:
            return ring
        members = closing(row, group)
        return ring | {
            "before": self._as_read.get(block, after),
            "closes": [members.start, members.stop] if members else None,
            "row": {"start": row.start, "stop": row.stop, "rejected_from": row.rejected_from},
        }

    def _extent(self, block: int, extent: Extent, holders: list[Key]) -> Json:
        """`low` and `high` count the writer's slots, of which one may be overwritten in part."""
        writer, groups = extent.writer, self.pool.groups
        width = self._shadow.slot_cells[writer.group]
        state = "rejected" if extent.rejected else "live"
        if not holders:
            state = "free" if self.pool.tiles else state  # Host memory has no tables.
        elif not writer.request.finite:
            state = "poison"
        elif not any(self._belongs(block, extent, key) for key in holders):
            written, read = groups[writer.group].dtype, groups[holders[0][1]].dtype
            state = "poison" if can_poison(FORMATS[written], FORMATS[read]) else "leftover"
        return {
            "low": extent.low / width,
            "high": extent.high / width,
            "base": extent.base,
            "group": writer.group,
            "request": name_of(writer.request),
            "state": state,
            "junk": writer.request.is_dummy,
        }

    def _belongs(self, block: int, extent: Extent, key: Key) -> bool:
        """Say whether this is the holder's content, and not what an earlier holder left."""
        (request, index), writer = key, extent.writer.request
        if extent.writer.group != index:
            return False
        group, allocation = self.pool.groups[index], self._ownership.taken[block]
        if writer is request and allocation and extent.last_step >= allocation.step:
            return True  # It may lie in a wrong slot, but it is no leftover.
        _, due = group.write_address(self._table_of(key), extent.base, extent.base + 1)
        if group.is_attention and due != (block,):
            return False
        stop = extent.base + ceil_div(extent.high, self._shadow.slot_cells[index])
        return writer is request or writer.content.common_prefix(request.content) >= stop
