"""A script lists what the kernels are to do, in order, on pools that start as zeros."""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from sim.caches.codecs import Codecs
from sim.caches.groups import Group, Ring, SlidingWindow
from sim.findings import FindingKind
from sim.replay.outcome import Harmless
from sim.trace.events import Copy, Read
from sim.trace.request import Request

QUERIES_AT_ONCE = 64


class Piece(NamedTuple):
    """This is the part of a write that lands in one page. It begins as a SlotRun does."""

    block: int
    base: int
    start: int
    stop: int
    request: Request
    group: int
    rejected_from: int
    codecs: Codecs = ()


class Store(NamedTuple):
    """It writes pieces of one group."""

    pool: str
    pieces: list[Piece]


class Blank(NamedTuple):
    """This share of a page holds no content, but zeros or junk that is NaN in every format."""

    low: Fraction = Fraction(0)
    high: Fraction = Fraction(1)
    junk: bool = False


ZEROS = Blank()


class Wipe(NamedTuple):
    pool: str
    blocks: Sequence[int]
    blank: Blank = ZEROS


class Probe(NamedTuple):
    """The output of this read is compared with the truth. For attention, its `base` is 0."""

    read: Read
    predicted: FindingKind | None = None
    """The sanitizer gave the read this finding. Only the verdict looks at it."""
    cache: int | None = None
    """The finding concerns only this one of the group's caches."""
    harmless: Harmless | None = None
    """The evidence bears the finding out, and the output may still be right for this reason."""
    window: int = 0
    """A read that the cross-check makes up sees this many positions, and no others."""

    @property
    def pool(self) -> str:
        return self.read.pool


Action = Store | Wipe | Copy | Probe
"""The page lists of a script's Copy pair up, and name no destination twice."""
Script = list[Action]


def probe_of(script: Script) -> Probe:
    """Return the read in which a slice ends."""
    probe = script[-1]
    assert isinstance(probe, Probe)
    return probe


def windowed(group: Group, window: int) -> Group:
    """Return the group as the kernel of a probe with this window sees it."""
    return SlidingWindow(**vars(replace(group, window=window, chunk=0))) if window else group


def has_output(read: Read, group: Group) -> bool:
    """A ring gives no output unless the row completes a set of keys to compress."""
    ratio = group.compress_ratio
    return not isinstance(group, Ring) or read.stop // ratio > read.start // ratio


def query_runs(read: Read, group: Group) -> list[range]:
    """Return few enough of a long row's queries to afford, which still see all that it sees."""
    runs, stop = [], read.stop
    while True:
        runs.append(range(max(read.start, stop - QUERIES_AT_ONCE), stop))
        seen_from = group.first_needed(runs[-1].start)
        if seen_from == group.first_needed(read.start):
            return runs
        stop = max(seen_from, read.start + 1)
