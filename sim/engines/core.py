"""What the engine's loop needs of a scheduler, built in or real."""

from typing import NamedTuple, Protocol

from sim.engines.step import Step
from sim.trace.request import Request


class Derived(NamedTuple):
    """A scheduler makes this of its configuration, and a recording states it."""

    scheduler_block_size: int
    hash_block_size: int
    lookahead_slots: int
    hash_lookahead: int
    eagle_block_drop: bool
    needs_zeroing: bool


class Oldest(NamedTuple):
    """The first running request, or else the first waiting, has most right to the pool."""

    request: Request
    running: bool
    progress: tuple[int, int]
    """These are its known tokens, and the most that it had computed when it was preempted."""


class Steppable(Protocol):
    """The main loop drives an engine through these methods."""

    def live_requests(self) -> int:
        """Count the running and the waiting."""

    def has_work_in_flight(self) -> bool:
        """Say whether it has yet to hear the end of a batch or a transfer."""

    def waits_for_others(self) -> bool:
        """Say whether a transfer or another node may yet free blocks, or bring a request."""

    def begin(self, step: Step) -> None:
        """A step begins. The clients' calls follow, and then `advance`."""

    def add(self, request: Request) -> None: ...

    def abort(self, request: Request, now: int) -> bool:
        """Return False if it had already ended."""

    def advance(self, step: Step) -> None:
        """Schedule, run the stand-in model, deliver, and write what happened into `step`."""

    def oldest(self) -> Oldest: ...

    def why_not_admitted(self, request: Request) -> str:
        """Say why a request waits although the pool is idle."""


class Core(Steppable, Protocol):
    """kvsan's own worker serves a scheduler that also offers these."""

    derived: Derived
    vllm_version: str | None
    row_by_row: bool
    """While it is set, every Step lists all of its rows."""

    def free_queue(self) -> list[int]: ...

    def free_queue_ends(self, head: int, tail: int) -> tuple[list[int], list[int], int]:
        """Return the first and the last blocks of the free queue, and its length."""
