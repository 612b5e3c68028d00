"""A Fault: a broken invariant as first seen, before anyone pays for telling its story."""

from typing import NamedTuple

from sim.caches.codecs import Codec
from sim.findings import Finding
from sim.sanitizer.ownership import Holding
from sim.sanitizer.shadow import Extent
from sim.trace.ops import Access, Copy, Take, Transfer, Zero


class Miscoding(NamedTuple):
    """The worst that is wrong with the codecs of a group's layers."""

    flaw: str
    cache: int
    """Its place among the group's `caches`."""
    written: Codec
    read: Codec
    others: int
    """How many more of them have a flaw."""


class Fault(NamedTuple):
    kind: str
    op: Access | Take | Transfer | Zero | Copy
    position: int
    block: int | None
    """None if the position lies past the table."""
    found: Extent | None = None
    """What a faulty read met; None for zeros."""
    rival: Holding | None = None
    """Whose block it is, if not the request's."""
    miscoding: Miscoding | None = None
    told: Finding | None = None
    """The story of a fault that is simple and rare enough to be told at once."""
