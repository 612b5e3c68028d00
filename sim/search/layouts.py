"""Draw all that a case needs to start: its groups, kernel, design, switches and transfers."""

from collections.abc import Sequence
from math import lcm
from typing import Any

from sim.caches.formats import FORMATS
from sim.caches.groups import DECODER_GROUPS, Kind
from sim.faults.decisions import MAIN_CHOICES
from sim.search.choices import Choices
from sim.search.designs import aims_at
from sim.search.space import Document, Space
from sim.trace.events import HOST, PREFILL

_KINDS = ("full", "full", "full", "sliding", "sliding", "chunked_local", "mamba", "ring")
_BLOCK_SIZES = (2, 4, 4, 1, 3, 8, 12, 16)
_UNQUANTISED = ("bf16", "fp32", "fp16")


def draw_layout(choose: Choices, space: Space) -> Document:
    """Return a scenario without requests, whose pool is yet to be sized."""
    config: Document = draw_switches(choose.part("switches")) | {"num_blocks": 2}
    document: Document = {"config": config, "kernel": {}}
    if transfer := _draw_transfer(choose.part("transfer"), space, config):
        document["transfer"] = transfer
    caching = bool(space.pinned.get("config.prefix_caching", config.get("prefix_caching")))
    if (groups := space.pinned.get("config.groups")) is None:
        any_engine = space.engine == "builtin"
        config["groups"] = groups = _draw_groups(choose.part("groups"), caching, any_engine)
        if caching and not any_engine:
            _draw_checkpoints(choose.part("checkpoints"), groups, _drafts(space, config))
    config |= _draw_format_options(choose.part("formats"), tables_of(groups))
    if "kernel" not in space.pinned:
        document["kernel"] = _draw_kernel(choose.part("kernel"))
    if space.any_design:
        _draw_design(choose.part("design"), document)
    if space.wide:
        _draw_drafter(choose.part("drafter"), config)
        if worker := _draw_worker(choose.part("worker"), space):
            document["worker"] = worker
    return document


def is_wanted(choose: Choices, space: Space, twelfths: int, feature: str) -> bool:
    """A feature is rare, unless the design names a policy that acts only through it."""
    return choose.odds(10 if aims_at(space.pinned, feature) else twelfths, 12)


def tables_of(groups: Any) -> list[Document]:
    """The groups may be a user's, and not yet valid."""
    return [one for one in groups if isinstance(one, dict)] if isinstance(groups, list) else []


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


def _draw_groups(choose: Choices, caching: bool, any_engine: bool) -> list[Document]:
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
        if kind == Kind.RING:
            group["compress_ratio"] = choose.pick((2, 4, 1))
        elif kind != Kind.MAMBA or caching:
            group["block_size"] = size
        if kind == Kind.SLIDING:
            group["window"] = max(1, size * choose.between(0, 3) + choose.pick((1, 0, 2, -1)))
        elif kind == Kind.CHUNKED_LOCAL:
            group["chunk"] = size * choose.between(1, 3) + (0 if caching else choose.between(0, 2))
        paged = DECODER_GROUPS[kind].is_attention
        if mixed and choose.odds(2, 3):
            group["dtype"] = choose.pick(
                ("fp8", "fp8", *FORMATS) if paged else (*_UNQUANTISED, "fp8")
            )
        if paged and choose.odds(1, 12):
            group["mla"] = True
        groups.append(group)
    return groups


def _drafts(space: Space, config: Document) -> int:
    """A pinned value may be a user's, and not yet valid."""
    table = space.pinned.get("config.speculative", config.get("speculative"))
    drawn = table.get("k") if isinstance(table, dict) else 0
    drafts = space.pinned.get("config.speculative.k", drawn)
    return drafts if isinstance(drafts, int) else 0


def _draw_checkpoints(choose: Choices, groups: list[Document], drafts: int) -> None:
    """All Mamba layers of a model have one prefill kernel, so they share its alignment."""
    states = [group for group in groups if group["kind"] == Kind.MAMBA]
    if states and all(one["block_size"] > drafts for one in states) and choose.odds(1, 2):
        alignment = choose.pick((1, 1, states[0]["block_size"]))
        for group in states:
            group["checkpoint_alignment"] = alignment


