"""kvsan and the process in which an engine runs exchange these messages."""

import io
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from sim.status import Unchecked
from sim.trace.events import Event
from sim.trace.request import Request


class Ready(NamedTuple):
    version: str
    folder: str


@dataclass
class Notes:
    """The events do not tell these things about a run."""

    paths: dict[str, int] = field(default_factory=dict)
    """It counts the dangerous paths that only the engine can see."""
    no_paths: tuple[str, ...] = ()
    """The engine has no such paths, whatever the scenario."""
    not_checked: list[str] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    traits: Any = None
    """It describes how the engine has set itself up."""
    token_capacity: int | None = None
    """The engine itself says that its pool holds so many tokens."""
    spoils_the_process: bool = False
    """It leaves threads behind that cannot be ended, so the next run needs a new process."""


class Steps(NamedTuple):
    events: list[list[Event]]
    notes: Notes
    are_last: bool


class Signal(Enum):
    MORE_REQUESTS = auto()
    MORE_STEPS = auto()
    STOP = auto()
    COVERAGE = auto()
    RECENT_BLOCKS = auto()


def dumps(message: object) -> bytes:
    """Pickle a message from an engine's process. A request goes by its index."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.dispatch_table = {Request: lambda request: (_request, (request.index,))}
    pickler.dump(message)
    return buffer.getvalue()


def loads(data: bytes, request: Callable[[int], Request]) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_request = (module, name) == (__name__, _request.__name__)
            return request if is_request else super().find_class(module, name)

    return Unpickler(io.BytesIO(data)).load()


def _request(index: int) -> Request:
    raise AssertionError("`loads` puts the receiver's own function in the place of this one")
