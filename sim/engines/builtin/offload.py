"""Offloading: full blocks are copied to host memory, and loaded back when a prompt needs them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain

from sim.config.schema import Config
from sim.engines.builtin.loads import Loader, Supply
from sim.engines.builtin.network import Network, Shipment
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.prefix_cache import Hit, PrefixCache
from sim.engines.builtin.scheduler import Scheduler
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.engines.step import Step, Transfer
from sim.trace.events import COPY, DEVICE, HOST
from sim.trace.request import Request


@dataclass(slots=True)
class _View:
    """This is the connector's copy of one group's table."""

    blocks: list[int]
    saved: int = 0
    """So many leading columns were already considered."""


class Offloader(Loader):
    """Host memory is a second prefix cache, with the same keys and the same eviction."""

    def __init__(
        self,
        scheduler: Scheduler,
        config: Config,
        layout: Layout,
        network: Network,
        host_blocks: int,
    ) -> None:
        super().__init__(scheduler, layout, network)
        self._host = BlockPool(host_blocks)
        self._cache = PrefixCache(config, layout, self._host)
        self._hash_lookahead = config.hash_lookahead
        self._views: dict[Request, list[_View]] = {}
        self._on_their_way: set[int] = set()
        """These are the keys of blocks that are being stored."""
        self._due: list[Shipment] = []

    def has_traffic(self) -> bool:
        return super().has_traffic() or bool(self._due)

    def before_step(self, step: Step) -> None:
        super().before_step(step)
        self._host.cache_changes()  # Host memory has no tables, so nobody asks who owns a block.
        for shipment in self._due:
            self._network.send(shipment, shipment.transfers[0].request, COPY, step)
        self._due = []

    def after_step(
        self, step: Step, scheduled: Iterable[Sequence], delivered: Iterable[Sequence]
    ) -> None:
        for victim in step.preempted:
            self._views.pop(victim, None)
        for sequence in scheduled:
            if sequence.tables:
                self._follow(sequence)
        for sequence in delivered:
            if sequence.tables:
                self._save(sequence)

    def leave(self, sequence: Sequence) -> None:
        if sequence.known == sequence.final_length:
            self._save(sequence)
        self._views.pop(sequence.request, None)

    def offer(self, sequence: Sequence, hit: Hit) -> int:
        wants = sequence.may_load and self._network.is_remote(sequence.request)
        length = self._look_up(sequence).length if wants else 0
        return length if length > hit.length else 0

    def _supply(self, sequence: Sequence) -> Supply:
        tables = self._look_up(sequence).blocks
        self._host.touch(chain.from_iterable(tables))
        return Supply(HOST, self._host, self._layout.groups, tables, COPY)

    def _look_up(self, sequence: Sequence) -> Hit:
        junction = sequence.junction  # That is the device's cache's to set.
        hit = self._cache.lookup(sequence)
        sequence.junction = junction
        return hit

    def _save(self, sequence: Sequence) -> None:
        """Call it when a row is delivered: its blocks and its hit are written by then."""
        settled = sequence.computed - sequence.in_flight
        hashable = min(settled, sequence.known - self._hash_lookahead)
        for index, view in enumerate(self._follow(sequence)):
            group = self._layout.groups[index]
            start, stop = view.saved, hashable // group.block_size
            if stop > start and group.is_cacheable:
                view.saved = stop
                keys = chain.from_iterable(self._cache.keys(sequence, index, start, stop))
                self._store(
                    sequence, index, start, [*zip(view.blocks[start:stop], keys, strict=True)]
                )

    def _follow(self, sequence: Sequence) -> list[_View]:
        views = self._views.setdefault(sequence.request, [_View([]) for _ in sequence.tables])
        for group, view, table in zip(self._layout.groups, views, sequence.tables, strict=True):
            kept = view.saved if self._policies.connector_table(group.kind) else len(view.blocks)
            view.blocks[kept:] = table[kept:]
        return views

    def _store(
        self, sequence: Sequence, index: int, start: int, entries: list[tuple[int, int]]
    ) -> None:
        """`entries` are a block and a key for each column from `start` on."""
        new = {
            column: (block, key)
            for column, (block, key) in enumerate(entries, start)
            if self._blocks.pool.references(block)
            and not (self._host.find([range(key, key + 1)]) or key in self._on_their_way)
        }
        columns = list(new)[: self._host.num_free]
        if not columns:
            return
        sources, keys = ([new[column][part] for column in columns] for part in (0, 1))
        destinations = self._host.take(len(columns))
        self._on_their_way.update(keys)
        self._blocks.pool.touch(sources)
        release_source = self._hold(self._blocks.pool, sources)
        group = self._layout.groups[index]
        low, high = columns[0] * group.block_size, (columns[-1] + 1) * group.block_size
        pages = sources, destinations, group.page_slots
        transfer = Transfer(sequence.request, index, low, high, DEVICE, HOST, *pages)
        self._due.append(
            Shipment([transfer], partial(self._publish, destinations, keys, release_source))
        )

    def _publish(
        self, blocks: list[int], keys: list[int], release_source: Callable[[], None], step: Step
    ) -> None:
        release_source()
        self._on_their_way.difference_update(keys)
        for key, block in zip(keys, blocks, strict=True):
            self._host.register(key, 1, [block])
        self._host.release(blocks)
