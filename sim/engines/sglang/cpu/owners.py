"""Tell who holds which pages, from SGLang's own tables, radix tree and free lists."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, zip_longest
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from sim.caches.groups import NULL_BLOCK
from sim.engines.device.log import Log
from sim.engines.sglang.cpu.addresses import Reads
from sim.engines.sglang.cpu.pools import DevicePool, Pools
from sim.trace.events import NO_COLUMN, Allocate, Cache, Cause, Event, Evict, Free, FreeQueue
from sim.trace.request import Request

SMALL_POOL = 4096
"""The tree and the free list of a pool with more pages are read only when a run has ended."""


@dataclass(eq=False)
class Client:
    """This is a request that has been sent to SGLang, and what kvsan has seen of it."""

    request: Request
    req: Any = None
    """It is SGLang's own object, once that is in the waiting queue."""
    tables: dict[DevicePool, list[int]] = field(default_factory=dict)
    first_slots: dict[DevicePool, bytes] = field(default_factory=dict)
    """The tables were made from these, which are quicker to compare."""
    reads: dict[DevicePool, Reads] = field(default_factory=lambda: defaultdict(Reads))
    checkpoints: set[int] = field(default_factory=set)
    is_admitted: bool = False
    is_aborted: bool = False
    reached: int = 0
    """No row has gone further than this."""
    kept: int = 0
    """Its latest row has left it so many tokens in the cache."""
    right: int | None = None
    """So many of its next drafts are right."""

    @property
    def right_until(self) -> int:
        """The drafts for the positions below this one are right."""
        return self.kept + 1 + (self.right or 0)

    @cached_property
    def lora_id(self) -> str | None:
        """The tokenizer manager gives each adapter that it loads an id, which no salt spells."""
        adapter = self.request.identity.adapter
        return None if adapter is None else uuid5(NAMESPACE_OID, adapter).hex

    @property
    def holds_pages(self) -> bool:
        return bool(self.checkpoints) or any(self.tables.values())


class Owners:
    def __init__(self, pools: Pools, log: Log, paths: Counter[str]) -> None:
        self._pools, self._log, self._paths = pools, log, paths
        self._cached: dict[DevicePool, set[int]] = {pool: set() for pool in pools.all}
        self.is_small = pools.all[0].declared.num_blocks <= SMALL_POOL
        self._freed: list[Event] = []
        self._entering: list[tuple[Client, DevicePool, int, int]] = []

    def update(self, clients: Iterable[Client], with_tree: bool) -> list[Event]:
        """Return all that has changed hands since the last call."""
        for client in clients:
            self._compare(client)
        events, self._freed = self._freed, []
        cached = dict(self._pools.cached()) if with_tree else self._cached
        for pool, now in cached.items():
            if gone := self._cached[pool] - now:
                events.append(Evict(self._log.step, pool.name, tuple(sorted(gone))))
        events += self._allocations(cached)
        for pool, now in cached.items():
            if new := now - self._cached[pool]:
                events.append(Cache(self._log.step, pool.name, tuple(sorted(new))))
            pool.taken.clear()
        self._cached = cached
        return events

    def free_queues(self, drained: bool) -> Iterator[FreeQueue]:
        for pool in self._pools.all:
            pages, freed_at = tuple(pool.free_pages()), tuple(pool.freed_at.items())
            pool.freed_at.clear()
            yield FreeQueue(self._log.step, pool.name, pages, drained=drained, freed_at=freed_at)

    def evictions(self) -> Iterator[Evict]:
        """The tree has been asked for every page, so it has no right to any that it has kept."""
        for pool, pages in self._cached.items():
            yield Evict(self._log.step, pool.name, tuple(sorted(pages)))

    def _compare(self, client: Client) -> None:
        req, states = client.req, self._pools.states
        cause = Cause.PREEMPTED
        if req.finished() or client.is_aborted:
            cause = Cause.ABORTED if client.is_aborted else Cause.FINISHED
        if states and (now := self._pools.checkpoints_of(req)) != client.checkpoints:
            if gone := sorted(client.checkpoints - now):
                self._free(client, states, NO_COLUMN, gone, Cause.CHECKPOINT)
            new = sorted(now - client.checkpoints)
            self._entering += [(client, states, NO_COLUMN, slot) for slot in new]
            client.checkpoints = now
        for pool in self._pools.all:
            slots = self._pools.first_slots_of(req, pool)
            if (raw := slots.tobytes()) == client.first_slots.get(pool):
                continue
            client.first_slots[pool] = raw
            old, table = client.tables.get(pool, []), (slots // pool.page_size).tolist()
            if old and not table:
                self._free(client, pool, 0, old, cause)
            elif old != table:
                self._change(client, pool, old, table)
            client.tables[pool] = table

    def _change(self, client: Client, pool: DevicePool, old: list[int], new: list[int]) -> None:
        same = len(old) if new[: len(old)] == old else 0
        pairs = enumerate(zip_longest(old[same:], new[same:], fillvalue=NULL_BLOCK), same)
        changed = [(column, was, now) for column, (was, now) in pairs if was != now]
        gone = [
            (column, was, bool(now) or column >= len(new)) for column, was, now in changed if was
        ]
        for (_, is_replaced), run in groupby(
            enumerate(gone), key=lambda pair: (pair[1][0] - pair[0], pair[1][2])
        ):
            columns, pages, _ = zip(*(entry for _, entry in run), strict=True)
            self._free(
                client, pool, columns[0], pages, Cause.REPLACED if is_replaced else Cause.WINDOW
            )
            if not is_replaced:
                self._paths["window-release"] += len(pages)
        self._entering += [(client, pool, column, now) for column, _, now in changed if now]

    def _free(
        self, client: Client, pool: DevicePool, column: int, pages: Iterable[int], cause: Cause
    ) -> None:
        about = client.request, 0, column, tuple(pages), cause
        self._freed.append(Free(self._log.step, pool.name, *about))

    def _allocations(self, cached: dict[DevicePool, set[int]]) -> list[Event]:
        """A page is a hit unless the allocator has just handed it out, and not for the tree."""
        entering, self._entering = self._entering, []
        runs: list[tuple[Client, DevicePool, int, list[int], bool, str | None]] = []
        for client, pool, column, page in entering:
            hit = page not in pool.taken or page in cached[pool]
            source = None if hit else pool.taken.pop(page)
            last = runs[-1] if runs and column > 0 else None
            if last and (*last[:2], last[2] + len(last[3]), last[4]) == (client, pool, column, hit):
                last[3].append(page)
            else:
                runs.append((client, pool, column, [page], hit, source))
        step = self._log.step
        return [
            Allocate(step, pool.name, client.request, 0, column, tuple(pages), hit, source=source)
            for client, pool, column, pages, hit, source in sorted(runs, key=lambda run: run[4])
        ]
