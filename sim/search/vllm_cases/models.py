"""Draw the layers of a model, and the backends that serve them."""

from math import gcd

from sim.caches.groups import Kind
from sim.search.choices import Choices
from sim.search.space import Document

_MODELS = (
    *(("full",), ("full",), ("full", "sliding"), ("full", "sliding"), ("sliding",)),
    *(("full", "mamba"), ("full", "mamba"), ("full", "mamba"), ("mamba",)),
    *(("full", "chunked_local"), ("full", "sliding", "mamba"), ("full", "mamba", "mamba")),
    ("full", "sliding", "sliding"),
)
"""These are the kinds of layer that published models combine."""
_BLOCK_SIZES = (4, 4, 8, 8, 16)
_BACKENDS = (None, None, None, "triton", "triton", "flashinfer")
_MLA_BACKENDS = (None, "triton-mla")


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
    if len(kinds) == 3 and kinds[1] == kinds[2]:  # Equal groups share one builder's metadata.
        groups[2] = dict(groups[1])
    _draw_variants(choose, groups, size, caching)
    return groups


def _draw_variants(choose: Choices, groups: list[Document], size: int, caching: bool) -> None:
    """Each of these is in about a tenth of all models."""
    kinds = {group["kind"] for group in groups}
    if kinds - {Kind.MAMBA} == {Kind.FULL} and choose.odds(1, 5):
        groups[0]["mla"] = True
    elif Kind.FULL in kinds and size == _smallest(groups) and choose.odds(1, 7):
        ring = {"kind": "ring", "compress_ratio": choose.pick((2, 4) if size > 4 else (2,))}
        groups.append(ring | {key: groups[0][key] for key in ("layers",) if key in groups[0]})
    elif kinds <= {Kind.FULL, Kind.SLIDING} and choose.odds(1, 4):
        choose.pick(groups)["shared_layers"] = 1
    if Kind.MAMBA in kinds and caching and choose.odds(1, 3):
        alignment = choose.pick((1, 2, size // 2))
        for group in groups:
            group |= {"checkpoint_alignment": alignment} if group["kind"] == Kind.MAMBA else {}


def _smallest(groups: list[Document]) -> int:
    return min(int(group["block_size"]) for group in groups if "block_size" in group)


def draw_kernel(choose: Choices, sizes: list[int], groups: list[Document]) -> Document:
    """The stand-in kernels serve smaller blocks than the backends' own, which keeps cases short."""
    kernel: Document = {}
    kinds, has_mla = {one.get("kind") for one in groups}, any(one.get("mla") for one in groups)
    if Kind.MAMBA in kinds and choose.odds(1, 2):
        kernel["mamba_backend"] = "mamba2"
    if (backend := choose.pick(_MLA_BACKENDS if has_mla else _BACKENDS)) and sizes:
        kernel |= {"backend": backend, "block_sizes": sorted(set(sizes))}
    # vLLM does not split the blocks of a model with a ring.
    if sizes and gcd(*sizes) % 2 == 0 and Kind.RING not in kinds and choose.odds(1, 5):
        kernel["block_sizes"] = [gcd(*sizes) // 2]
    return kernel
