"""A Design names the policy that a scenario selects for each hook. See docs/designs.md."""

from dataclasses import dataclass, fields
from typing import Annotated

from sim.config.rules import one_or_many


@dataclass(frozen=True, kw_only=True)
class Design:
    """The faults that a file lists are stored under their keys, so both spellings are equal."""

    preset: str | None = None
    zeroing: str = "mixed-precision"
    ring_sizing: str = "widen-capped"
    block_sizing: str = "negotiate"
    dtype_resolution: str = "option"
    scale_calibration: str = "per-layer"
    preempted_keys: str = "keep"
    load_zeroing: str = "skip"
    load_order: str = "copies-wait"
    warm_up_scrub: str = "clear"
    release_in_flight: str = "wait-with-transfers"
    release_in_transfer: str = "hold-both"
    completions: str = "all"
    load_status: str = "recompute-failed"
    load_keys: str = "when-landed"
    window_count: str = "settled"
    cache_key: str = "tagged"
    media_key: str = "whole"
    eagle_drop: str = "match-one-more"
    hit_voters: str = "every-group"
    common_prefix: str = "none-while-held-back"
    worker_table: str = "mirror"
    connector_table: str = "mirror"
    dummy_slot: str = "skip-marker"
    lookahead: str = "not-for-loads"
    table_width: str = "sum"
    capacity: str = "unchecked"
    preemption: str = "only-for-gain"
    page_sizing: str = "pad"
    offset_bits: str = "int64"
    zero_length: str = "page"
    remote_pages: str = "remote-count"
    state_start: str = "by-history"
    state_chunks: str = "aligned"
    read_scales: str = "of-the-cache"
    faults: Annotated[tuple[str, ...], one_or_many(str)] = ()
    """These are the faults on hooks that have no field above."""

    def __repr__(self) -> str:
        """Stored sweep journals know a scenario by its repr, so an empty `faults` is left out."""
        names = [field.name for field in fields(self) if field.name != "faults" or self.faults]
        return f"Design({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