def _draw_format_options(choose: Choices, tables: list[Document]) -> Document:
    """Draw only options on which a group acts."""
    acted_on = {
        "calculate_kv_scales": any(one.get("dtype", "bf16") not in _UNQUANTISED for one in tables),
        "sparse_8bit": any(one.get("indexer_dtype") for one in tables),
    }
    return {name: True for name, matters in acted_on.items() if matters and choose.odds(1, 5)}


def _draw_kernel(choose: Choices) -> Document:
    loads = choose.pick(("page", "page", "page", "tile", "exact"))
    if loads == "tile":
        return {"loads": loads, "tile": choose.pick((4, 2, 8, 32))}
    return {} if loads == "page" else {"loads": loads}


def _draw_design(choose: Choices, document: Document) -> None:
    """Draw policies, faulty or not, and the scales and formats on which they act."""
    document["design"] = {
        decision.key: choose.pick(list(decision.policies))
        for decision in MAIN_CHOICES
        if choose.odds(1, 8 if decision.key == "dtype_resolution" else 3)
    }
    for group in document["config"].get("groups", ()):
        if group["kind"] not in (Kind.MAMBA, Kind.RING) and choose.odds(1, 5):
            group |= {"layers": 2, "k_range": [3, choose.pick((0.5, 100, 2000))]}
            if choose.odds(1, 3):
                group["k_scale"] = choose.pick((0.5, 8, 0))
            if choose.odds(1, 3):
                group["indexer_dtype"] = choose.pick(("fp8", "bf16", "int8"))


def _none_all_or_some(choose: Choices, most: int) -> int:
    return choose.pick((0, most, choose.between(0, most)))


def _draw_transfer(choose: Choices, space: Space, config: Document) -> Document | None:
    """Host memory needs prefix caching, so this may switch that on in `config`."""
    whole = space.pinned.get("transfer")
    source = space.pinned.get("transfer.source", isinstance(whole, dict) and whole.get("source"))
    free = space.wide and "transfer" not in space.pinned
    if not source and not (free and is_wanted(choose, space, 3, "transfer")):
        return None
    caching = space.pinned.get("config.prefix_caching", True)
    source = source or choose.pick((PREFILL, HOST) if caching else (PREFILL,))
    transfer: Document = {"source": source, "latency": [1, choose.pick((1, 2, 3, 6))]}
    if choose.odds(1, 3):
        transfer["failure_share"] = 0.4
    if source == HOST:
        config["prefix_caching"] = True
        transfer |= {"num_blocks": choose.between(2, 12)} if choose.odds(1, 4) else {}
        return transfer
    if choose.odds(1, 2):
        transfer["remote_share"] = 0.6
    if choose.odds(1, 3) and (sizes := _other_block_sizes(space)):
        transfer["block_size"] = choose.pick(sizes)
    return transfer


def _other_block_sizes(space: Space) -> Sequence[int]:
    """A user's groups may have states or kernel blocks that only a multiple of their size holds."""
    if "config.groups" not in space.pinned:
        return 2, 4, 8, 16, 3
    sizes = [one.get("block_size") for one in tables_of(space.pinned["config.groups"])]
    given = [size for size in sizes if isinstance(size, int)]
    return [2 * lcm(*given)] if given else []


def _draw_worker(choose: Choices, space: Space) -> Document:
    """Memory is never uninitialised: no design that loads whole pages unzeroed is sound on it."""
    options = {"cascade": True, "dummy_steps": True, "warm_up": choose.pick(("nan", 0.001))}
    return {name: value for name, value in options.items() if is_wanted(choose, space, 1, name)}


def _draw_drafter(choose: Choices, config: Document) -> None:
    """A drafter's cache is sound only under lookahead hashes, so those stay on."""
    speculative = config.get("speculative", {})
    if speculative.get("method") != "eagle":
        return
    if choose.odds(1, 3):
        speculative["span"] = speculative["k"] + 1
    full = [group for group in config.get("groups", ()) if group["kind"] == Kind.FULL]
    if full and choose.odds(1, 3):
        full[-1]["drafter"] = True
