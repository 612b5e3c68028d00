"""The sampler keeps slices of a long run's clean reads, and favours those that could go wrong."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum, auto
from itertools import zip_longest
from random import Random

from sim.replay.journal import Arrival, Journal
from sim.replay.script import Piece, Script
from sim.trace.events import Read
from sim.trace.request import Request
from sim.trace.slots import blocks_between, touched_blocks

SAMPLES_OF_A_SORT = 4


class _Sort(IntEnum):
    """Each sort of read gets an equal share of the sample. The most telling comes first."""

    OTHER_GROUPS_PAGE = auto()
    COPIED_PAGE = auto()
    REJECTION = auto()
    RECYCLED_PAGE = auto()
    HIT = auto()
    PREFILL = auto()
    DECODE = auto()


class Sampler:
    def __init__(self, journal: Journal, seed: int) -> None:
        self._journal = journal
        self.just_hit: set[tuple[Request, int]] = set()
        """These requests have had a prefix hit in these groups, and have not read since."""
        self.just_loaded: set[tuple[str, int]] = set()
        """These blocks of these pools have had a Load, and no row has gone on from them since."""
        self._samples: dict[tuple[_Sort, str, int], list[Script]] = defaultdict(list)
        self._seen: Counter[tuple[_Sort, str, int]] = Counter()
        self._draw = Random(seed).random

    def offer(self, read: Read, cut: Callable[[], Script]) -> None:
        """Give every read of a sort the same chance, by reservoir sampling."""
        sort = self._sort_of(read), read.pool, read.group
        self.just_hit.discard((read.request, read.group))
        samples = self._samples[sort]
        self._seen[sort] += 1
        if len(samples) < SAMPLES_OF_A_SORT:
            samples.append(cut())
        elif (place := int(self._draw() * self._seen[sort])) < SAMPLES_OF_A_SORT:
            samples[place] = cut()

    def slices(self) -> Iterator[Script]:
        """Yield one of each sort in turn, so that a tight budget still sees them all."""
        sorts = [self._samples[sort] for sort in sorted(self._samples)]
        return (script for turn in zip_longest(*sorts) for script in turn if script)

    def _sort_of(self, read: Read) -> _Sort:
        journal = self._journal
        group, pages = journal.pools[read.pool].groups[read.group], journal.pages[read.pool]
        previous = blocks_between(read, group, read.start - 1, read.start)
        if previous and (read.pool, previous[-1]) in self.just_loaded:
            self.just_loaded.remove((read.pool, previous[-1]))
            return _Sort.COPIED_PAGE
        before, newest = (
            pages.get(blocks[-1], ()) if blocks else ()
            for blocks in (previous, touched_blocks(read, group))
        )
        if any(isinstance(entry, Arrival) for entry in before):
            return _Sort.COPIED_PAGE
        pieces = [entry for entry in newest if isinstance(entry, Piece)]
        if any(piece.group != read.group for piece in pieces):
            return _Sort.OTHER_GROUPS_PAGE
        if read.rejected_from < read.stop or any(one.rejected_from < one.stop for one in pieces):
            return _Sort.REJECTION
        if (read.request, read.group) in self.just_hit:
            return _Sort.HIT
        if any(piece.request is not read.request for piece in pieces):
            return _Sort.RECYCLED_PAGE
        return _Sort.PREFILL if read.start < read.request.prompt_length else _Sort.DECODE
