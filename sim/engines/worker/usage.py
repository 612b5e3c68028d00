"""Which blocks are in some request's table."""

from collections.abc import Callable, Iterable
from typing import Protocol

from sim.trace.ops import Op, Release, Take
from sim.trace.request import Request


class Shortcuts(Protocol):
    """What a receiver of Ops that follows the tables anyway can spare the worker."""

    @property
    def clashed(self) -> bool:
        """A block was taken while in a table."""

    def in_use(self, blocks: Iterable[int]) -> set[int]: ...

    def settle(self, request: Request, start: int, stop: int, step: int) -> bool:
        """Offer plain decode rows. If it takes them, attention needs no Ops for them."""


class Usage:
    """The worker's own count, for when there are no Shortcuts."""

    def __init__(self, num_blocks: int, send: Callable[[Op], None]) -> None:
        self._send = send
        self._users = [0] * num_blocks
        self.clashed = False

    def in_use(self, blocks: Iterable[int]) -> set[int]:
        return set(filter(self._users.__getitem__, blocks))

    def send(self, edit: Take | Release) -> None:
        users, change = self._users, 1 if isinstance(edit, Take) else -1
        is_new = isinstance(edit, Take) and not edit.hit
        for block in filter(None, edit.blocks):
            if is_new and users[block]:
                self.clashed = True
            users[block] += change
        self._send(edit)
