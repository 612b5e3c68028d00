"""The scheduler's connection to other pools. This plain one has none."""

from collections.abc import Iterable

from sim.engines.builtin.prefix_cache import Hit
from sim.engines.builtin.sequence import Sequence
from sim.engines.step import Step


class Connector:
    def loading(self) -> list[Sequence]:
        """Return the requests that have tables, and wait for them to be filled."""
        return []

    def holds_blocks(self) -> bool:
        """Say whether it will hand on blocks that are neither free nor a running request's."""
        return False

    def has_traffic(self) -> bool:
        """Say whether transfers are due or under way."""
        return False

    def intercept(self, sequence: Sequence) -> bool:
        """Say whether a new request goes elsewhere first, and not into the waiting queue."""
        return False

    def offer(self, sequence: Sequence, hit: Hit) -> int:
        """Return how many tokens can be had by loading, or 0 if no more than the local hit."""
        return 0

    def load(self, sequence: Sequence, hit: Hit, upto: int, step: Step) -> None:
        raise NotImplementedError("only a connector that offers tokens is asked to load them")

    def leave(self, sequence: Sequence) -> None:
        """A running request has ended, and is about to give up its tables."""

    def withdraw(self, sequence: Sequence) -> bool:
        """Let go of a request that ended before it ran. Return False if it is only waiting."""
        return False

    def before_step(self, step: Step) -> None: ...

    def after_step(
        self, step: Step, scheduled: Iterable[Sequence], delivered: Iterable[Sequence]
    ) -> None: ...
