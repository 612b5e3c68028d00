"""A Fault is a broken invariant as first seen, before anyone pays for telling its story."""

from enum import Enum, auto
from typing import NamedTuple

from sim.caches.codecs import Codec
from sim.findings import FindingKind
from sim.sanitizer.ownership import Holding
from sim.sanitizer.shadow import Extent
from sim.trace.events import Event


class Flaw(Enum):
    """These things can be wrong with a layer's codecs. The gravest comes first."""

    READ_FORMAT = auto()
    STORED_FORMAT = auto()
    UNUSABLE_SCALE = auto()
    READ_SCALE = auto()
    SATURATES = auto()
    FLUSHES = auto()
    SCALE_SOURCE = auto()

    @property
    def kind(self) -> FindingKind:
        of_format = self in (Flaw.READ_FORMAT, Flaw.STORED_FORMAT)
        return FindingKind.DTYPE_MISMATCH if of_format else FindingKind.BAD_SCALE


class Miscoding(NamedTuple):
    """This is the worst that is wrong with the codecs of a group's layers."""

    flaw: Flaw
    cache: int
    """It is the faulty one's place among the group's `caches`."""
    written: Codec
    read: Codec
    others: int
    """So many more of them have a flaw."""


class Reason(Enum):
    """It says which invariant broke, where the kind of finding leaves that open."""

    CONTENT = auto()
    """A slot holds something else, or a write lands in a block that is not the writer's."""
    LENGTH = auto()
    """The kernel was told another length than the row has."""
    WINDOW = auto()
    """The kernel was told another window than the group has."""
    RELEASED = auto()
    """The block of a needed slot has left the reader's table."""
    UNOWNED = auto()
    """The block of a needed slot is in no table at all."""
    MASK = auto()
    """A draft of a tree attends to other drafts than its ancestors."""
    SPILL = auto()
    """Zeroing runs on past its page."""


class Race(NamedTuple):
    """The fault's event meets this earlier one, and neither waits for the other."""

    earlier: Event
    earlier_writes: bool
    later_writes: bool


class Fault(NamedTuple):
    kind: FindingKind
    event: Event
    position: int = 0
    block: int | None = None
    """It is None if the position lies past the table."""
    found: Extent | None = None
    """A faulty read met this, or zeros if it is None."""
    reason: Reason = Reason.CONTENT
    rival: Holding | None = None
    """It holds the block, which the event treats as its request's."""
    miscoding: Miscoding | None = None
    race: Race | None = None
    pool: str | None = None
    """The block lies in this pool, if that is not the event's."""
    is_new: bool = False
    """The sanitizer has not met the like before, and makes a finding of it."""
