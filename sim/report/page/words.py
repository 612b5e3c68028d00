"""Every part of a page's document uses these names and verbs."""

from enum import StrEnum
from typing import Any

from sim.trace.request import Request

Json = dict[str, Any]

LONGEST_NAME = 60


class Verb(StrEnum):
    """It says what an event does to a request or a slot. The page's scripts know these values."""

    ARRIVE = "arrive"
    ABORT = "abort"
    PREEMPT = "preempt"
    STALL = "stall"
    ALLOCATE = "allocate"
    HIT = "hit"
    FREE = "free"
    WRITE = "write"
    GARBAGE = "garbage"
    READ = "read"
    MASKED = "masked"
    """A kernel loads the slot, and gives it no weight."""
    ZERO = "zero"
    SPILL = "spill"
    """The zeroing of the block before runs on into this one."""
    COPY = "copy"
    SEND = "send"
    FILL = "fill"
    """A transfer sends the slots of its source, and fills those of its destination."""
    HEAR = "hear"
    ROWS = "rows"
    """It stands for all reads and writes of a batch."""


def name_of(request: Request) -> str:
    return short_name(request.id)


def short_name(name: str) -> str:
    """Cut a very long name, because it stands in every frame."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}"
