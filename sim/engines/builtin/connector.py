"""The scheduler's connection to other pools. This plain one has none."""

from collections.abc import Iterable

from sim.engines.builtin.prefix_cache import Hit
from sim.engines.builtin.sequence import Sequence
from sim.engines.step import Step


class Connector:
    def loading(self) -> list[Sequence]:
        """Those that have tables, and wait for them to be filled."""
        return []

    def holds_blocks(self) -> bool:
        """Blocks that are neither free nor a running sequence's, and that it will hand on."""
        return False

    def has_traffic(self) -> bool:
        """Transfers are due or under way."""
        return False

    def intercept(self, sequence: Sequence) -> bool:
        """True if a new sequence goes elsewhere first, and not into the waiting queue."""
        return False

    def offer(self, sequence: Sequence, hit: Hit) -> int:
        """How many of its tokens can be had by loading; 0 if no more than the local hit."""
        return 0

    def load(self, sequence: Sequence, hit: Hit, upto: int, step: Step) -> None:
        raise NotImplementedError("only a connector that offers tokens is asked to load them")

    def leave(self, sequence: Sequence) -> None:
        """A running sequence has ended, and is about to give up its tables."""

    def withdraw(self, sequence: Sequence) -> bool:
        """A sequence that is not running has ended. False if it is in the waiting queue."""
        return False

    def before_step(self, step: Step) -> None: ...

    def after_step(
        self, step: Step, scheduled: Iterable[Sequence], delivered: Iterable[Sequence]
    ) -> None: ...
