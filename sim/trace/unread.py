"""Find what events write and never read, since only a read can show it wrong."""

from collections.abc import Iterator, Sequence

from sim.caches.groups import EncoderCache
from sim.trace.events import Copy, DecodeRun, Event, Pool, Read, Write
from sim.trace.request import Request


class Unread:
    def __init__(self, unit: str = "line") -> None:
        """Each event is noted with the number of its line, or of another such unit."""
        self._unit = unit
        self._is_read: dict[tuple[str, int], bool] = {}
        """It has each pool and group that a row has met."""
        self._copying: set[str] = set()
        self._last_read: dict[tuple[str, int, Request], int] = {}
        self._rows: dict[tuple[str, int, Request, int], int] = {}
        """Each row that has written in this step, and not read, has its line."""

    def note(self, event: Event, pool: Pool, line: int) -> None:
        if isinstance(event, DecodeRun):
            told = (index for index, table in enumerate(event.tables) if table is not None)
            self._is_read.update({(pool.name, index): True for index in told})
        elif isinstance(event, Copy):
            self._copying.update((event.pool, event.source_pool))
        elif isinstance(event, Read):
            row = pool.name, event.group, event.request
            self._is_read[row[:2]], self._last_read[row] = True, event.step
            self._rows.pop((*row, event.step), None)
        elif isinstance(event, Write) and not event.request.is_dummy:
            row, group = (pool.name, event.group, event.request), pool.groups[event.group]
            self._is_read.setdefault(row[:2], False)
            # A first row may attend to its keys before they are stored.
            needed = group.needed(event.start, event.stop)
            must_read = needed and needed.start < event.start
            has_read = self._last_read.get(row) == event.step
            if must_read and not (has_read or isinstance(group, EncoderCache)):
                self._rows.setdefault((*row, event.step), line)

    def parts(self, pools: Sequence[Pool]) -> Iterator[str]:
        """Name each part of the cache that no read has judged."""
        if not any(self._is_read.values()):
            yield "what the cache holds: nothing reads it"
            return
        read = [place for place, is_read in self._is_read.items() if is_read]
        read_pools, read_groups = map(set, zip(*read, strict=True))
        for pool in pools:
            for index, group in enumerate(pool.groups if pool.tiles else ()):
                is_read = self._is_read.get((pool.name, index))
                # With a pool for each layer, a group of fewer layers has no part in some.
                has_no_layer = pool.name in read_pools and index in read_groups
                is_idle = is_read is None and not (pool.name in self._copying or has_no_layer)
                if is_idle or (group.is_attention and is_read is False):
                    yield f"what group {index} of the {pool.name} pool holds: nothing reads it"
        if lines := sorted(self._rows.values()):
            first = f"{self._unit} {lines[0]}"
            yield f"{len(lines):,} of the rows: they write and do not read, as in {first}"
