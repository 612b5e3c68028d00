"""This module finds the smallest tensors that give all groups of a pool equal pages.

A group has 2 KV heads of 32 channels, each with 2 query heads, and wider ones if it has fewer or
narrower slots. Block sizes for which a page would exceed 64 MiB cannot be cross-checked.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import lcm

from sim.caches.formats import FORMATS
from sim.caches.groups import Group, SlidingWindow
from sim.errors import InputError

KV_HEADS = 2
HEAD_DIM = 32
QUERIES_PER_KV = 2
MAX_PAGE_BYTES = 64 << 20


@dataclass(frozen=True)
class Shape:
    """These are the sizes of the group at `index` in one pool. It stands for the first layer."""

    group: Group
    index: int
    head_dim: int
    distinct_heads: int
    kv_heads: int
    """A pool repeats the distinct heads, where its block sizes would leave its pages unequal."""
    stride: int
    """So many bytes lie between one block and the next."""

    @property
    def slot_elements(self) -> int:
        return 2 * self.kv_heads * self.head_dim

    @property
    def slot_parts(self) -> int:
        """A slot's keys lie apart from its values."""
        return 2 if self.group.is_attention and not self.group.mla else 1

    def windowed(self, window: int) -> "Shape":
        """Return the shape as the kernel of a probe with this window sees it."""
        if not window:
            return self
        fields = vars(replace(self.group, window=window, chunk=0))
        return replace(self, group=SlidingWindow(**fields))


Shapes = Mapping[str, Sequence[Shape]]
"""Each pool has a shape for each of its groups."""


def shapes_of(pools: Mapping[str, Sequence[Group]]) -> Shapes:
    """Every pool holds the same heads as the first."""
    first = _narrowest(next(iter(pools.values())))
    return {
        name: _fitted(groups, first[: len(groups)] + _narrowest(groups)[len(first) :])
        for name, groups in pools.items()
    }


def _channel_bytes(group: Group) -> int:
    """Return what 16 channels take in a page. Any format packs so many into whole bytes."""
    return group.page_slots * FORMATS[group.dtype].bytes_of(16)


def _narrowest(groups: Sequence[Group]) -> list[tuple[int, int]]:
    """Return each group's head size and heads. The fewer bytes a channel takes, the more it has."""
    common, sizes = lcm(*map(_channel_bytes, groups)), []
    for group in groups:
        factor = common // _channel_bytes(group)
        wider = min(4, factor & -factor)
        sizes.append((HEAD_DIM * wider, KV_HEADS * factor // wider))
    return sizes


def _fitted(groups: Sequence[Group], sizes: list[tuple[int, int]]) -> list[Shape]:
    needed = [
        _channel_bytes(group) * 2 * heads * head_dim // 16
        for group, (head_dim, heads) in zip(groups, sizes, strict=True)
    ]
    page_bytes = lcm(*needed)
    if page_bytes > MAX_PAGE_BYTES:
        listed = ", ".join(str(group.block_size) for group in groups)
        raise InputError(
            f"cannot cross-check block sizes {listed}: a page that each divides evenly would "
            f"exceed {MAX_PAGE_BYTES >> 20} MiB"
        )
    # Pages that are unequal in the run, or too small for a state, are so here too.
    real_sizes, shapes = {group.page_bytes for group in groups}, []
    for index, group in enumerate(groups):
        is_larger = len(real_sizes) > 1 and group.page_bytes == max(real_sizes)
        stride = page_bytes * (1 + is_larger)
        head_dim, heads = sizes[index]
        kv_heads = heads * stride // needed[index] * (1 + (group.state_bytes > group.page_bytes))
        shapes.append(Shape(group, index, head_dim, heads, kv_heads, stride))
    return shapes
