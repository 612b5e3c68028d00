"""The smallest tensors that give every group the same page size, and what a script costs."""

from collections.abc import Mapping, Sequence
from math import lcm

from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.errors import InputError
from sim.replay.script import (
    Action,
    Move,
    Script,
    Store,
    Wipe,
    group_of,
    oldest_visible,
    query_runs,
)
from sim.trace.ops import DEVICE, Copy, StateRead

KV_HEADS = 2
HEAD_DIM = 32
SHARERS = 2
"""Query heads for each KV head."""
MAX_PAGE_BYTES = 64 << 20


class Shapes:
    """One pool's. The group with the most bytes for each channel gets the base shape.

    The others get wider. A pool that sends to another holds that one's heads, and repeats them
    where its own block sizes would otherwise leave its pages unequal.
    """

    def __init__(
        self, groups: Sequence[Group], place: int = 0, receiver: "Shapes | None" = None
    ) -> None:
        self.groups = groups
        self.place = place
        """Which of each group's caches the pool stands for."""
        channel_bytes = [group.page_slots * FORMATS[group.dtype].bytes_of(16) for group in groups]
        factors = [lcm(*channel_bytes) // size for size in channel_bytes]
        self.head_dim = [HEAD_DIM * min(4, factor & -factor) for factor in factors]
        self.distinct_heads = [KV_HEADS * factor // min(4, factor & -factor) for factor in factors]
        if receiver:
            self.head_dim, self.distinct_heads = receiver.head_dim, receiver.distinct_heads
        shapes = zip(channel_bytes, self.distinct_heads, self.head_dim, strict=True)
        needed = [size * 2 * heads * head_dim // 16 for size, heads, head_dim in shapes]
        self.page_bytes = lcm(*needed)
        # Pages that are unequal in the run, or too small for a state, are so here too.
        most = max(group.page_bytes for group in groups)
        unequal = any(group.page_bytes < most for group in groups)
        self.strides = [self.page_bytes * (1 + (unequal and g.page_bytes == most)) for g in groups]
        """For each group, the bytes from one block to the next."""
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
        """Roughly, in the interpreter's tiles. A clock would make results differ by machine."""
        if isinstance(action, Wipe):
            return 1 + len(action.blocks) * self.page_bytes / (1 << 18)
        if isinstance(action, Copy):
            return 1 + self.page_bytes / (1 << 18)
        if isinstance(action, Move):
            slots = len(action.sources) * action.unit
            return 1 + slots * self.slot_elements(action.group) / (1 << 16)
        if isinstance(action, Store):
            tokens = sum(piece.stop - piece.start for piece in action.pieces)
            one_by_one = tokens if self.groups[action.pieces[0].group].kind == "mamba" else 0
            return 2 + one_by_one + tokens * self.slot_elements(action.pieces[0].group) / 50_000
        read, group = action.read, group_of(action, self.groups)
        elements = self.slot_elements(read.group)
        if isinstance(read, StateRead):
            return 1 + elements / 50_000
        if group.kind == "ring":
            return (1 + group.compress_ratio) * (2 + (read.stop - read.start) * elements / 10**6)
        return sum(
            3 * self.kv_heads[read.group]
            + (run.stop - oldest_visible(group, run.start))
            * elements
            * (1 + len(run) / 32)
            / 40_000
            for run in query_runs(read, group)
        )


Pools = Mapping[str, Shapes]


def shapes_of(pools: Mapping[str, Sequence[Group]], place: int = 0) -> Pools:
    ours = Shapes(pools[DEVICE], place)
    return {
        name: ours if name == DEVICE else Shapes(groups, place, ours)
        for name, groups in pools.items()
    }


def cost_of(script: Script, pools: Pools) -> float:
    return sum(pools[getattr(action, "pool", DEVICE)].cost(action) for action in script)
