"""This module finds the smallest tensors that give all groups equal pages, and prices a script."""

from collections.abc import Mapping, Sequence
from math import lcm

from sim.caches.formats import FORMATS
from sim.caches.groups import Group, Mamba, Ring
from sim.errors import InputError
from sim.replay.script import Action, Script, Store, Wipe, query_runs, windowed
from sim.trace.events import Copy

KV_HEADS = 2
HEAD_DIM = 32
SHARERS = 2
"""So many query heads share each KV head."""
MAX_PAGE_BYTES = 64 << 20


class Shapes:
    """In one pool, the group with the most bytes for each channel gets the base shape.

    The others get wider. Every further pool holds the heads of the `first`, and repeats them where
    its own block sizes would otherwise leave its pages unequal.
    """

    def __init__(
        self, groups: Sequence[Group], place: int, rounds: bool, first: "Shapes | None" = None
    ) -> None:
        self.groups = groups
        self.place = place
        """The pool stands for the cache at this place in each group."""
        self.rounds = rounds
        """The truth rounds keys and values as the cache does, so that rounding is no error."""
        channel_bytes = [group.page_slots * FORMATS[group.dtype].bytes_of(16) for group in groups]
        factors = [lcm(*channel_bytes) // size for size in channel_bytes]
        self.head_dim = [HEAD_DIM * min(4, factor & -factor) for factor in factors]
        self.distinct_heads = [KV_HEADS * factor // min(4, factor & -factor) for factor in factors]
        if first:
            shared = slice(min(len(groups), len(first.groups)))
            self.head_dim[shared] = first.head_dim[shared]
            self.distinct_heads[shared] = first.distinct_heads[shared]
        shapes = zip(channel_bytes, self.distinct_heads, self.head_dim, strict=True)
        needed = [size * 2 * heads * head_dim // 16 for size, heads, head_dim in shapes]
        self.page_bytes = lcm(*needed)
        # Pages that are unequal in the run, or too small for a state, are so here too.
        most = max(group.page_bytes for group in groups)
        unequal = any(group.page_bytes < most for group in groups)
        self.strides = [self.page_bytes * (1 + (unequal and g.page_bytes == most)) for g in groups]
        """For each group, so many bytes lie between one block and the next."""
        if self.page_bytes > MAX_PAGE_BYTES:
            sizes = ", ".join(str(group.block_size) for group in groups)
            raise InputError(
                f"cannot cross-check block sizes {sizes}: a page that each divides evenly would "
                f"exceed {MAX_PAGE_BYTES >> 20} MiB"
            )
        self.kv_heads = [
            heads * stride // own * (1 + (group.state_bytes > group.page_bytes))
            for group, heads, stride, own in zip(
                groups, self.distinct_heads, self.strides, needed, strict=True
            )
        ]

    def slot_elements(self, group: int) -> int:
        return 2 * self.kv_heads[group] * self.head_dim[group]

    def cost(self, action: Action) -> float:
        """Estimate it in the interpreter's tiles. A clock would make results differ by machine."""
        if isinstance(action, Wipe):
            return 1 + len(action.blocks) * self.page_bytes / (1 << 18)
        if isinstance(action, Copy):
            slots = len(action.sources) * (action.unit or self.groups[action.group].page_slots)
            return 1 + slots * self.slot_elements(action.group) / (1 << 16)
        if isinstance(action, Store):
            tokens = sum(piece.stop - piece.start for piece in action.pieces)
            one_by_one = tokens if isinstance(self.groups[action.pieces[0].group], Mamba) else 0
            return 2 + one_by_one + tokens * self.slot_elements(action.pieces[0].group) / 50_000
        read, group = action.read, windowed(self.groups[action.read.group], action.window)
        elements = self.slot_elements(read.group)
        if isinstance(group, Mamba):
            return 1 + elements / 50_000
        if isinstance(group, Ring):
            return (1 + group.compress_ratio) * (2 + (read.stop - read.start) * elements / 10**6)
        return sum(
            3 * self.kv_heads[read.group]
            + (run.stop - group.first_needed(run.start)) * elements * (1 + len(run) / 32) / 40_000
            for run in query_runs(read, group)
        )


PoolShapes = Mapping[str, Shapes]


def shapes_of(
    pools: Mapping[str, Sequence[Group]], place: int = 0, rounds: bool = True
) -> PoolShapes:
    first = Shapes(next(iter(pools.values())), place, rounds)
    return {name: Shapes(groups, place, rounds, first) for name, groups in pools.items()}


def cost_of(script: Script, shapes: PoolShapes) -> float:
    return sum(shapes[action.pool].cost(action) for action in script)
