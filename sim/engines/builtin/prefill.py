"""Prefill/decode disaggregation: another node computes a prompt, and this one pulls the result."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from sim.engines.builtin.connector import Connector
from sim.engines.builtin.loads import Loader, Supply
from sim.engines.builtin.network import Network
from sim.engines.builtin.pool import BlockPool
from sim.engines.builtin.prefix_cache import Hit
from sim.engines.builtin.scheduler import Scheduler
from sim.engines.builtin.sequence import Sequence
from sim.engines.layout import Layout
from sim.engines.step import Step
from sim.trace.events import PREFILL
from sim.trace.request import Request


class Sender(Connector):
    """On the prefill node, a finished prompt keeps its blocks until it has been pulled."""

    def __init__(self, scheduler: Scheduler, layout: Layout) -> None:
        self.pool: BlockPool = scheduler.blocks.pool
        self.groups = layout.groups
        self.done: deque[tuple[int, list[list[int]]]] = deque()
        """Each entry is a request's index and its tables, which are none if the node gave it up."""
        self.promised: Callable[[], bool] = bool
        """Does the decode node hold any of its blocks?"""

    def holds_blocks(self) -> bool:
        return bool(self.done) or self.promised()

    def leave(self, sequence: Sequence) -> None:
        tables = sequence.tables if sequence.known == sequence.final_length else []
        self.pool.touch(chain.from_iterable(tables))
        self.done.append((sequence.request.index, tables))

    def withdraw(self, sequence: Sequence) -> bool:
        self.done.append((sequence.request.index, []))
        return False


class Receiver(Loader):
    """The decode node loads all but a prompt's last token, from which it then samples."""

    def __init__(
        self,
        scheduler: Scheduler,
        layout: Layout,
        network: Network,
        sender: Sender,
        submit: Callable[[Request], None],
    ) -> None:
        super().__init__(scheduler, layout, network)
        self._sender, self._submit = sender, submit
        self._away: dict[int, Sequence] = {}
        self._ready: dict[Sequence, list[list[int]]] = {}
        sender.promised = lambda: bool(self._ready) or network.unheard > 0

    def has_traffic(self) -> bool:
        return super().has_traffic() or bool(self._away)

    def holds_blocks(self) -> bool:
        return super().has_traffic()

    def intercept(self, sequence: Sequence) -> bool:
        request = sequence.request
        if request.prompt_length == 1 or not self._network.is_remote(request):
            return False
        self._away[request.index] = sequence
        shorter = request.prompt_length - 1
        self._submit(replace(request, prompt_length=shorter, max_tokens=1, abort_after=None))
        return True

    def before_step(self, step: Step) -> None:
        super().before_step(step)
        while self._sender.done:
            index, tables = self._sender.done.popleft()
            sequence = self._away.pop(index)
            if tables:
                self._ready[sequence] = tables
            if sequence.ended:
                self._let_go(sequence)
            else:
                self._scheduler.waiting.push(sequence)

    def offer(self, sequence: Sequence, hit: Hit) -> int:
        upto = sequence.request.prompt_length - 1
        if upto <= hit.length:
            self._let_go(sequence)
        return upto if sequence in self._ready else 0

    def withdraw(self, sequence: Sequence) -> bool:
        """The prefill node finishes a prompt that it has begun, and its result is then dropped."""
        self._let_go(sequence)
        return sequence.request.index in self._away or super().withdraw(sequence)

    def _supply(self, sequence: Sequence) -> Supply:
        sender, tables = self._sender, self._ready.pop(sequence)
        return Supply(PREFILL, sender.pool, sender.groups, tables, self._network.new_stream())

    def _let_go(self, sequence: Sequence) -> None:
        for table in self._ready.pop(sequence, ()):
            self._sender.pool.release(table)
