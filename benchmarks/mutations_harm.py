"""Whether a run does harm, judged slot by slot and with no code of the sanitizer.

It stores at the addresses that the events give, and compares each load with the request's tokens.

A run does harm if:

- a read finds other content, has a wrong length, or loads leftovers that may be NaN;
- a write or a copy has no slot, or goes to a block that is not the request's own;
- work touches a block without waiting for the last store to it;
- a block is handed out while it has an owner, freed by another request, lost, or free twice;
- a request never finishes or ends before its last row, or a batch or a row exceeds a limit;
- the engine raises or hangs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from itertools import accumulate
from math import lcm
from typing import NamedTuple

from kvsan_reference.checker import POISONED_BY
from sim.caches.groups import Group
from sim.config.schema import Scenario
from sim.engines.builtin.assembly import assemble
from sim.engines.layout import resolve
from sim.engines.worker import Server
from sim.trace import events
from sim.trace.decode_run import expand
from sim.trace.request import Request
from sim.workload.feed import Feed

MAX_STEPS = 1000
"""The generated cases are far shorter."""

Cell = tuple[int, object] | None
"""A part of a page holds zeros, or what a group stored there."""
Clock = Counter[str]
"""For each stream, it counts the work that is known to have ended."""


class Harm(Exception):
    """No correct engine does this."""


class Place(NamedTuple):
    pool: str
    block: int
    cells: slice


def events_of(scenario: Scenario) -> Iterator[events.Event]:
    """Run the built-in engine. The last event is its free queue."""
    with ExitStack() as cleanup:
        feed, layout = Feed(scenario, cleanup), resolve(scenario)
        engine = assemble(scenario, layout, feed.step_us)
        server = Server(scenario, layout, tells_of_cache=True)
        yield server.start
        for count, step in enumerate(server.events(engine.steps(feed.requests()))):
            require(count < MAX_STEPS, "the run does not end")
            yield from step
        yield events.FreeQueue(-1, events.DEVICE, tuple(engine.core.free_queue()))


def harm_of(scenario: Scenario) -> str | None:
    """Return the first thing in a run that no correct engine does."""
    stream = events_of(scenario)
    start = next(stream)
    assert isinstance(start, events.Start)
    memory, progress = Memory(start), Progress(scenario)
    try:
        for told in stream:
            pool = memory.pools[told.pool]
            for event in expand(told, pool) if isinstance(told, events.DecodeRun) else [told]:
                memory.apply(event)
                progress.apply(event)
        require(not progress.unfinished, "a request never finishes")
        assert isinstance(told, events.FreeQueue)
        every_block = list(range(1, scenario.config.num_blocks))
        require(sorted(told.blocks or ()) == every_block, "a block is lost, or free twice")
    except Harm as harm:
        return str(harm)
    return None


def require(holds: object, harm: str) -> None:
    if not holds:
        raise Harm(harm)


class Progress:
    """Every request must be computed to its end, in batches that keep their limits."""

    def __init__(self, scenario: Scenario) -> None:
        self._config = scenario.config
        self._batches: dict[int, list[int]] = defaultdict(list)
        self.unfinished: dict[Request, int] = {}
        """It has the furthest position that each has reached."""

    def apply(self, event: events.Event) -> None:
        config = self._config
        require(not isinstance(event, events.Stall), "a request never finishes")
        match event if event.pool == events.DEVICE else None:
            case events.Arrive(request=request):
                self.unfinished[request] = 0
            case events.Row() as row:
                end = row.stop - row.drafts + row.accepted
                self.unfinished[row.request] = max(end, self.unfinished.get(row.request, 0))
                require(row.stop <= config.max_model_len, "a row passes the model length")
                batch = self._batches[row.step]
                batch.append(row.stop - row.start)
                require(len(batch) <= config.max_num_seqs, "a batch has too many requests")
                require(sum(batch) <= config.max_num_batched_tokens, "a batch has too many tokens")
            case events.Finish(request=request, cause=cause):
                last = min(request.full_length, config.max_model_len) - 1
                is_whole = self.unfinished.pop(request, 0) >= last
                require(is_whole or cause != "finished", "a request ends before its last row")


class Memory:
    def __init__(self, start: events.Start) -> None:
        self.pools = {pool.name: pool for pool in start.pools}
        # A slot of any group is a whole number of cells.
        self._cells = lcm(*(_slots(group) for pool in start.pools for group in pool.groups))
        self._pages: dict[tuple[str, int], list[Cell]] = defaultdict(lambda: [None] * self._cells)
        self._holders: dict[tuple[str, int], list[tuple[Request, int]]] = defaultdict(list)
        self._cached: set[tuple[str, int]] = set()
        self._clocks: dict[str, Clock] = defaultdict(Counter)
        self._markers: dict[int | str, Clock] = {}
        self._last_store: dict[tuple[str, int], tuple[str, int]] = {}
        self._stream = events.COMPUTE
        self._prefixes = cache(_prefixes)

    def apply(self, event: events.Event) -> None:
        pages = [(event.pool, block) for block in getattr(event, "blocks", None) or () if block]
        if isinstance(event, events.Work):
            self._order(event)
        match event:
            case events.Allocate():
                for page in pages:
                    is_owned = self._holders[page] or page in self._cached
                    require(event.hit or not is_owned, "a block that has an owner is handed out")
                    self._holders[page].append((event.request, event.group))
            case events.Free():
                for page in pages:
                    holder = event.request, event.group
                    require(holder in self._holders[page], "a block is freed by a stranger")
                    self._holders[page].remove(holder)
            case events.Cache():
                self._cached.update(pages)
            case events.Evict():
                self._cached.difference_update(pages)
            case events.Zero():
                for pool, block in pages:
                    self._store(Place(pool, block, slice(0, self._cells)), None)
            case events.Copy(failed=False):
                self._copy(event)
            case events.Write():
                self._write(event)
            case events.Read():
                self._read(event)

    def _order(self, work: events.Work) -> None:
        self._stream, clock = work.stream, self._clocks[work.stream]
        clock |= self._clocks[events.SCHEDULER]
        clock[work.stream] += 1
        if isinstance(work, events.Record):
            self._markers[work.marker] = clock.copy()
        elif isinstance(work, events.Wait):
            clock |= self._markers[work.marker]

    def _load(self, place: Place) -> list[Cell]:
        require(0 <= place.block < self.pools[place.pool].num_blocks, "a block is outside the pool")
        stream, count = self._last_store.get(place[:2], (self._stream, 0))
        require(count <= self._clocks[self._stream][stream], "two streams race for a block")
        return self._pages[place[:2]][place.cells]

    def _store(self, place: Place, cell: Cell) -> None:
        self._pages[place[:2]][place.cells] = [cell] * len(self._load(place))
        self._last_store[place[:2]] = self._stream, self._clocks[self._stream][self._stream]

    def _place(self, pool: str, group: int, block: int, slot: int) -> Place:
        width = self._cells // _slots(self.pools[pool].groups[group])
        return Place(pool, block, slice(slot * width, (slot + 1) * width))

    def _locate(self, access: events.Access, position: int) -> Place | None:
        group = self.pools[access.pool].groups[access.group]
        column, slot = divmod(position - access.base, _slots(group))
        if not 0 <= column < len(access.blocks):
            return None
        return self._place(access.pool, access.group, access.blocks[column], slot)

    def _content(self, access: events.Access, position: int) -> Cell:
        if position >= access.rejected_from:
            return access.group, (access.request, position)
        ahead = self.pools[access.pool].groups[access.group].drafter
        return access.group, self._prefixes(access.request)[position + ahead]

    def _require_own(self, place: Place, request: Request | None, group: int) -> None:
        """Later holders have the block as a prefix hit, and may only read it."""
        is_own = self._holders[place[:2]][:1] == [(request, group)]
        require(is_own, "a request writes to a block that is not its own")

    def _write(self, write: events.Write) -> None:
        group = self.pools[write.pool].groups[write.group]
        first = write.base if group.kind == "mamba" else write.start
        if group.kind == "ring":
            first = max(first, write.stop - group.block_size)
        for position in range(first, write.stop):
            if not (place := self._locate(write, position)):
                raise Harm("a write has no slot")
            self._require_own(place, write.request, write.group)
            self._store(place, self._content(write, position))

    def _read(self, read: events.Read) -> None:
        groups = self.pools[read.pool].groups
        group = groups[read.group]
        length = read.stop if group.is_attention else read.start
        require(read.length == length, "a kernel is told a wrong length")
        needed = _needed(group, read.start, read.stop)
        for position in needed:
            place, due = self._locate(read, position), self._content(read, position)
            require(place and set(self._load(place)) == {due}, "a read finds the wrong content")
        if not group.is_attention:
            return
        before = range(needed.start - needed.start % read.tile, needed.start)
        for position in (*before, *range(read.stop, read.stop + -read.stop % read.tile)):
            place = self._locate(read, position)
            for writer, _ in filter(None, self._load(place) if place else ()):
                is_poison = group.dtype in POISONED_BY[groups[writer].dtype]
                require(not is_poison, "a read loads leftovers that may be NaN")

    def _copy(self, copy: events.Copy) -> None:
        require(len(copy.sources) == len(copy.destinations), "a copy's two sides differ in size")
        for source, destination in zip(copy.sources, copy.destinations, strict=True):
            for slot in range(copy.unit):
                place = self._in_units(copy, copy.pool, destination, slot)
                if copy.pool != events.HOST:  # No event says who holds a block of the host's.
                    self._require_own(place, copy.request, copy.group)
                cell = None
                if source != events.PADDING:
                    cell = self._load(self._in_units(copy, copy.source_pool, source, slot))[0]
                self._store(place, cell)

    def _in_units(self, copy: events.Copy, pool: str, page: int, slot: int) -> Place:
        slots = _slots(self.pools[pool].groups[copy.group])
        return self._place(pool, copy.group, *divmod(page * copy.unit + slot, slots))


def _slots(group: Group) -> int:
    return 1 if group.kind == "mamba" else group.block_size


def _needed(group: Group, start: int, stop: int) -> range:
    """Return the positions that a row must find in the cache."""
    match group.kind:
        case "sliding":
            return range(max(0, start - group.window + 1), stop)
        case "chunked_local":
            return range(start // group.chunk * group.chunk, stop)
        case "mamba":
            return range(max(0, start - 1), start)
        case "ring":
            first = start // group.compress_ratio * group.compress_ratio
            return range(first, start) if first + group.compress_ratio <= stop else range(0)
    return range(stop)


def _prefixes(request: Request) -> list[int]:
    """Return a hash of the tokens up to each position. Drafts can reach beyond the last one."""
    runs = request.content.runs(0, request.full_length + 64)
    tokens = (token for first, count in runs for token in range(first, first + count))
    return list(accumulate(tokens, lambda prefix, token: hash((prefix, token))))
