"""What the engine's loop needs of a scheduler, built in or real."""

from typing import NamedTuple, Protocol

from sim.engines.step import Step
from sim.trace.request import Request


class Derived(NamedTuple):
    """What a scheduler made of its configuration. A recording states it."""

    scheduler_block_size: int
    hash_block_size: int
    lookahead_slots: int
    hash_lookahead: int
    eagle_block_drop: bool
    needs_zeroing: bool


class Oldest(NamedTuple):
    """The request that has most right to the pool: the first running, else the first waiting."""

    request: Request
    running: bool
    progress: tuple[int, int]
    """Its known tokens, and the most that it had computed when it was preempted."""


class Core(Protocol):
    derived: Derived
    vllm_version: str | None

    def live_requests(self) -> int:
        """Running and waiting."""

    def has_work_in_flight(self) -> bool:
        """A batch or a transfer, whose end it has yet to hear."""

    def waits_for_others(self) -> bool:
        """A transfer or another node may yet free blocks, or bring a request."""

    def add(self, request: Request) -> None: ...

    def abort(self, request: Request, now: int) -> bool:
        """False if it had already ended."""

    def advance(self, step: Step) -> None:
        """Schedule, run the stand-in model, deliver, and write what happened into `step`."""

    def oldest(self) -> Oldest: ...

    def why_not_admitted(self, request: Request) -> str:
        """For a request that waits although the pool is idle."""

    def free_queue(self) -> list[int]: ...
