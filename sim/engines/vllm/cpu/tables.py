"""Tell who holds which blocks, from the tables of vLLM's own cache manager."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from inspect import unwrap
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

from sim.caches.groups import NULL_BLOCK
from sim.engines.device.log import Log
from sim.engines.device.sources import Sources
from sim.trace.events import Allocate, Cause, Free
from sim.trace.request import Request

Table = list[int]


class Entry(NamedTuple):
    """A block enters a request's table."""

    request: Request
    group: int
    column: int
    block: int
    hit: bool


class Tables:
    def __init__(self, manager: Any, pools: Sequence[str], log: Log) -> None:
        self._manager, self._pools, self._log = manager, pools, log
        self._managers = manager.coordinator.single_type_managers
        self.of: dict[Request, list[Table]] = {}
        self.takers: dict[int, int] = {}
        """Each block has the group that last took it."""
        self._references: Counter[int] = Counter()
        self._taken: Counter[int] = Counter()
        """These blocks have left the free queue, and are not yet seen in a table."""
        self._sources: dict[int, str | None] = {}
        manager.block_pool.get_new_blocks = self._noting(manager.block_pool.get_new_blocks)

    @property
    def blocks_held(self) -> int:
        return len(self._references)

    def names(self) -> set[str]:
        """Return vLLM's names for the requests that have a table."""
        return {
            name for one in self._managers for name, table in one.req_to_blocks.items() if table
        }

    def close(self, request: Request, cause: Cause) -> None:
        for group, table in enumerate(self.of.pop(request)):
            self._free(request, group, 0, table, cause)

    def update(self, requests: Iterable[tuple[str, Request]]) -> None:
        """Tell of all changes. A new block is taken by the first of these requests that has it."""
        entries: list[Entry] = []
        for name, request in requests:
            tables = self.of.setdefault(request, [[] for _ in self._managers])
            for group, new in enumerate(self._manager.get_block_ids(name)):
                if new != tables[group]:
                    entries += self._change(request, group, tables[group], new)
                    tables[group] = new
        self._taken.clear()
        # A prefix hit may be on a block that is new in this very step.
        for hit in (False, True):
            self._allocate([entry for entry in entries if entry.hit is hit])

    def _change(self, request: Request, group: int, old: Table, new: Table) -> Iterator[Entry]:
        same = len(old) if new[: len(old)] == old else 0
        pairs = enumerate(zip_longest(old[same:], new[same:], fillvalue=NULL_BLOCK), same)
        changed = [(column, was, now) for column, (was, now) in pairs if was != now]
        gone = {column: was for column, was, _ in changed if was}
        for _, run in groupby(enumerate(gone), key=lambda pair: pair[1] - pair[0]):
            columns = [column for _, column in run]
            self._free(request, group, columns[0], [gone[one] for one in columns], Cause.WINDOW)
        moved = set(gone.values())
        for column, _, block in changed:
            if block:
                is_new = self._taken[block] > 0 or block in moved
                self._taken[block] -= 1
                yield Entry(request, group, column, block, not is_new)

    def _allocate(self, entries: list[Entry]) -> None:
        def run_of(pair: tuple[int, Entry]) -> tuple[Request, int, int]:
            return pair[1].request, pair[1].group, pair[1].column - pair[0]

        for _, pairs in groupby(enumerate(entries), key=run_of):
            run = [entry for _, entry in pairs]
            (request, group, column, first, hit), blocks = run[0], tuple(one.block for one in run)
            self._references.update(blocks)
            self.takers.update(dict.fromkeys(blocks, group))
            source = self._lookup(group) if hit else self._sources.get(first)
            for pool in self._pools:
                about = self._log.step, pool, request, group, column, blocks, hit
                self._log.events.append(Allocate(*about, source=source))

    def _free(self, request: Request, group: int, column: int, blocks: Table, cause: Cause) -> None:
        for block in filter(None, blocks):
            self._references[block] -= 1
            if not self._references[block]:
                del self._references[block]
        for pool in self._pools:
            about = request, group, column, tuple(blocks), cause
            self._log.events.append(Free(self._log.step, pool, *about))

    def _lookup(self, group: int) -> str | None:
        """Name the function that finds a group's prefix hits."""
        if not Sources.is_on:
            return None
        code = unwrap(self._managers[group].find_longest_cache_hit).__code__
        return Sources.name(code.co_filename, code.co_firstlineno, code.co_name)

    def _noting(self, get_new_blocks: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
        def noted(*arguments: Any, **options: Any) -> list[Any]:
            blocks = get_new_blocks(*arguments, **options)
            self._taken.update(numbers := [block.block_id for block in blocks])
            if Sources.is_on:
                self._sources.update(dict.fromkeys(numbers, Sources.caller()))
            return blocks

        return noted
