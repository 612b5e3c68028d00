"""This module turns a plan into a scenario that has no requests yet."""

from typing import Any, NamedTuple

from sim.caches.formats import FORMATS
from sim.caches.groups import Kind
from sim.config.limits import MAX_BLOCKS
from sim.engines.vllm.planning.plan import Plan, PlannedGroup
from sim.search.space import Document
from sim.status import Unchecked


class Translation(NamedTuple):
    document: Document
    not_checked: list[str]
    """These are assumptions on the safe side."""
    unchecked: list[Unchecked]
    """These are the features of the plan that the scenario lacks."""


def translate(plan: Plan) -> Translation:
    not_checked: list[str] = []
    unchecked: list[Unchecked] = []
    config = {
        **plan.config,
        "groups": [_group(group, plan) for group in plan.groups],
        "num_blocks": max(2, min(plan.num_blocks, MAX_BLOCKS)),
        "model_dtype": plan.dtype,
        "calculate_kv_scales": plan.scale_source == "calibrated",
        "checkpoint_kv_dtype": _checkpoint_format(plan, unchecked),
    }
    _drop_unsupported(config, plan, unchecked)
    kernel = {"loads": _loads(plan, not_checked), "device": plan.device}
    design = {"preset": f"vllm-{plan.version}"}
    if plan.version == "0.26.0" and plan.mamba_mode == "align":
        design["state_chunks"] = "aligned-while-cacheable"
    document = {"config": config, "design": design, "kernel": kernel}
    return Translation(document, not_checked, unchecked)


def _group(group: PlannedGroup, plan: Plan) -> Document:
    copied = ("layers", "dtype", "block_size", "window", "chunk", "compress_ratio")
    keys: Document = {"kind": group.kind.value, **{name: getattr(group, name) for name in copied}}
    if group.kind == Kind.MAMBA:
        keys["mode"] = group.mode
    elif group.kind != Kind.RING:
        shape = ("mla", "kv_heads", "head_size", "kernel_block_size")
        keys |= {name: getattr(group, name) for name in shape}
        keys["indexer_dtype"] = plan.indexer_dtype if group.indexer else None
    return {name: value for name, value in keys.items() if value}


def _loads(plan: Plan, not_checked: list[str]) -> str:
    """Say what the scenario's one kernel loads, which is as much as any of the backends does."""
    if all(backend.loads == "exact" for backend in plan.backends):
        return "exact"
    assumed = [backend.name for backend in plan.backends if not backend.loads_known]
    if assumed and plan.formats_share_bytes:
        not_checked.append(f"what {' and '.join(assumed)} loads: whole pages are assumed")
    return "page"


def _checkpoint_format(plan: Plan, unchecked: list[Unchecked]) -> str | None:
    """Return the format for which the checkpoint has scales, unless the cache has another."""
    stored = {group.dtype for group in plan.groups if FORMATS[group.dtype].quantised}
    fitted = plan.checkpoint_kv
    if not fitted or plan.device == "ascend" or stored <= {fitted}:
        return fitted
    if (fitted, stored) == ("fp8", {"fp8_e4m3fnuz"}):
        return "fp8_e4m3fnuz"  # vLLM doubles the scales as it loads them.
    if stored:
        what = f"the checkpoint's scales, which were fitted to {fitted}"
        unchecked.append(Unchecked(what, "store the cache in that format, or in 16 bits"))
    return None


def _drop_unsupported(config: dict[str, Any], plan: Plan, unchecked: list[Unchecked]) -> None:
    """Take out of `config` the two features that the built-in scheduler lacks, and report them."""
    advice = "give --no-enable-prefix-caching to check the rest"
    sizes = {group.block_size for group in plan.groups if group.kind != Kind.RING}
    if len(sizes) > 1 and any(group.mode == "align" for group in plan.groups):
        what = "prefix caching: Mamba's align mode among several block sizes"
        unchecked.append(Unchecked(what, advice))
        config["prefix_caching"] = False
        for group in config["groups"]:
            if group["kind"] == Kind.MAMBA:
                group |= {"mode": "none", "block_size": config["max_model_len"]}
    drafts = config.get("speculative") or {}
    drops_a_block = drafts.get("method") == "eagle" and not drafts["lookahead_hashes"]
    one_full_group = [group.kind for group in plan.groups] == [Kind.FULL]
    if drops_a_block and config["prefix_caching"] and not one_full_group:
        what = "the block that EAGLE drops from a prefix hit: its key looks ahead here"
        unchecked.append(Unchecked(what, advice))
        config["speculative"] = {**drafts, "lookahead_hashes": True}
