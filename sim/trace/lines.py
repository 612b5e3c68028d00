"""From the lines of an event file to events: fill in what may be left out, and check the rest."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec import convert, structs

from sim.caches.codecs import Codecs
from sim.caches.groups import NULL_BLOCK, CrossAttention, Group, Mamba
from sim.errors import excerpt, suggest
from sim.trace import events
from sim.trace.declarations import MAX_POSITION, AcceptLine, Count, require
from sim.trace.events import NAMES, PADDING, Access, Cause, Event, Pool, Read, TableEdit, Write
from sim.trace.request import Request

Line = dict[str, Any]
_TYPES = {name: kind for kind, name in NAMES.items()}


class EventParser:
    """Its methods raise ValueError, with the key and the cause."""

    def __init__(self, pools: tuple[Pool, ...], accepts: dict[tuple[str, int], AcceptLine]) -> None:
        self._pools, self._own_pool = {pool.name: pool for pool in pools}, pools[0].name
        self._accepts = accepts
        self.requests: dict[str, Request] = {}
        self.codecs: dict[int, Codecs] = {}
        self._asked = {
            pool.name: [tuple(cache.asked for cache in group.caches) for group in pool.groups]
            for pool in pools
        }
        self._tables: dict[tuple[str, Request, int], list[int]] = defaultdict(list)

    def parse(self, name: str, line: Line) -> Iterator[Event]:
        kind = _TYPES.get(name)
        if kind is None:
            raise ValueError(f"event: unknown event {excerpt(name)}; {suggest(name, _TYPES)}")
        pool = self._pool(line.setdefault("pool", self._own_pool), "pool")
        if issubclass(kind, events.Work):
            line.setdefault("stream", pool.stream)
        if "request" in line:
            who = convert(line["request"], str)
            require(
                who in self.requests, f"request: no earlier request line has the id {excerpt(who)}"
            )
            line["request"] = self.requests[who]
        if issubclass(kind, Access | TableEdit | events.Copy):
            index = convert(line.setdefault("group", 0), int)
            require(0 <= index < len(pool.groups), f"group: the pool has no group {index}")
        if issubclass(kind, Access | TableEdit):
            require("request" in line, "request: this key is required")
        for event in self._events(kind, line, pool):
            self._check(event, pool)
            yield event

    def _events(self, kind: type[Event], line: Line, pool: Pool) -> Iterator[Event]:
        if issubclass(kind, Access):
            yield from self._accesses(kind, line, pool)
        elif issubclass(kind, TableEdit):
            yield self._table_edit(kind, line)
        elif kind is events.DecodeRun:
            numbers = convert(line.get("codecs", [None] * len(pool.groups)), list[int | None])
            require(len(numbers) == len(pool.groups) == len(pool.tiles), "codecs: give one a group")
            codecs = tuple(self._codecs(number, pool, n) for n, number in enumerate(numbers))
            yield structs.replace(convert(line | {"codecs": []}, kind), codecs=codecs)
        else:
            own = {"source_pool": pool.name} if kind is events.Copy else {}
            yield convert(own | line, kind)

    def _table_edit(self, kind: type[TableEdit], line: Line) -> TableEdit:
        """Without a column, new blocks are appended and freed ones are looked up."""
        key = line["pool"], line["request"], line["group"]
        table, is_free = self._tables[key], kind is events.Free
        blocks = convert(line.setdefault("blocks", table[:] if is_free else None), list[int])
        is_final = is_free and convert(line.get("cause", Cause.FINISHED), Cause).is_final
        columns = [table.index(block) for block in blocks if is_free and block and block in table]
        column = 0 if is_final else min(columns, default=len(table))
        event = convert({"column": column, **line}, kind)
        require(-1 <= event.column <= MAX_POSITION, f"column: there is no column {event.column}")
        if is_free and not is_final and "column" not in line:
            in_a_row = table[column : column + len(blocks)] == blocks or not columns
            require(in_a_row, "blocks: list the blocks of consecutive columns, in their order")
        if is_final:
            table[:] = [block for block in table if block not in blocks] * (table != blocks)
        elif event.column >= 0:
            table += [NULL_BLOCK] * (event.column - len(table))
            place = slice(event.column, event.column + len(blocks))
            table[place] = [NULL_BLOCK] * len(blocks) if is_free else blocks
        if not table:
            del self._tables[key]
        return event

    def _accesses(self, kind: type[Access], line: Line, pool: Pool) -> Iterator[Access]:
        request, index = line["request"], line["group"]
        group = pool.groups[index]
        if kind is Read and isinstance(group, CrossAttention):
            line |= {"start": 0, "stop": request.prompt_length}
        for key in ("start", "stop"):
            require(key in line, f"{key}: this key is required")
        start, stop = convert(line["start"], Count), convert(line["stop"], Count)
        codecs = self._codecs(line.pop("codecs", None), pool, index)
        drafts = self._drafts(line, stop)
        if kind is Read:
            line.setdefault("length", stop if group.is_attention else start)
            line.setdefault("tile", pool.tiles[index] if pool.tiles else 1)
        parts = [{"base": _usual_base(kind, group, start, stop, drafts)}]
        if "slots" in line:
            require("blocks" not in line, "slots: give either these or blocks")
            slots = convert(line.pop("slots"), list[int])
            parts = [*_by_slots(kind, group, slots, line.pop("base", None), start, stop, drafts)]
        for part in parts:
            given = part | line | {key: part[key] for key in part.keys() & {"start", "stop"}}
            yield structs.replace(convert(given | {"codecs": []}, kind), codecs=codecs)

    def _drafts(self, line: Line, stop: int) -> int:
        """Return how many drafts the row has, and note in the line which are kept."""
        parents = convert(line.pop("parents", ()), tuple[int, ...])
        drafts = convert(line.pop("drafts", len(parents)), Count)
        if not drafts:
            line.setdefault("rejected_from", stop)
            return 0
        accept = self._accepts.get((line["request"].id, line["step"]))
        if accept is None:
            raise ValueError("the row has drafts, but its step has no accept line for the request")
        require(accept.drafts <= drafts, f"drafts: its accept line keeps {accept.drafts}")
        require(not accept.nodes or parents, "parents: its accept line names the nodes of a tree")
        require(not (accept.drafts and parents), "parents: its accept line must give nodes")
        line["rejected_from"] = stop - drafts + accept.drafts
        if parents:
            line["tree"] = events.Tree(parents, accept.nodes)
        return drafts

    def _codecs(self, number: Any, pool: Pool, index: int) -> Codecs:
        asked = self._asked[pool.name][index]
        if number is None:
            return asked
        codecs = self.codecs.get(convert(number, int))
        if codecs is None or len(codecs) != len(asked):
            raise ValueError(f"codecs: no earlier line has the id {number} and {len(asked)} layers")
        return codecs

    def _pool(self, name: Any, key: str) -> Pool:
        name = convert(name, str)
        require(name in self._pools, f"{key}: unknown pool; {suggest(name, self._pools)}")
        return self._pools[name]

    def _check(self, event: Event, pool: Pool) -> None:
        per_block, pages = 1, getattr(event, "blocks", None) or ()
        if unit := getattr(event, "unit", 0):
            assert isinstance(event, Access | events.Copy)
            per_block, odd = divmod(pool.groups[event.group].page_slots, unit)
            require(unit > 0 and not odd, "unit: it must divide the group's block size")
        if isinstance(event, events.Copy):
            groups, pages = self._pool(event.source_pool, "source_pool").groups, event.destinations
            require(event.group < len(groups), f"group: the source has no group {event.group}")
            size, own = groups[event.group].page_slots, pool.groups[event.group].page_slots
            require(size % unit == 0 if unit else size == own, "unit: it must divide both blocks")
            require(min(event.sources, default=0) >= PADDING, "sources: a page cannot be negative")
            require(event.sources and pages, "a copy needs sources and destinations")
        elif isinstance(event, events.DecodeRun):
            _check_run(event, pool)
            pages = sum(filter(None, event.tables), ())
        elif isinstance(event, Access):
            _check_access(event, pool.groups[event.group])
        elif isinstance(event, events.Zero):
            require(0 <= event.reach <= 2, "reach: it must be from 0 to 2")
        elif isinstance(event, events.FreeQueue):
            require(event.blocks is not None or event.count is not None, "give blocks or count")
        for page in (min(pages), max(pages)) if pages else ():
            where = f"block {page // per_block}; num_blocks is {pool.num_blocks}"
            require(0 <= page < pool.num_blocks * per_block, f"the pool has no {where}")


def _usual_base(kind: type[Access], group: Group, start: int, stop: int, drafts: int) -> int:
    if kind is Read:
        return group.read_address((), start)[0]
    return group.write_address((), start, stop - drafts * isinstance(group, Mamba))[0]


def _by_slots(
    kind: type[Access],
    group: Group,
    slots: list[int],
    base: int | None,
    start: int,
    stop: int,
    drafts: int,
) -> Iterator[Line]:
    """Yield the addresses of a list with a slot for each position. A write skips a slot of -1."""
    require(group.is_attention, "slots: only attention takes them, so give blocks")
    if kind is Read:
        yield _address(slots, convert(base or 0, Count), group.block_size)
        return
    require(len(slots) == stop - start, f"slots: the row has {stop - start} positions")
    for is_stored, run in groupby(slots, key=lambda slot: slot != -1):
        part = list(run)
        if is_stored:
            yield {"start": start, "stop": start + len(part)} | _address(
                part, start, group.block_size
            )
        start += len(part)


def _address(slots: list[int], first: int, size: int) -> Line:
    """Slots that run on through whole blocks are told by those blocks."""
    offset = slots[0] % size if slots else 0
    blocks = [slot // size for slot in slots[:1] + slots[size - offset :: size]]
    in_order = [block * size + slot for block in blocks for slot in range(size)]
    if in_order[offset : offset + len(slots)] == slots and offset == first % size:
        return {"base": first - offset, "blocks": blocks}
    return {"base": first, "blocks": slots, "unit": 1}


def _check_access(access: Access, group: Group) -> None:
    require(access.start < access.stop, "stop: it must lie above start")
    require(0 <= access.rejected_from <= MAX_POSITION, "rejected_from: it is no position")
    require(-group.block_size <= access.base <= MAX_POSITION, "base: it is no position")
    if isinstance(access, Write) and group.is_attention:
        require(access.base <= access.start, "base: the blocks must reach back to start")
    if isinstance(access, Read):
        require(0 < access.tile <= MAX_POSITION, "tile: it must be at least 1")
    if isinstance(access, Read | Write) and (tree := access.tree):
        count = len(tree.parents)
        require(group.is_attention, "parents: only attention can have a tree of drafts")
        require(access.rejected_from == access.stop - count, "parents: they must end the row")
        require(access.rejected_from > access.start, "parents: the row needs a real token too")
        in_order = all(-1 <= parent < node for node, parent in enumerate(tree.parents))
        require(in_order, "parents: each must be -1 or an earlier draft")
        kept = list(tree.accepted)
        is_path = not kept or (0 <= kept[-1] < count and tree.path(kept[-1]) == kept)
        require(is_path, "the accepted nodes must be a path from the root down")
        mask = access.mask if isinstance(access, Read) else ()
        require(len(mask) in (0, count), "mask: it needs a list for each draft")


def _check_run(run: events.DecodeRun, pool: Pool) -> None:
    require(len(run.tables) == len(pool.groups), "tables: give one for each group")
    end = run.start + run.rows * (1 + run.drafts)
    in_range = run.rows > 0 and min(run.start, run.drafts) >= 0 and end <= MAX_POSITION
    require(in_range, f"rows: they must lie between positions 0 and {MAX_POSITION:,}")
    is_whole = len(run.accepted) == run.rows * bool(run.drafts)
    require(
        is_whole and all(0 <= n <= run.drafts for n in run.accepted), "accepted: give one a row"
    )
    has_states = any(isinstance(group, Mamba) for group in pool.groups)
    require(not (run.drafts and has_states), "drafts: with Mamba, give each row's own lines")
