"""The smallest tensors that give every group the same page size, and what a script costs."""

from collections.abc import Sequence
from math import lcm

from sim.core.errors import InputError
from sim.core.formats import FORMATS
from sim.core.groups import Group, ceil_div
from sim.core.ops import Copy, StateRead
from sim.crosscheck.script import Action, Store, Wipe, oldest_visible, query_runs

KV_HEADS = 2
HEAD_DIM = 32
SHARERS = 2
"""Query heads for each KV head."""
MAX_PAGE_BYTES = 64 << 20


class Shapes:
    """The group with the most bytes for each channel gets the base shape; the others get wider."""

    def __init__(self, groups: Sequence[Group], place: int = 0) -> None:
        self.groups = groups
        self.place = place
        """Which of each group's caches the pool stands for."""
        channel_bytes = [group.page_slots * FORMATS[group.dtype].bytes_of(16) for group in groups]
        self.page_bytes = lcm(*channel_bytes) * 2 * KV_HEADS * HEAD_DIM // 16
        if self.page_bytes > MAX_PAGE_BYTES:
            sizes = ", ".join(str(group.block_size) for group in groups)
            raise InputError(
                f"cannot cross-check block sizes {sizes}: a page that each divides evenly would "
                f"exceed {MAX_PAGE_BYTES >> 20} MiB"
            )
        factors = [lcm(*channel_bytes) // size for size in channel_bytes]
        self.head_dim = [HEAD_DIM * min(4, factor & -factor) for factor in factors]
        self.kv_heads = [KV_HEADS * factor // min(4, factor & -factor) for factor in factors]
        for index, group in enumerate(groups):
            if group.state_bytes > group.page_bytes:  # It outgrows its page here as it does there.
                self.kv_heads[index] *= ceil_div(group.state_bytes, group.page_bytes)

    def slot_elements(self, group: int) -> int:
        return 2 * self.kv_heads[group] * self.head_dim[group]

    def cost(self, action: Action) -> float:
        """Roughly, in the interpreter's tiles. A clock would make results differ by machine."""
        if isinstance(action, Wipe):
            return 1 + len(action.blocks) * self.page_bytes / (1 << 18)
        if isinstance(action, Copy):
            return 1 + self.page_bytes / (1 << 18)
        if isinstance(action, Store):
            tokens = sum(piece.stop - piece.start for piece in action.pieces)
            one_by_one = tokens if self.groups[action.pieces[0].group].kind == "mamba" else 0
            return 2 + one_by_one + tokens * self.slot_elements(action.pieces[0].group) / 50_000
        read, group = action.read, self.groups[action.read.group]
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
