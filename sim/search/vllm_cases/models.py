"""Draw the layers of a model, and the backends that serve them."""

from math import gcd

from sim.caches.groups import Kind
from sim.engines.vllm.plan import STAND_IN_BACKENDS
from sim.search.choices import Choices
from sim.search.space import Document

_MODELS = (
    *(("full",), ("full",), ("full", "sliding"), ("full", "sliding"), ("sliding",)),
    *(("full", "mamba"), ("full", "mamba"), ("full", "mamba"), ("mamba",)),
    *(("full", "chunked_local"), ("full", "sliding", "mamba"), ("full", "mamba", "mamba")),
)
"""These are the kinds of layer that published models combine."""
_BLOCK_SIZES = (4, 4, 8, 8, 16)


def draw_groups(choose: Choices, caching: bool) -> list[Document]:
    kinds, size = choose.pick(_MODELS), choose.pick(_BLOCK_SIZES)
    is_mixed, layers, groups = choose.odds(1, 3), choose.pick((1, 1, 2)), []
    for kind in kinds:
        group: Document = {"kind": kind} | ({"layers": layers} if layers > 1 else {})
        if kind != Kind.MAMBA or caching:
            group["block_size"] = size
        if kind == Kind.SLIDING:
            if len(kinds) == 2 and choose.odds(1, 4):  # Its heads are wider.
                group["block_size"] = size // 2
            group["window"] = max(2, size * choose.between(0, 3) + choose.pick((1, 0, 2, -1)))
        elif kind == Kind.CHUNKED_LOCAL:
            group["chunk"] = size * choose.between(1, 3)
        if is_mixed and choose.odds(1, 2):
            group["dtype"] = "fp32" if kind == Kind.MAMBA else "fp8"
        groups.append(group)
    for group in groups[2:] if kinds[1:] == ("mamba", "mamba") else ():
        group["dtype"] = groups[1].get("dtype", "bf16")
    return groups


def draw_kernel(choose: Choices, sizes: list[int], has_states: bool) -> Document:
    """The stand-in kernels serve smaller blocks than the backends' own, which keeps cases short."""
    kernel: Document = {}
    if has_states and choose.odds(1, 2):
        kernel["mamba_backend"] = "mamba2"
    if (backend := choose.pick((None, *STAND_IN_BACKENDS[1:]))) and sizes:
        kernel |= {"backend": backend, "block_sizes": sorted(set(sizes))}
    if sizes and gcd(*sizes) % 2 == 0 and choose.odds(1, 5):
        kernel["block_sizes"] = [gcd(*sizes) // 2]
    return kernel
