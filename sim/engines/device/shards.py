"""Tell of one layer's caches on all context-parallel ranks as of one cache.

The ranks take turns at a request's positions, `interleave` at a time. A joint page is made of the
same page of every rank, with their slots in those turns. So a position lies where a block table
says only if the right rank has stored it in the right slot.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import NamedTuple

from sim.caches.groups import Group, ceil_div
from sim.engines.device.batch import Batch
from sim.engines.device.kernels import Attended, Kernels
from sim.engines.device.layer import Layer

NO_SLOT = -1


class Context(NamedTuple):
    """A token attends to so many of the keys that one rank has, which lie in these pages."""

    length: int = 0
    pages: tuple[int, ...] = ()


@dataclass
class Share:
    """One rank's kernels were handed this in a forward pass."""

    batch: Batch | None = None
    slots: list[int] = field(default_factory=list)
    contexts: dict[int, Context] = field(default_factory=dict)
    """Each token of the batch has its own."""
    sequences: list[range] = field(default_factory=list)
    """These runs of tokens attend to themselves, and take those keys from the batch."""
    slots_source: str | None = None
    read_sources: tuple[str | None, str | None] = None, None


def joint_group(group: Group, ranks: int) -> Group:
    block, page = group.block_size * ranks, group.kernel_block_size * ranks
    return replace(group, block_size=block, kernel_block_size=page)


class _JointLayer(Layer):
    """It only numbers pages. The tags lie in the ranks' own layers."""

    @property
    def page_size(self) -> int:
        return self.group.kernel_block_size


class Shards:
    def __init__(self, ranks: int, interleave: int) -> None:
        self._ranks, self._interleave = ranks, interleave
        self._shares: list[Share] = []

    def add(self, share: Share, own: Layer, kernels: Kernels) -> None:
        """The ranks call this in their order, and the last one's call tells of them all."""
        self._shares.append(share)
        if len(self._shares) < self._ranks:
            return
        # The ranks exchange their queries by place, so one with another batch serves none of them.
        shares = [one if one.batch is kernels.batch else Share() for one in self._shares]
        self._shares = []
        wider = replace(own, group=joint_group(own.group, self._ranks), tile=own.tile * self._ranks)
        layer, mappings = _JointLayer(**vars(wider)), self._slot_mappings(shares)
        for mapping in mappings:
            kernels.tell_of_stores(layer, mapping, share.slots_source)
        stored = mappings[0] if mappings else []
        sequences = [
            attended
            for tokens in share.sequences
            if all(tokens in one.sequences for one in shares)
            for attended in self._attended(shares, tokens, stored, layer.page_size)
        ]
        kernels.attend(layer, sequences, 0, share.read_sources)

    def _joint(self, rank: int, local: int) -> int:
        """Return the joint number of a rank's slot, or the position of its key of this number."""
        turn, offset = divmod(local, self._interleave)
        return (turn * self._ranks + rank) * self._interleave + offset

    def _slot_mappings(self, shares: list[Share]) -> list[list[int]]:
        """There is a second only if two ranks store one token."""
        of_tokens = [
            [self._joint(rank, slot) for rank, slot in enumerate(slots) if slot >= 0]
            for slots in zip_longest(*(one.slots for one in shares), fillvalue=NO_SLOT)
        ]
        return [list(mapping) for mapping in zip_longest(*of_tokens, fillvalue=NO_SLOT)]

    def _attended(
        self, shares: list[Share], tokens: range, stored: list[int], size: int
    ) -> Iterator[Attended]:
        """Yield one sequence if the ranks agree, and otherwise one for each of their views.

        Its own tokens count as read from the pages in which they were stored.
        """
        views = {
            (rank, one.contexts.get(token, Context())): None
            for rank, one in enumerate(shares)
            for token in tokens
        }
        first_missing = min(self._joint(rank, one.length) for rank, one in views)
        end = max(self._joint(rank, one.length - 1) + 1 if one.length else 0 for rank, one in views)
        longest = max((one.pages for _, one in views), key=len)
        # A rank that has no key in the last page yet does not look at that column.
        tables = dict.fromkeys(one.pages + longest[len(one.pages) :] for _, one in views)
        for length in sorted({first_missing, end}):
            used = ceil_div(length, size)
            own = stored[tokens.start : tokens.stop][used * size - length :: size]
            for table in tables:
                pages = [*table[:used], *(slot // size for slot in own)]
                yield Attended(tokens.start, tokens.stop, length + len(tokens), pages)
