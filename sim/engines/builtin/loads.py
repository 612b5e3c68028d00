"""Loads: a request gets its blocks, waits while another pool fills them, and then runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import NamedTuple

from sim.caches.groups import Group
from sim.engines.builtin.connector import Connector
from sim.engines.builtin.network import Network, Shipment
from sim.engines.builtin.pairing import Side, pair_pages
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.prefix_cache import Hit
from sim.engines.builtin.scheduler import Scheduler
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.engines.step import Reservation, Step, Traffic, Transfer
from sim.trace.events import DEVICE, PADDING
from sim.trace.names import stream_kind


class Supply(NamedTuple):
    """A load's content lies here. The loader gets a reference to each of its blocks."""

    pool_name: str
    pool: BlockPool
    groups: tuple[Group, ...]
    tables: list[list[int]]
    """A group that has nothing to send has an empty table."""
    stream: str


class Loader(Connector, ABC):
    def __init__(self, scheduler: Scheduler, layout: Layout, network: Network) -> None:
        self._scheduler, self._layout, self._network = scheduler, layout, network
        self._blocks, self._policies = scheduler.blocks, layout.policies
        self._loading: dict[Sequence, None] = {}

    @abstractmethod
    def _supply(self, sequence: Sequence) -> Supply:
        """Return the supply of the tokens that `offer` has just promised."""

    def loading(self) -> list[Sequence]:
        return list(self._loading)

    def holds_blocks(self) -> bool:
        return self.has_traffic()

    def has_traffic(self) -> bool:
        return self._network.unheard > 0

    def before_step(self, step: Step) -> None:
        step.traffic = Traffic()
        self._network.deliver(step)

    def load(self, sequence: Sequence, hit: Hit, upto: int, step: Step) -> None:
        supply, request = self._supply(sequence), sequence.request
        zeroed = self._policies.load_zeroing(stream_kind(supply.stream))
        self._blocks.reserve(sequence, hit, upto, zeroed, step)
        assert step.traffic
        step.traffic.reserved.append(Reservation(request, hit.length, upto))
        self._loading[sequence] = None
        failed = self._network.fails(request)
        transfers = self._transfers(sequence, supply, upto, failed)
        if self._policies.load_keys():
            self._blocks.cache.store(sequence, upto)
        release_source = self._hold(supply.pool, [*chain.from_iterable(supply.tables)])
        on_landing = partial(self._land, sequence, upto, failed, release_source)
        self._network.send(Shipment(transfers, on_landing), request, supply.stream, step)

    def withdraw(self, sequence: Sequence) -> bool:
        if sequence not in self._loading:
            return False
        del self._loading[sequence]
        if not self._policies.release_in_transfer("destination"):
            self._blocks.free(sequence, last_batch=-1)
        return True

    def _hold(self, pool: BlockPool, blocks: list[int]) -> Callable[[], None]:
        """Keep the references to a transfer's sources, and return what to do when it has ended."""
        if self._policies.release_in_transfer("source"):
            return lambda: pool.release(blocks)
        pool.release(blocks)
        return lambda: None

    def _transfers(
        self, sequence: Sequence, supply: Supply, upto: int, failed: bool
    ) -> list[Transfer]:
        transfers = []
        for index, group in enumerate(self._layout.groups):
            if not supply.tables[index] or index in self._layout.unsettled:
                continue
            column = sequence.cached[index]  # The first that is neither dead nor a local hit.
            sender = Side(supply.groups[index], supply.tables[index])
            receiver = Side(group, sequence.tables[index])
            pairs = pair_pages(sender, receiver, column, upto, self._policies.remote_pages)
            if not pairs.destinations:
                continue
            if pairs.sources[:1] == [PADDING]:
                sequence.cached[index] += 1  # The sender's window began inside it: never cache it.
            start = column * group.block_size if group.is_attention else 0
            transfers.append(
                Transfer(sequence.request, index, start, upto, supply.pool_name, DEVICE, *pairs)
            )
            transfers[-1].failed = failed
        return transfers

    def _land(
        self,
        sequence: Sequence,
        upto: int,
        failed: bool,
        release_source: Callable[[], None],
        step: Step,
    ) -> None:
        assert step.traffic
        release_source()
        if not self._policies.completions(sequence.ended):
            return
        self._loading.pop(sequence, None)
        if not sequence.ended and self._policies.load_status(failed):
            self._scheduler.start_running(sequence, upto)
            return
        self._blocks.free(sequence, last_batch=-1)
        if not sequence.ended:
            sequence.may_load = False
            self._scheduler.waiting.push(sequence, front=True)
            step.traffic.failed.append(sequence.request)
