"""One pool as a page draws it: block tables, pages, rings and the free queue."""

from collections.abc import Iterable, Iterator

from sim.caches.formats import FORMATS, can_poison
from sim.caches.groups import ceil_div
from sim.report.page.takes import Json, name_of
from sim.report.page.touches import closing, masked, moved, touches
from sim.sanitizer.shadow import Extent
from sim.search.runner import PoolView
from sim.trace.ops import Access, Litter, Op, Read, Release, StateRead, Take, Transfer, Write, Zero
from sim.trace.request import Request

QUEUE_HEAD, QUEUE_TAIL = 40, 8
HOLDERS_NAMED = 4
EXTENTS_DRAWN = 96

Key = tuple[Request, int]
"""A request, and one of its groups."""


class Memory:
    """It follows every Op's edit to the tables. `ops` are those of the step being filmed.

    A frame shows the pool as the batch left it, so a request that finishes in the step still holds
    its blocks. Only the free queue is as it stands afterwards.
    """

    def __init__(self, name: str, pool: PoolView) -> None:
        self._name = name
        self.pool = pool
        self.tables: dict[Key, list[int]] = {}
        self.ops: list[Op] = []
        self.free_queue: list[int] | None = None
        self._finishing: dict[Key, list[int]] = {}
        self._as_read: dict[int, list[Json]] = {}
        """Rings and states are read before they are written, so the step's end hides the read."""

    def follow(self, op: Op, filming: bool) -> None:
        if isinstance(op, Take):
            table = self.tables.setdefault((op.request, op.group), [])
            table += [0] * (op.column - len(table))
            table[op.column : op.column + len(op.blocks)] = op.blocks
        elif isinstance(op, Release) and op.cause != "window":
            self.tables.pop((op.request, op.group), None)
        elif isinstance(op, Release) and (kept := self.tables.get((op.request, op.group))):
            kept[op.column : op.column + len(op.blocks)] = [0] * len(op.blocks)
        for block in self._read_first(op) if filming else ():
            self._as_read[block] = self._page(block)

    def hold(self, ops: list[Op]) -> None:
        """For the frame of the step that had these Ops."""
        self.ops = ops
        ends = (op for op in ops if isinstance(op, Release) and op.cause == "finished")
        self._finishing = {(op.request, op.group): op.blocks for op in ends}

    def users_of(self, blocks: Iterable[int]) -> Iterator[Request]:
        """Who holds these blocks, or let go of them in this step."""
        for block in blocks:
            yield from (one.request for one in self.pool.sanitizer.ownership.holders[block][:2])
            for op in self.ops:
                if block and isinstance(op, Release) and block in op.blocks:
                    yield op.request

    def newest_blocks(self, request: Request) -> Iterator[int]:
        for group in range(len(self.pool.groups)):
            yield from filter(None, self._table_of((request, group))[-2:])

    def null_block_is_touched(self) -> bool:
        accesses = (op for op in self.ops if isinstance(op, Access) and not isinstance(op, Litter))
        groups = self.pool.groups
        return any(not touch.block for op in accesses for touch in touches(op, groups[op.group]))

    def to_json(self, requests: list[Request], blocks: list[int], moving: list[Transfer]) -> Json:
        held = {block for key in self._finishing for block in self._table_of(key)}
        holders = self.pool.sanitizer.ownership.holders
        drawn = {block: self._block(block) for block in blocks}
        for op in self.ops:
            self._mark(op, drawn)
        for transfer in moving:
            self._mark_transfer(transfer, drawn)
        keys = [(request, group) for request in requests for group in range(len(self.pool.groups))]
        queue = self.free_queue
        for block in drawn.keys() & (queue or ()):
            drawn[block]["queued"] = True
        return {
            "tables": [table for key in keys if (table := self._table(key, drawn))],
            "blocks": list(drawn.values()),
            "rings": [ring for key in keys if (ring := self._ring(key))],
            "in_use": sum(map(bool, holders[1:])) + sum(not holders[block] for block in held - {0}),
            "free": None if queue is None else _queue(queue),
        }

    def _table_of(self, key: Key) -> list[int]:
        return self.tables.get(key) or self._finishing.get(key, [])

    def _holders(self, block: int) -> list[Key]:
        holders = [(one.request, one.group) for one in self.pool.sanitizer.ownership.holders[block]]
        return holders + [key for key, table in self._finishing.items() if block and block in table]

    def _read_first(self, op: Op) -> list[int]:
        if isinstance(op, StateRead):
            return [touch.block for touch in touches(op, self.pool.groups[op.group])]
        if isinstance(op, Read) and self.pool.groups[op.group].kind == "ring":
            return op.table[:1]
        return []

    def _table(self, key: Key, drawn: dict[int, Json]) -> Json | None:
        """Entries whose blocks are not drawn are left out. One that has just gone is kept."""
        request, group = key
        entries = {column: (block, "") for column, block in enumerate(self._table_of(key))}
        for op in self.ops:
            if isinstance(op, Release) and op.cause == "finished":
                continue
            if isinstance(op, Take | Release) and op.request is request and op.group == group:
                change = "free" if isinstance(op, Release) else "hit" if op.hit else "take"
                edited = enumerate(op.blocks, op.column)
                entries |= {column: (block, change) for column, block in edited if block}
        if not entries:
            return None
        shown = [
            {"column": column, "block": block, "change": change}
            for column, (block, change) in sorted(entries.items())
            if block and block in drawn
        ]
        held = sum(bool(block) for block, _ in entries.values())
        table = {"request": name_of(request), "group": group, "entries": shown, "held": held}
        return table | {"finishes": key in self._finishing}

    def _block(self, block: int) -> Json:
        holders = self._holders(block)
        names = [name_of(request) for request, _ in holders[:HOLDERS_NAMED]]
        return {
            "id": block,
            "holders": names,
            "more_holders": len(holders) - len(names),
            "group": holders[0][1] if holders else None,
            "page": self._page(block),
            "touches": [],
        }

    def _mark(self, op: Op, drawn: dict[int, Json]) -> None:
        if isinstance(op, Zero):
            for block in drawn.keys() & op.blocks:
                drawn[block]["zeroed"] = True
        if not isinstance(op, Access) or isinstance(op, Litter):
            return
        for block in drawn.keys() & self._read_first(op):
            drawn[block]["as_read"] = self._as_read.get(block)
        group = self.pool.groups[op.group]
        verb = "read" if isinstance(op, Read | StateRead) else "write"
        touched = [(verb, touch) for touch in touches(op, group)]
        touched += [("load", touch) for touch in masked(op, group)] if isinstance(op, Read) else []
        for verb, (block, low, high, _) in touched:
            mark = {"verb": verb, "group": op.group, "low": low, "high": high}
            if block in drawn and mark not in drawn[block]["touches"]:
                drawn[block]["touches"].append(mark)

    def _mark_transfer(self, op: Transfer, drawn: dict[int, Json]) -> None:
        verb = {op.source_pool: "send", op.destination_pool: "fill"}.get(self._name)
        for block, low, high, _ in moved(op, self._name, self.pool.groups) if verb else ():
            if block in drawn:
                mark = {"verb": verb, "group": op.group, "low": low, "high": high}
                drawn[block]["touches"].append(mark)

    def _ring(self, key: Key) -> Json | None:
        request, index = key
        group = self.pool.groups[index]
        if group.kind != "ring":
            return None
        rows = [op for op in self.ops if isinstance(op, Write) and (op.request, op.group) == key]
        table = rows[0].table if rows else self._table_of(key)
        if not table or not table[0]:
            return None
        after = self._page(table[0])
        ring = {"request": name_of(request), "group": index, "block": table[0], "after": after}
        if not rows:
            return ring
        row, members = rows[0], closing(rows[0], group)
        return ring | {
            "before": self._as_read.get(table[0], after),
            "closes": [members.start, members.stop] if members else None,
            "row": {"start": row.start, "stop": row.stop, "rejected_from": row.rejected_from},
        }

    def _page(self, block: int) -> list[Json]:
        extents = self.pool.sanitizer.shadow.page(block)[:EXTENTS_DRAWN]
        return [self._extent(block, extent) for extent in extents]

    def _extent(self, block: int, extent: Extent) -> Json:
        """`low` and `high` count the writer's slots. One that is partly overwritten is cut."""
        write, groups = extent.write, self.pool.groups
        width = self.pool.sanitizer.shadow.slot_cells[write.group]
        holders = self._holders(block)
        state = "rejected" if extent.rejected else "live"
        if not holders:
            state = "free" if self.pool.layout else state  # Host memory has no tables.
        elif not write.request.finite:
            state = "poison"
        elif not any(self._belongs(block, extent, key) for key in holders):
            written, read = groups[write.group].dtype, groups[holders[0][1]].dtype
            state = "poison" if can_poison(FORMATS[written], FORMATS[read]) else "leftover"
        return {
            "low": extent.low / width,
            "high": extent.high / width,
            "base": extent.base,
            "group": write.group,
            "request": name_of(write.request),
            "state": state,
            "junk": write.request.index < 0,
        }

    def _belongs(self, block: int, extent: Extent, key: Key) -> bool:
        """Is this the holder's content, and not what an earlier holder left?"""
        (request, index), write = key, extent.write
        if write.group != index:
            return False
        group = self.pool.groups[index]
        if group.is_attention:
            column = extent.base // group.block_size
            if self._table_of(key)[column : column + 1] != [block]:
                return False
        stop = extent.base + ceil_div(extent.high, self.pool.sanitizer.shadow.slot_cells[index])
        writer = write.request
        return writer is request or writer.content.common_prefix(request.content) >= stop


def _queue(queue: list[int]) -> Json:
    tail = queue[max(QUEUE_HEAD, len(queue) - QUEUE_TAIL) :]
    return {"head": queue[:QUEUE_HEAD], "tail": tail, "length": len(queue)}
