"""Draw a case's groups, kernel and design, and the switches of its scheduler."""

from collections.abc import Sequence
from math import gcd, lcm
from typing import Any

from sim.caches.formats import FORMATS
from sim.caches.groups import Group
from sim.search.choices import Choices
from sim.search.designs import DRAWN_KEYS, policies_by_key
from sim.search.space import Document

_KINDS = ("full", "full", "full", "sliding", "sliding", "chunked_local", "mamba", "ring")
_BLOCK_SIZES = (2, 4, 4, 1, 3, 8, 12, 16)
_UNQUANTISED = ("bf16", "fp32", "fp16")


def draw_switches(choose: Choices) -> Document:
    """Each feature is on or off for a whole case, so that none is always there to mask another."""
    config: Document = {}
    for name, value, chances in (
        ("prefix_caching", True, 8),
        ("policy", "priority", 6),
        ("async_scheduling", True, 4),
        ("defer_block_free", True, 2),
        ("reserve_full_isl", False, 6),
        ("chunked_prefill", False, 1),
        ("watermark", 0.2, 2),
    ):
        if choose.odds(chances, 12):
            config[name] = value
    if choose.odds(2, 5):
        speculative = config["speculative"] = {"k": choose.pick((1, 2, 3, 4, 5, 2, 3, 8))}
        if choose.odds(1, 2):
            speculative |= {"method": "eagle"}
        most = speculative["k"]
        for name in ("accept", "propose"):
            if choose.odds(2 if name == "accept" else 1, 3):
                counts = [_none_all_or_some(choose, most) for _ in range(choose.between(1, 3))]
                speculative[name] = counts
    return config


def draw_groups(choose: Choices, caching: bool, any_engine: bool) -> list[Document]:
    """With `any_engine`, it draws only layouts that the built-in engine follows too."""
    kinds = [choose.pick(_KINDS) for _ in range(choose.pick((1, 1, 1, 2, 2, 3)))]
    if set(kinds) == {"ring"}:
        kinds.insert(0, "full")
    # Prefix caching ties the block sizes of these two kinds to all the others.
    tied = caching and ("chunked_local" in kinds or "mamba" in kinds)
    if tied and not any_engine and "chunked_local" not in kinds:
        tied = not choose.odds(1, 3)
    mixed, shared = choose.odds(1, 2), choose.pick(_BLOCK_SIZES)
    if "ring" in kinds:
        shared = choose.pick((8, 16, 12, 24))  # Large enough for a ring to divide it.
    same_size = tied or "ring" in kinds or choose.odds(1, 2)
    groups = []
    for kind in kinds:
        size = shared if same_size else choose.pick(_BLOCK_SIZES)
        group: Document = {"kind": kind}
        if kind == "ring":
            group["compress_ratio"] = choose.pick((2, 4, 1))
        elif kind != "mamba" or caching:
            group["block_size"] = size
        if kind == "sliding":
            group["window"] = max(1, size * choose.between(0, 3) + choose.pick((1, 0, 2, -1)))
        elif kind == "chunked_local":
            group["chunk"] = size * choose.between(1, 3) + (0 if caching else choose.between(0, 2))
        paged = kind not in ("mamba", "ring")
        if mixed and choose.odds(2, 3):
            group["dtype"] = choose.pick(
                ("fp8", "fp8", *FORMATS) if paged else (*_UNQUANTISED, "fp8")
            )
        if paged and choose.odds(1, 12):
            group["mla"] = True
        groups.append(group)
    return groups


def draw_checkpoints(choose: Choices, groups: list[Document], drafts: int) -> None:
    """All Mamba layers of a model have one prefill kernel, so they share its alignment."""
    states = [group for group in groups if group["kind"] == "mamba"]
    if states and all(one["block_size"] > drafts for one in states) and choose.odds(1, 2):
        alignment = choose.pick((1, 1, states[0]["block_size"]))
        for group in states:
            group["checkpoint_alignment"] = alignment


def within_pages(kernel: Document, groups: Sequence[Group]) -> Document:
    """vLLM's tables keep the blocks behind a window, and none of its kernels loads those."""
    windows = [group.block_size for group in groups if group.window or group.chunk]
    if "tile" not in kernel:
        return kernel
    tile = gcd(kernel["tile"], *windows)
    return kernel | {"tile": tile} if tile > 1 else {"loads": "exact"}


def draw_format_options(choose: Choices, groups: Any) -> Document:
    """Draw only options on which a group acts. `groups` may be a user's, and not yet valid."""
    tables = [one for one in groups if isinstance(one, dict)] if isinstance(groups, list) else []
    acted_on = {
        "calculate_kv_scales": any(one.get("dtype", "bf16") not in _UNQUANTISED for one in tables),
        "sparse_8bit": any(one.get("indexer_dtype") for one in tables),
    }
    return {name: True for name, matters in acted_on.items() if matters and choose.odds(1, 5)}


def draw_kernel(choose: Choices) -> Document:
    loads = choose.pick(("page", "page", "page", "tile", "exact"))
    if loads == "tile":
        return {"loads": loads, "tile": choose.pick((4, 2, 8, 32))}
    return {} if loads == "page" else {"loads": loads}


def draw_retention(choose: Choices, block_sizes: list[int]) -> Document:
    interval = choose.pick((0, 0, "dense", 1, 2))
    if isinstance(interval, int):
        return {"retention_interval": interval * lcm(*block_sizes)} if interval else {}
    return {"retention_interval": interval}


def draw_design(choose: Choices, document: Document) -> None:
    """Draw policies, faulty or not, and the scales and formats on which they act."""
    policies = policies_by_key()
    document["design"] = {
        key: choose.pick(policies[key])
        for key in DRAWN_KEYS
        if choose.odds(1, 8 if key == "dtype_resolution" else 3)
    }
    for group in document["config"].get("groups", ()):
        if group["kind"] not in ("mamba", "ring") and choose.odds(1, 5):
            group |= {"layers": 2, "k_range": [3, choose.pick((0.5, 100, 2000))]}
            if choose.odds(1, 3):
                group["k_scale"] = choose.pick((0.5, 8, 0))
            if choose.odds(1, 3):
                group["indexer_dtype"] = choose.pick(("fp8", "bf16", "int8"))


def _none_all_or_some(choose: Choices, most: int) -> int:
    return choose.pick((0, most, choose.between(0, most)))
