"""Which pages of a sender go to which pages of a receiver."""

from collections.abc import Callable
from math import gcd
from typing import NamedTuple

from sim.caches.groups import Group, Mamba, Ring, ceil_div
from sim.trace.events import PADDING


class Side(NamedTuple):
    group: Group
    table: list[int]


class Pairs(NamedTuple):
    sources: list[int]
    destinations: list[int]
    unit: int


def pair_pages(
    sender: Side, receiver: Side, column: int, upto: int, expand: Callable[[int, int], int]
) -> Pairs:
    """Fill the receiver's table from `column` on with the first `upto` tokens."""
    theirs, ours = sender.group, receiver.group
    if isinstance(ours, Ring):
        return Pairs(sender.table[:1], receiver.table[:1], ours.block_size)
    if isinstance(ours, Mamba):
        source, destination = (
            s.table[(upto - 1) // s.group.block_size] for s in (sender, receiver)
        )
        return Pairs([source], [destination], 1)
    unit = gcd(theirs.kernel_block_size, ours.kernel_block_size)
    local, remote = ours.block_size // unit, theirs.block_size // unit
    offsets = range(min(expand(local, remote), ceil_div(upto, unit)))
    sources = [
        block * remote + offset if block else PADDING
        for block in sender.table
        for offset in offsets
    ][column * local : ceil_div(upto, unit)]
    # These pages are not zeroed, so the load must fill its last block to the end.
    sources += [PADDING] * ((ceil_div(upto, ours.block_size) - column) * local - len(sources))
    destinations = [
        block * local + offset for block in receiver.table[column:] for offset in range(local)
    ]
    return Pairs(sources, destinations, unit)
