"""From the lines of an event file to events: fill in what may be left out, and check the rest."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from msgspec import convert, structs

from sim.caches.codecs import Codecs
from sim.caches.groups import NULL_BLOCK, CrossAttention, EncoderCache, Group, Mamba
from sim.errors import excerpt, suggest
from sim.trace import events
from sim.trace.checks import check, pool_named
from sim.trace.declarations import (
    MAX_POSITION,
    AcceptLine,
    CodecsLine,
    Count,
    IdentityKeys,
    Line,
    RequestLine,
    TokenList,
    require,
    value_of,
    within,
)
from sim.trace.events import NAMES, Access, Cause, Event, Pool, Read, TableEdit
from sim.trace.request import Request

_TYPES = {name: kind for kind, name in NAMES.items()}
LINES = ("start", "end", "request", "accept", "codecs", *_TYPES)


class EventParser:
    """Its methods raise ValueError, with the key and the cause."""

    def __init__(
        self,
        pools: tuple[Pool, ...],
        accepts: dict[tuple[str, int], AcceptLine],
        sampled: dict[str, TokenList],
    ) -> None:
        self._pools, self._own_pool = {pool.name: pool for pool in pools}, pools[0].name
        self._accepts, self._sampled = accepts, sampled
        self._requests: dict[str, Request] = {}
        self._declared: dict[int, Codecs] = {}
        self._asked = {
            pool.name: [tuple(cache.asked for cache in group.caches) for group in pool.groups]
            for pool in pools
        }
        self._tables: dict[tuple[str, Request, int], list[int]] = defaultdict(list)

    def parse(self, name: str, step: int, line: Line) -> list[Event]:
        if name in _TYPES:
            return self._checked(_TYPES[name], {"step": step, "pool": self._own_pool, **line})
        if name == "request":
            given, known = convert(line, RequestLine), self._requests
            require(given.id not in known, f"id: {excerpt(given.id)} names two requests")
            known[given.id] = given.request(len(known), self._sampled.get(given.id, []))
        elif name == "codecs":
            codecs = convert(line, CodecsLine)
            self._declared[codecs.id] = codecs.codecs()
        elif name == "accept":
            self._request(line)
        return []

    def _checked(self, kind: type[Event], line: Line) -> list[Event]:
        pool = pool_named(value_of(line, "pool", str), "pool", self._pools)
        if issubclass(kind, events.Work):
            line.setdefault("stream", pool.stream)
            is_unordered = kind in (events.Record, events.Wait, events.Load)
            is_work = line["stream"] != events.SCHEDULER
            require(
                is_work or is_unordered, "stream: the scheduler's takes only record, wait and load"
            )
        cause, causes = value_of(line, "cause", str, Cause.FINISHED), [*map(str, Cause)]
        if cause not in causes:
            raise ValueError(f"cause: unknown cause {excerpt(cause)}; {suggest(cause, causes)}")
        if "request" in line or issubclass(kind, Access | TableEdit | events.Input):
            line["request"] = self._request(line)
        if issubclass(kind, Access | TableEdit | events.Copy | events.Load):
            line["group"] = index = value_of(line, "group", int, 0)
            require(0 <= index < len(pool.groups), f"group: the pool has no group {index}")
        parsed = list(self._events(kind, line, pool))
        for event in parsed:
            check(event, self._pools)
        return parsed

    def _events(self, kind: type[Event], line: Line, pool: Pool) -> Iterator[Event]:
        if issubclass(kind, Access):
            yield from self._accesses(kind, line, pool)
        elif issubclass(kind, TableEdit):
            yield self._table_edit(kind, line)
        elif kind is events.DecodeRun:
            require(pool.tiles, "pool: no kernel runs in this pool")
            numbers = value_of(line, "codecs", list[int | None], [None] * len(pool.groups))
            require(len(numbers) == len(pool.groups), "codecs: give one for each group")
            codecs = tuple(self._codecs(number, pool, n) for n, number in enumerate(numbers))
            yield structs.replace(convert(line | {"codecs": []}, kind), codecs=codecs)
        elif kind is events.Input:
            yield _input(line)
        elif kind is events.Load:
            contents = tuple(self._contents(value_of(line, "contents", list[Line])))
            yield structs.replace(convert(line | {"contents": []}, kind), contents=contents)
        else:
            own = {"source_pool": pool.name} if kind is events.Copy else {}
            yield convert(own | line, kind)

    def _contents(self, entries: list[Line]) -> Iterator[events.Content]:
        for index, entry in enumerate(entries):
            with within(f"contents: entry {index}"):
                if "request" in entry:
                    require("position" in entry, "position: with a request, this key is required")
                    entry["request"] = self._request(entry)
                content = convert(entry, events.Content)
            yield content

    def _table_edit(self, kind: type[TableEdit], line: Line) -> TableEdit:
        """Without a column, new blocks are appended and freed ones are looked up."""
        key = line["pool"], line["request"], line["group"]
        table, is_free = self._tables[key], kind is events.Free
        if is_free:
            line.setdefault("blocks", table[:])
        blocks = value_of(line, "blocks", list[int])
        cause = Cause(line.get("cause", Cause.FINISHED))
        is_final = is_free and cause.is_final
        if "column" not in line:
            line["column"] = _freed_column(table, blocks, cause) if is_free else len(table)
        event = convert(line, kind)
        require(-1 <= event.column <= MAX_POSITION, f"column: there is no column {event.column}")
        if is_final:
            gone = set(blocks)
            table[:] = [NULL_BLOCK if block in gone else block for block in table]
            while table and table[-1] == NULL_BLOCK:
                table.pop()
        elif event.column >= 0:
            table += [NULL_BLOCK] * (event.column - len(table))
            place = slice(event.column, event.column + len(blocks))
            table[place] = [NULL_BLOCK] * len(blocks) if is_free else blocks
        if not table:
            del self._tables[key]
        return event

    def _accesses(self, kind: type[Access], line: Line, pool: Pool) -> Iterator[Access]:
        index, group = line["group"], pool.groups[line["group"]]
        known = *kind.__struct_fields__, "slots", "drafts", "parents"
        for key in line.keys() - known:
            raise ValueError(f"unknown key {excerpt(key)}; {suggest(key, known)}")
        if kind is Read and isinstance(group, CrossAttention):
            line |= {"start": 0, "stop": line["request"].prompt_length}
        start, stop = value_of(line, "start", Count), value_of(line, "stop", Count)
        require(start < stop, "stop: it must lie above start")
        codecs = self._codecs(value_of(line, "codecs", int, None), pool, index)
        drafts = self._drafts(line, start, stop)
        if kind is Read:
            listed = len(value_of(line, "slots", list, ())) * (not isinstance(group, EncoderCache))
            usual = stop if group.is_attention else start
            line.setdefault("length", value_of(line, "base", int, 0) + listed if listed else usual)
            line.setdefault("tile", pool.tiles[index] if pool.tiles else 1)
        if "slots" in line:
            addresses = list(_by_slots(kind, group, line))
            del line["slots"]
        else:
            require("blocks" in line, "blocks: give either these or slots")
            addresses = [{"base": line.get("base", _usual_base(kind, group, start, stop, drafts))}]
        for address in addresses:
            yield structs.replace(convert(line | address | {"codecs": []}, kind), codecs=codecs)

    def _drafts(self, line: Line, start: int, stop: int) -> int:
        """Return how many drafts the row has, and note in the line which are kept."""
        accept = self._accepts.get((line["request"].id, line["step"]))
        if accept and (accept.drafts or accept.nodes):
            is_stated = line.keys() & {"drafts", "parents", "rejected_from"}
            require(is_stated, "drafts: its accept line keeps some, so this key is required")
        parents = value_of(line, "parents", tuple[int, ...], ())
        drafts: int = value_of(line, "drafts", Count, len(parents))
        for key in ("parents", "drafts"):
            line.pop(key, None)
        if not drafts:
            line.setdefault("rejected_from", stop)
            return 0
        if accept is None:
            raise ValueError("the row has drafts, but its step has no accept line for the request")
        require(drafts <= stop - start, "drafts: the row has fewer positions")
        require(accept.drafts <= drafts, f"drafts: its accept line keeps {accept.drafts}")
        require(not accept.nodes or parents, "parents: its accept line names the nodes of a tree")
        require(not (accept.drafts and parents), "parents: its accept line must give nodes")
        line["rejected_from"] = stop - drafts + accept.drafts
        if parents:
            line["tree"] = events.Tree(parents, accept.nodes)
        return drafts

    def _codecs(self, number: int | None, pool: Pool, index: int) -> Codecs:
        asked = self._asked[pool.name][index]
        if number is None:
            return asked
        codecs = self._declared.get(number)
        if codecs is None or len(codecs) != len(asked):
            raise ValueError(f"codecs: no earlier line has the id {number} and {len(asked)} layers")
        return codecs

    def _request(self, line: Line) -> Request:
        name = value_of(line, "request", str)
        if name not in self._requests:
            raise ValueError(f"request: no earlier request line has the id {excerpt(name)}")
        return self._requests[name]


def _input(line: Line) -> events.Input:
    """What the line leaves out is taken to be right."""
    keys = value_of(line, "identity", IdentityKeys, None)
    with within("identity"):
        identity = keys.identity(MAX_POSITION) if keys else line["request"].identity
    line.pop("identity", None)
    line.setdefault("position", value_of(line, "start", int))
    return structs.replace(convert(line, events.Input), identity=identity)


def _freed_column(table: list[int], blocks: list[int], cause: Cause) -> int:
    if cause.is_final:
        return 0
    columns = [table.index(block) for block in blocks if block and block in table]
    if not columns:
        return events.NO_COLUMN if cause is Cause.CHECKPOINT else len(table)
    in_a_row = table[columns[0] : columns[0] + len(blocks)] == blocks
    require(in_a_row, "blocks: list the blocks of consecutive columns, in their order")
    return columns[0]


def _usual_base(kind: type[Access], group: Group, start: int, stop: int, drafts: int) -> int:
    if kind is Read:
        return group.read_address((), start)[0]
    return group.write_address((), start, stop - drafts * isinstance(group, Mamba))[0]


def _by_slots(kind: type[Access], group: Group, line: Line) -> Iterator[Line]:
    """Yield the addresses of a list with a slot for each position. A write skips a slot of -1."""
    require(group.is_attention, "slots: only attention takes them, so give blocks")
    for key in ("blocks", "unit") if kind is Read else ("blocks", "unit", "base"):
        require(key not in line, f"slots: give either these or {key}")
    slots, start, size = value_of(line, "slots", list[int]), line["start"], group.block_size
    lowest, least = min(slots, default=0), 0 if kind is Read else -1
    require(lowest >= least, f"slots: the pool has no slot {lowest}")
    if kind is Read:  # Blocks would fill in the positions that a short list leaves out.
        base = value_of(line, "base", Count, 0)
        is_whole = base <= group.first_needed(start) and base + len(slots) >= line["stop"]
        yield _address(slots, base, size) if is_whole else _single_slots(slots, base)
        return
    require(lowest >= 0 or "tree" not in line, "slots: a row with parents can skip none")
    positions = line["stop"] - start
    require(len(slots) == positions, f"slots: the row has {positions} positions")
    for is_stored, run in groupby(slots, key=lambda slot: slot != -1):
        part = list(run)
        if is_stored:
            yield {"start": start, "stop": start + len(part), **_address(part, start, size)}
        start += len(part)


def _address(slots: list[int], first: int, size: int) -> Line:
    """Slots that run on through whole blocks are told by those blocks."""
    offset = first % size
    blocks = [slot // size for slot in slots[:1] + slots[size - offset :: size]]
    places = enumerate(slots, offset)
    if all(slot == blocks[place // size] * size + place % size for place, slot in places):
        return {"base": first - offset, "blocks": blocks}
    return _single_slots(slots, first)


def _single_slots(slots: list[int], first: int) -> Line:
    return {"base": first, "blocks": slots, "unit": 1}
