"""This module has the four caches, and builds the scenario that serves a model from one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sim.caches.groups import ceil_div
from sim.config.load import parse
from sim.config.schema import Scenario
from sim.faults.block_sizing import DEFAULT_BLOCK_SIZE

WINDOW = 64
WINDOWED_LAYERS = 8


class Shape(NamedTuple):
    """A cache needs to know this much of a model."""

    layers: int
    heads: int
    kv_heads: int
    head_size: int

    @property
    def windowed_layers(self) -> int:
        """These come first. A shallow model keeps half of its layers for full attention."""
        return min(WINDOWED_LAYERS, self.layers // 2)


@dataclass(frozen=True)
class Setup:
    """It describes a cache, and how requests are scheduled on it."""

    name: str
    sliding_dtype: str
    full_dtype: str
    zeroing: str = "mixed-precision"
    loads: str = "page"
    batched_tokens: int = 256
    sequences: int = 4
    num_blocks: int | None = None
    """With None, the pool is so large that no request is ever preempted."""


BF16 = Setup("bf16", "bf16", "bf16")
FP8 = Setup("fp8", "fp8", "fp8")
UNZEROED = Setup("mixed, not zeroed", "bf16", "fp8", zeroing="mamba")
ZEROED = Setup("mixed, zeroed", "bf16", "fp8")
CACHES = (BF16, FP8, UNZEROED, ZEROED)


def group_layers(shape: Shape) -> list[range]:
    """Return each group's layers. As in vLLM, they are dealt in turn to groups of like size."""
    kinds = range(shape.windowed_layers), range(shape.windowed_layers, shape.layers)
    fewest, most = sorted(map(len, kinds))
    size = most if most < 1.5 * fewest else fewest
    groups: list[range] = []
    for layers in kinds:
        count = ceil_div(len(layers), size)
        groups += [layers[first::count] for first in range(count)]
    return groups


def build_scenario(
    setup: Setup, shape: Shape, prompts: Sequence[Sequence[int]], max_tokens: int
) -> Scenario:
    """Block sizes are left to the layout, which makes the pages of all groups equal in bytes."""
    sliding = {"kind": "sliding", "window": WINDOW, "dtype": setup.sliding_dtype}
    full = {"kind": "full", "dtype": setup.full_dtype}
    heads = {"kv_heads": shape.kv_heads, "head_size": shape.head_size}
    groups = [
        {**(sliding if layers[0] < shape.windowed_layers else full), **heads, "layers": len(layers)}
        for layers in group_layers(shape)
    ]
    columns = ceil_div(max(map(len, prompts)) + max_tokens, DEFAULT_BLOCK_SIZE)
    return parse(
        {
            "name": setup.name,
            "config": {
                "groups": groups,
                "num_blocks": setup.num_blocks or 1 + setup.sequences * len(groups) * columns,
                "max_num_batched_tokens": setup.batched_tokens,
                "max_num_seqs": setup.sequences,
            },
            "design": {"zeroing": setup.zeroing},
            "kernel": {"loads": setup.loads},
            "requests": [
                {"prompt": [[token, 1] for token in prompt], "max_tokens": max_tokens}
                for prompt in prompts
            ],
        }
    )
