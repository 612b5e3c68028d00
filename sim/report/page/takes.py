"""What the watchers of this package have in common."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sim.search.runner import Watcher
from sim.trace.request import Request

Json = dict[str, Any]

LONGEST_NAME = 60

Replay = Callable[[Watcher], object]
"""Makes the same run once more, without the kernels and without stopping at a finding."""


class Cut(Exception):
    """A watcher has seen all that it came for."""


def retake(replay: Replay, watcher: Watcher) -> None:
    with suppress(Cut):
        replay(watcher)


def name_of(request: Request) -> str:
    return short_name(request.id)


def short_name(name: str) -> str:
    """A name stands in every frame, so a very long one is cut."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
