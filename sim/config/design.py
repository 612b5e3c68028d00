"""The keys of `[design]`: one for each decision. docs/designs.md explains them."""

from dataclasses import dataclass
from typing import Any

from sim.config.rules import choice, key
from sim.faults.decisions import DECISIONS
from sim.faults.presets import PRESETS


def _policy(name: str) -> Any:
    return key(choice(DECISIONS[name].policies), DECISIONS[name].default)


@dataclass(frozen=True, kw_only=True)
class Design:
    preset: str | None = key(choice(PRESETS), None)
    zeroing: str = _policy("zeroing")
    ring_sizing: str = _policy("ring_sizing")
    block_sizing: str = _policy("block_sizing")
    dtype_resolution: str = _policy("dtype_resolution")
    scale_calibration: str = _policy("scale_calibration")
    preempted_keys: str = _policy("preempted_keys")
    load_zeroing: str = _policy("load_zeroing")
    load_order: str = _policy("load_order")
    warm_up_scrub: str = _policy("warm_up_scrub")
    release_in_flight: str = _policy("release_in_flight")
    release_in_transfer: str = _policy("release_in_transfer")
    completions: str = _policy("completions")
    load_status: str = _policy("load_status")
    load_keys: str = _policy("load_keys")
    window_count: str = _policy("window_count")
    cache_key: str = _policy("cache_key")
    media_key: str = _policy("media_key")
    eagle_drop: str = _policy("eagle_drop")
    hit_voters: str = _policy("hit_voters")
    common_prefix: str = _policy("common_prefix")
    worker_table: str = _policy("worker_table")
    connector_table: str = _policy("connector_table")
    dummy_slot: str = _policy("dummy_slot")
    lookahead: str = _policy("lookahead")
    table_width: str = _policy("table_width")
    capacity: str = _policy("capacity")
    preemption: str = _policy("preemption")
    page_sizing: str = _policy("page_sizing")
    offset_bits: str = _policy("offset_bits")
    zero_length: str = _policy("zero_length")
    remote_pages: str = _policy("remote_pages")
    state_start: str = _policy("state_start")
    state_chunks: str = _policy("state_chunks")
    read_scales: str = _policy("read_scales")


def over_preset(design: Any) -> Any:
    """Keys that are given stand over the preset's."""
    name = design.get("preset") if isinstance(design, dict) else None
    if not isinstance(name, str):
        return design
    name = f"vllm-{name}" if f"vllm-{name}" in PRESETS else name
    return {**PRESETS.get(name, {}), **design, "preset": name}
